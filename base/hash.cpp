#include "base/hash.h"

#include <link.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <span>

#include "base/error.h"

namespace turnout {
namespace {

/// Stores in `result` a digest of the notes, the linker's build ID among them, of the binary that
/// holds this function.
int find_own_notes(dl_phdr_info* binary, std::size_t /*size*/, void* result) {
  const auto here = reinterpret_cast<ElfW(Addr)>(&find_own_notes);
  bool ours = false;
  std::string notes;
  for (const auto& segment : std::span(binary->dlpi_phdr, binary->dlpi_phnum)) {
    const ElfW(Addr) start = binary->dlpi_addr + segment.p_vaddr;
    ours |= segment.p_type == PT_LOAD && here >= start && here < start + segment.p_memsz;
    if (segment.p_type == PT_NOTE) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader reports addresses as integers
      notes.append(reinterpret_cast<const char*>(start), segment.p_memsz);
    }
  }
  if (ours) *static_cast<std::string*>(result) = digest({notes});
  return ours ? 1 : 0;
}

}  // namespace

std::string digest(std::initializer_list<std::string_view> parts) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (const std::string_view part : parts) {
    const uint64_t size = part.size();
    XXH3_128bits_update(&state, &size, sizeof size);
    XXH3_128bits_update(&state, part.data(), part.size());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

const std::string& build_identity() {
  static const std::string identity = [] {
    std::string found;
    dl_iterate_phdr(find_own_notes, &found);
    return found;
  }();
  return identity;
}

}  // namespace turnout

#include "backends/cpu/object_module.h"

#include <elf.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <utility>

#include "backends/cpu/library_kernel.h"

namespace turnout::cpu {
namespace {

#ifdef __aarch64__
constexpr int host_machine = EM_AARCH64;
#else
constexpr int host_machine = EM_X86_64;
#endif

template <typename T>
std::vector<T> read_table(const Bytes& object, std::size_t offset, std::size_t bytes) {
  const Bytes part = object.slice(offset, bytes);
  std::vector<T> table(bytes / sizeof(T));
  std::copy_n(part.data(), table.size() * sizeof(T), reinterpret_cast<std::byte*>(table.data()));
  return table;
}

void expect(bool condition, std::string_view what) {
  if (!condition) fail(ErrorCode::invalid_file, "cannot load a CPU kernel: {}", what);
}

/// Makes the 32-bit word at `place` refer to `target`.
void relocate(uint32_t type, std::byte* place, int64_t target) {
  const auto here = reinterpret_cast<int64_t>(place);
  const auto low_bits = [&](int scale) { return ((target & 0xfff) >> scale) << 10; };
  uint32_t word = 0;
  std::memcpy(&word, place, sizeof word);
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32: word = target - here; break;
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const int64_t pages = (target >> 12) - (here >> 12);
      word |= ((pages & 3) << 29) | (((pages >> 2) & 0x7ffff) << 5);
      break;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: word |= low_bits(0); break;
    case R_AARCH64_LDST16_ABS_LO12_NC: word |= low_bits(1); break;
    case R_AARCH64_LDST32_ABS_LO12_NC: word |= low_bits(2); break;
    case R_AARCH64_LDST64_ABS_LO12_NC: word |= low_bits(3); break;
    case R_AARCH64_LDST128_ABS_LO12_NC: word |= low_bits(4); break;
    default: expect(false, fmt::format("relocation type {} is unknown", type));
  }
  std::memcpy(place, &word, sizeof word);
}

}  // namespace

ObjectModule::ObjectModule(const Bytes& object) {
  if (is_library_kernel(object)) {
    kernel_ = load_library_kernel(object);
    return;
  }
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr)).front();
  expect(object.text().starts_with(ELFMAG) && header.e_machine == host_machine,
         "it is not an object file for this processor");
  const auto sections =
      read_table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto contents = [&](const Elf64_Shdr& section) {
    return object.slice(section.sh_offset, section.sh_size);
  };

  constexpr std::size_t alignment = 256;
  std::map<std::size_t, std::size_t> offsets;  // of the sections that are loaded
  std::size_t size = 0;
  for (std::size_t i = 0; i < sections.size(); ++i) {
    if (sections[i].sh_type != SHT_PROGBITS || (sections[i].sh_flags & SHF_ALLOC) == 0) continue;
    offsets[i] = size;
    size += (contents(sections[i]).size() + alignment) / alignment * alignment;
  }
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  expect(mapped != MAP_FAILED, "no memory can be mapped for it");
  image_.reset(static_cast<std::byte*>(mapped), [size](std::byte* start) { munmap(start, size); });
  for (const auto& [i, offset] : offsets) {
    std::memcpy(image_.get() + offset, contents(sections[i]).data(), sections[i].sh_size);
  }

  const auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  expect(table != sections.end() && table->sh_link < sections.size(), "it has no symbols");
  const auto symbols = read_table<Elf64_Sym>(object, table->sh_offset, table->sh_size);
  const std::string names(contents(sections[table->sh_link]).text());
  const auto name_of = [&](const Elf64_Sym& symbol) {
    return std::string_view(&names[std::min<std::size_t>(symbol.st_name, names.size())]);
  };
  const auto address_of = [&](const Elf64_Sym& symbol) {
    expect(offsets.contains(symbol.st_shndx), fmt::format("it calls '{}'", name_of(symbol)));
    expect(symbol.st_value <= sections[symbol.st_shndx].sh_size,
           "a symbol lies outside its section");
    return image_.get() + offsets[symbol.st_shndx] + symbol.st_value;
  };

  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || !offsets.contains(section.sh_info)) continue;
    for (const auto& entry : read_table<Elf64_Rela>(object, section.sh_offset, section.sh_size)) {
      expect(ELF64_R_SYM(entry.r_info) < symbols.size() && entry.r_offset < size &&
                 std::in_range<int32_t>(entry.r_addend) &&
                 entry.r_offset + sizeof(uint32_t) <= sections[section.sh_info].sh_size,
             "a relocation is damaged");
      relocate(ELF64_R_TYPE(entry.r_info), image_.get() + offsets[section.sh_info] + entry.r_offset,
               reinterpret_cast<int64_t>(address_of(symbols[ELF64_R_SYM(entry.r_info)])) +
                   entry.r_addend);
    }
  }
  for (const Elf64_Sym& symbol : symbols) {
    if (name_of(symbol) == abi::entry_point) {
      kernel_ = reinterpret_cast<abi::CpuKernel>(address_of(symbol));
    }
  }
  expect(kernel_ != nullptr, "it has no entry point");
  expect(mprotect(mapped, size, PROT_READ | PROT_EXEC) == 0, "memory cannot be made executable");
  __builtin___clear_cache(static_cast<char*>(mapped), static_cast<char*>(mapped) + size);
}

}  // namespace turnout::cpu

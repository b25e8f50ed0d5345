#include "kernels/user/binaries.h"

#include <elf.h>

#include <algorithm>
#include <span>
#include <vector>

#include "backends/abi.h"
#include "base/error.h"

namespace turnout::kernels {
namespace {

void expect(bool condition, std::string_view complaint) {
  if (!condition) fail(ErrorCode::invalid_file, "{}", complaint);
}

template <typename T>
std::vector<T> read_table(const Bytes& file, std::size_t offset, std::size_t bytes) {
  expect(offset <= file.size() && bytes <= file.size() - offset, "it is cut short");
  std::vector<T> table(bytes / sizeof(T));
  std::copy_n(file.data() + offset, table.size() * sizeof(T),
              reinterpret_cast<std::byte*>(table.data()));
  return table;
}

std::string_view up_to_zero(std::string_view text) { return text.substr(0, text.find('\0')); }

}  // namespace

void check_spirv(const Bytes& module, int group_size) {
  constexpr uint32_t magic = 0x07230203;
  constexpr uint32_t newest_version = 0x00010500;
  constexpr std::size_t header_words = 5;
  constexpr uint32_t entry_point = 15;
  constexpr uint32_t execution_mode = 16;
  constexpr uint32_t decorate = 71;
  constexpr uint32_t compute_model = 5;
  constexpr uint32_t local_size = 17;
  constexpr uint32_t descriptor_set = 34;

  const std::vector<uint32_t> words = read_table<uint32_t>(module, 0, module.size());
  expect(module.size() % 4 == 0 && words.size() > header_words && words[0] == magic,
         "it is not SPIR-V");
  expect(words[1] <= newest_version, "it is newer than SPIR-V 1.5");
  uint32_t function = 0;
  std::vector<uint32_t> group;
  for (auto rest = std::span(words).subspan(header_words); !rest.empty();) {
    const uint32_t opcode = rest[0] & 0xffffU;
    const std::size_t length = rest[0] >> 16U;
    expect(length > 0 && length <= rest.size(), "it is cut short");
    const std::span<const uint32_t> operands = rest.subspan(1, length - 1);
    rest = rest.subspan(length);
    if (operands.size() < 3) continue;
    const std::string_view name(reinterpret_cast<const char*>(&operands[2]), 4 * (length - 3));
    if (opcode == entry_point && operands[0] == compute_model &&
        up_to_zero(name) == abi::entry_point)
      function = operands[1];
    if (opcode == execution_mode && operands[0] == function && operands[1] == local_size)
      group.assign(operands.begin() + 2, operands.end());
    expect(opcode != decorate || operands[1] != descriptor_set,
           "it uses descriptors, and buffers come as addresses in push constants");
  }
  expect(function != 0, fmt::format("it has no compute entry point {}", abi::entry_point));
  expect(group == std::vector<uint32_t>{static_cast<uint32_t>(group_size), 1, 1},
         fmt::format("its local size is ({}), and group_size is {}", fmt::join(group, ", "),
                     group_size));
}

bool exports_function(const Bytes& library, std::string_view symbol) {
  expect(library.text().starts_with(ELFMAG), "it is not a shared library");
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(library, 0, sizeof(Elf64_Ehdr)).front();
  expect(header.e_type == ET_DYN && header.e_ident[EI_CLASS] == ELFCLASS64,
         "it is not a 64-bit shared library");
  const auto sections =
      read_table<Elf64_Shdr>(library, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections.size()) continue;
    const Elf64_Shdr& strings = sections[section.sh_link];
    const std::string_view names = library.slice(strings.sh_offset, strings.sh_size).text();
    for (const Elf64_Sym& entry :
         read_table<Elf64_Sym>(library, section.sh_offset, section.sh_size)) {
      const int kind = ELF64_ST_TYPE(entry.st_info);
      if (entry.st_shndx != SHN_UNDEF && (kind == STT_FUNC || kind == STT_GNU_IFUNC) &&
          entry.st_name < names.size() && up_to_zero(names.substr(entry.st_name)) == symbol) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace turnout::kernels

#include "backends/vulkan/spirv.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/error.h"

namespace turnout::vulkan {
namespace {

namespace op {
constexpr uint32_t execution_mode = 16, capability = 17, boolean = 20, integer = 21, real = 22,
                   vector = 23, matrix = 24, array = 28, structure = 30, pointer = 32,
                   constant = 43, specialized_constant = 50, variable = 59;
}

}  // namespace

SpirvModule::SpirvModule(const Bytes& code) : words_(code.size() / sizeof(uint32_t)) {
  if (!code.text().starts_with("\x03\x02\x23\x07") || code.size() % sizeof(uint32_t) != 0) {
    fail(ErrorCode::invalid_file, "expected a SPIR-V module as a kernel, found {} other bytes",
         code.size());
  }
  std::memcpy(words_.data(), code.data(), code.size());
  instructions();
}

std::vector<SpirvModule::Instruction> SpirvModule::instructions() const {
  constexpr std::size_t header_words = 5;
  std::vector<Instruction> all;
  for (std::size_t at = header_words; at != words_.size();) {
    const std::size_t length = at < words_.size() ? words_[at] >> 16U : 0;
    if (length == 0 || at + length > words_.size())
      fail(ErrorCode::invalid_file, "a kernel's SPIR-V is cut short");
    all.push_back({words_[at] & 0xffffU, words().subspan(at + 1, length - 1)});
    at += length;
  }
  return all;
}

bool SpirvModule::uses_subgroups() const {
  constexpr uint32_t first_of_subgroups = 61;
  constexpr uint32_t last_of_subgroups = 68;
  constexpr uint32_t cooperative_matrix = 6022;
  return std::ranges::any_of(instructions(), [](const Instruction& instruction) {
    if (instruction.opcode != op::capability || instruction.operands.empty()) return false;
    const uint32_t which = instruction.operands[0];
    return (which >= first_of_subgroups && which <= last_of_subgroups) ||
           which == cooperative_matrix;
  });
}

uint32_t SpirvModule::group_width() const {
  constexpr uint32_t local_size = 17;
  for (const auto& [opcode, operands] : instructions()) {
    if (opcode == op::execution_mode && operands.size() == 5 && operands[1] == local_size)
      return operands[2];
  }
  return 1;
}

uint64_t SpirvModule::shared_bytes() const {
  constexpr uint32_t workgroup = 4;
  std::map<uint32_t, uint64_t> known;  // the bytes of a type or behind a pointer, or a constant
  uint64_t total = 0;
  for (const Instruction& instruction : instructions()) {
    const auto at = [&](std::size_t i) {
      return i < instruction.operands.size() ? instruction.operands[i] : 0;
    };
    switch (instruction.opcode) {
      case op::boolean: known[at(0)] = 4; break;
      case op::integer:
      case op::real: known[at(0)] = at(1) / 8; break;
      case op::vector:
      case op::matrix: known[at(0)] = known[at(1)] * at(2); break;
      case op::array: known[at(0)] = known[at(1)] * known[at(2)]; break;
      case op::structure:
        for (std::size_t i = 1; i < instruction.operands.size(); ++i) known[at(0)] += known[at(i)];
        break;
      case op::pointer: known[at(0)] = at(1) == workgroup ? known[at(2)] : 8; break;
      case op::constant:
      case op::specialized_constant: known[at(1)] = at(2); break;
      case op::variable: total += at(2) == workgroup ? known[at(0)] : 0; break;
      default: break;
    }
  }
  return total;
}

void SpirvModule::round_like_halves(std::span<const uint32_t> widths) {
  constexpr uint32_t to_nearest = 4462;
  constexpr uint32_t toward_zero = 4463;
  std::set<uint32_t> missing(widths.begin(), widths.end());
  std::span<const uint32_t> of_halves;
  for (const auto& [opcode, operands] : instructions()) {
    if (opcode != op::execution_mode || operands.size() != 3) continue;
    if (operands[1] == to_nearest || operands[1] == toward_zero) missing.erase(operands[2]);
    if (operands[1] == to_nearest && operands[2] == 16) of_halves = operands;
  }
  if (of_halves.empty()) return;
  std::vector<uint32_t> modes;
  for (const uint32_t width : missing)
    modes.insert(modes.end(), {(4U << 16U) | op::execution_mode, of_halves[0], to_nearest, width});
  words_.insert(words_.begin() + (of_halves.data() - words_.data()) + std::ssize(of_halves),
                modes.begin(), modes.end());
}

}  // namespace turnout::vulkan

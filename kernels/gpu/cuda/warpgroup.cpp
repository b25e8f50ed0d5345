#include "kernels/gpu/cuda/warpgroup.h"

#include <fmt/ranges.h>

#include "kernels/gpu/cuda/ptx.h"

namespace turnout::kernels {
namespace {

std::string placeholders(std::size_t first, std::size_t count) {
  std::vector<std::string> names;
  for (std::size_t i = first; i < first + count; ++i) names.push_back(fmt::format("${}", i));
  return count == 1 ? names[0] : fmt::format("{{{}}}", fmt::join(names, ", "));
}

/// What wgmma makes of an operand's type.
struct Instruction {
  DType operand;
  std::string_view spelling, sums;
  int depth;
  bool negates, transposes;  // whether it has arguments for that
};

const Instruction& instruction_for(DType operand) {
  using enum DType;
  static constexpr auto table = std::to_array<Instruction>({
      {f16, "f16", "f32", 16, true, true},
      {bf16, "bf16", "f32", 16, true, true},
      {f8e4m3, "e4m3", "f32", 32, true, false},
      {f8e5m2, "e5m2", "f32", 32, true, false},
      {i8, "s8", "s32", 32, false, false},
      {u8, "u8", "s32", 32, false, false},
  });
  const auto* found = std::ranges::find(table, operand, &Instruction::operand);
  if (found == table.end())
    fail(ErrorCode::invalid_file, "the matrix units do not take {}", operand);
  return *found;
}

}  // namespace

// A descriptor's fields count vectors: the address, the distances between blocks and between each
// eight lines, and the mode for a swizzle of 128 bytes.
WarpgroupOperand WarpgroupOperand::in_shared(GpuBuilder& builder, const SharedArray& array,
                                             const Register& start, int step, bool along_depth) {
  constexpr int64_t fields = (int64_t{SwizzledBlock::vectors} << 16) |
                             (int64_t{8} * SwizzledBlock::width << 32) | (int64_t{1} << 62);
  const Register address = shared_address(builder.address_in(array, start)) >> 4;
  const int within = along_depth ? step / 8 : step * SwizzledBlock::width;
  const Register first = (address & like(address, 0x3fff)) + within;
  return {{convert(first, DType::u64) | builder.integer(DType::u64, fields)}, along_depth};
}

Registers WarpgroupProduct::start(GpuBuilder& builder, const Registers& sums) const {
  builder.tie_to_architecture();
  const Instruction& row = instruction_for(left_type);
  const std::size_t count = columns / 2;
  std::string text = "wgmma.fence.sync.aligned; ";
  Registers operands;
  for (const auto& [left, right] : steps) {
    const std::size_t first = count + operands.size();
    const std::size_t own = left.registers.size();
    text += fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, ${}, {:d}",
                        columns, row.depth, row.sums, row.spelling,
                        instruction_for(right_type).spelling, placeholders(0, count),
                        placeholders(first, own), first + own, !sums.empty() || !operands.empty());
    if (row.negates) text += ", 1, 1";
    if (row.transposes && own == 1) text += fmt::format(", {:d}", !left.along_depth);
    text += row.transposes ? fmt::format(", {:d}; ", !right.along_depth) : "; ";
    operands.insert(operands.end(), left.registers.begin(), left.registers.end());
    operands.push_back(right.registers[0]);
  }
  text += "wgmma.commit_group.sync.aligned;";
  return sums.empty() ? ptx(builder, text, operands, std::vector(count, DType::f32))
                      : ptx_in_place(builder, text, sums, operands);
}

// The shuffle shows the assembler that a warp agrees on it.
Register own_warpgroup(GpuBuilder& builder) {
  const Register own = convert(builder.thread() >> 7, DType::u32);
  return convert(ptx(builder, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", {own}, {DType::u32})[0],
                 builder.index_type());
}

Registers await_products(const Registers& sums, int unfinished) {
  return ptx_in_place(*sums[0].builder,
                      fmt::format("wgmma.wait_group.sync.aligned {};", unfinished), sums);
}

void release_to_warpgroups(GpuBuilder& builder) { ptx(builder, "fence.proxy.async.shared::cta;"); }

}  // namespace turnout::kernels

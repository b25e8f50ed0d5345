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
  const std::size_t count = columns / 2;
  std::string text = "wgmma.fence.sync.aligned; ";
  Registers operands;
  for (const auto& [left, right] : steps) {
    const std::size_t first = count + operands.size();
    const std::size_t own = left.registers.size();
    text += fmt::format(
        "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, ${4}, {5:d}, 1, 1, "
        "{6}{7:d}; ",
        columns, dtype, placeholders(0, count), placeholders(first, own), first + own,
        !sums.empty() || !operands.empty(),
        own == 1 ? fmt::format("{:d}, ", !left.along_depth) : "", !right.along_depth);
    operands.insert(operands.end(), left.registers.begin(), left.registers.end());
    operands.push_back(right.registers[0]);
  }
  text += "wgmma.commit_group.sync.aligned;";
  return sums.empty() ? ptx(builder, text, operands, std::vector(count, DType::f32))
                      : ptx_in_place(builder, text, sums, operands);
}

Registers await_products(const Registers& sums, int unfinished) {
  return ptx_in_place(*sums[0].builder,
                      fmt::format("wgmma.wait_group.sync.aligned {};", unfinished), sums);
}

void release_to_warpgroups(GpuBuilder& builder) { ptx(builder, "fence.proxy.async.shared::cta;"); }

}  // namespace turnout::kernels

#include "kernels/gpu/loops/streams.h"

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {
namespace {

std::vector<DType> types_of_streams(const Formula& formula) {
  std::vector<DType> types;
  const auto note = [&](const Size& address, DType dtype) {
    const auto moves = [&](const Axis& axis) { return formula.varies(address, axis.variable); };
    if (std::ranges::all_of(formula.axes, moves)) types.push_back(dtype);
  };
  for (const Term& term : formula.terms) {
    if (term.kind == Term::Kind::load && !term.invariant) note(term.size, term.dtype);
  }
  for (const Store& store : formula.stores) note(store.address, store.dtype);
  return types;
}

/// Twice the lanes leave half the threads, which a sum down columns cannot spare.
bool suits_eight_lanes(const Formula& formula, const Target& target) {
  const std::vector<DType> streams = types_of_streams(formula);
  const Axis lane = formula.lane_axis();
  const bool runs_along_lanes = lane.reduced || formula.axes_of(true).empty();
  return target.descriptor().most_lanes >= 8 && !formula.sequential && runs_along_lanes &&
         !streams.empty() && std::ranges::all_of(streams, is_half) &&
         typical_value(element_count(extents_of(formula.axes))) >=
             int64_t{8} * 2048 * target.limits.units &&
         lane.extent.divisible_by(8) && formula.is_regular(lane.variable, 8);
}

}  // namespace

int count_streams(const Formula& formula) {
  return static_cast<int>(types_of_streams(formula).size());
}

int stream_bytes(const Formula& formula) {
  int bytes = 0;
  for (const DType dtype : types_of_streams(formula))
    bytes += is_quantized(dtype) ? 1 : byte_width(dtype);
  return bytes;
}

// An H200 starts a group every 1.3 ns, in which its memory moves over 5 KB.
int enlarged_group(const Target& target, int least, const Size& threads, int64_t bytes) {
  const bool fills_device = typical_value(threads) >= int64_t{2048} * target.limits.units;
  int size = least;
  while (fills_device && size * bytes < (16 << 10) && size < std::min(512, most_threads(target)))
    size *= 2;
  return size;
}

int lanes_for(const Formula& formula, const Target& target) {
  if (suits_eight_lanes(formula, target)) return 8;
  const bool is_wide = std::ranges::any_of(formula.terms, [&](const Term& term) {
    return term.kind == Term::Kind::load && !term.invariant && byte_width(term.dtype) == 8 &&
           formula.varies(term.size, formula.lane_axis().variable);
  });
  return GpuBuilder::vector_lanes / (is_wide ? 2 : 1);
}

}  // namespace turnout::kernels

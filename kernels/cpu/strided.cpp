#include "kernels/cpu/strided.h"

#include <bit>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

/// Where each lane lies in the stretch of memory that holds them all.
std::vector<int> places_of(int lanes, int stride) {
  std::vector<int> places(lanes);
  for (int lane = 0; lane < lanes; ++lane)
    places[lane] = (stride < 0 ? lane + 1 - lanes : lane) * stride;
  return places;
}

Pointer start_of(CpuBuilder& builder, const Pointer& first, int lanes, int stride) {
  return stride < 0 ? builder.offset(first, builder.index(int64_t{lanes - 1} * stride)) : first;
}

/// Each lane at its place, with zeros between.
Register spread(const Register& vector, int stride) {
  const int lanes = vector.lanes();
  std::vector<int> sources(lanes * std::bit_ceil(static_cast<unsigned>(std::abs(stride))), lanes);
  for (int lane = 0; const int place : places_of(lanes, stride)) sources[place] = lane++;
  return pick_lanes(vector, splat(like(vector, 0), lanes), sources);
}

}  // namespace

std::optional<int> short_stride(const Formula& formula, const Size& address,
                                const std::string& variable) {
  const std::optional<Size> stride = address.stride(variable);
  for (const int step : {-2, -1, 2, 3, 4}) {
    if (stride == Size(step) && !formula.varies(address.substitute(variable, 0), variable))
      return step;
  }
  return std::nullopt;
}

Register load_strided(CpuBuilder& builder, const Pointer& first, int stride, const Register& mask) {
  const Register all =
      builder.load_masked(start_of(builder, first, mask.lanes(), stride), spread(mask, stride));
  return pick_lanes(all, all, places_of(mask.lanes(), stride));
}

void store_strided(CpuBuilder& builder, const Pointer& first, int stride, const Register& value,
                   const Register& mask) {
  builder.store_masked(start_of(builder, first, mask.lanes(), stride), spread(value, stride),
                       spread(mask, stride));
}

}  // namespace turnout::kernels

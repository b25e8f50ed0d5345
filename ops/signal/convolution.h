#pragma once

#include "turnout/tensor.h"

namespace turnout::signal {

/// The part of the full convolution that a result keeps, on each axis.
enum class Part : std::uint8_t {
  full,
  valid,
  early,  // as long as the signal. With a kernel of even size it starts half a step early
  late,   // or half a step late
};

/// Convolves the last axes of `x`, which is 0 beyond its ends, with `kernel`.
Tensor convolved(const Tensor& x, const Tensor& kernel, Part part);

}  // namespace turnout::signal

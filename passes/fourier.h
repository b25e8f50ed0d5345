#pragma once

#include "ir/builder.h"

namespace turnout {

/// The largest prime factor of a length that kernels transform.
constexpr int64_t largest_radix = 13;

/// An `fft` of any other length as a convolution of a length that they do (Bluestein). Nothing if
/// kernels take it as it is.
std::optional<Value> fft_as_convolution(GraphBuilder& b, const Node& node);

}  // namespace turnout

#pragma once

#include "ir/builder.h"

namespace turnout {

/// The transpose in its images of `conv(images, weights, sliding)`, applied to `x`. `space` is that
/// of the images. A `bias` has one element for each of their channels.
Value transposed_convolution(GraphBuilder& b, Value x, Value weights, const Sliding& sliding,
                             const Shape& space, std::optional<Value> bias = {});

}  // namespace turnout

// Reads an image between its elements, at positions that are data.
#pragma once

#include "ops/arrays/indexing.h"
#include "ops/reductions/reductions.h"

namespace turnout {

/// An element on one axis that a position draws on.
struct Tap {
  Tensor index, weight;
};

using Taps = std::vector<Tap>;

/// The elements around `position` for the mode `nearest`, `linear` or `cubic`. They may lie
/// outside.
Taps taps_around(const Tensor& position, std::string_view mode);
/// Brings the taps inside an axis, by the padding `zeros`, `border` or `reflection`.
Taps pad_taps(Taps taps, const Size& extent, std::string_view padding, bool align_corners = false);

/// Combines the weighted elements of every choice of one tap an axis. `image` is
/// [leading..., space..., channels], and the result has the indices' shape, then the channels.
Tensor sample(const Tensor& image, const Tensors& leading, const std::vector<Taps>& axes,
              Op combine = Op::add);

/// `x` is [batch, channels, space...], and `grid` is [batch, space..., coordinates] from -1 to 1.
Tensor sample_grid(const Tensor& x, const Tensor& grid, std::string_view mode,
                   std::string_view padding, bool align_corners);

}  // namespace turnout

// Changes the lengths of axes, as Resize defines it.
#pragma once

#include <optional>

#include "ops/arrays/indexing.h"
#include "ops/reductions/reductions.h"

namespace turnout {

/// The attributes of Resize, as ONNX spells them.
struct Resampling {
  std::string_view mode, coordinates, rounding;
  double cubic_coefficient = 0;
  double extrapolation = 0;
  bool antialias = false;
  bool exclude_outside = false;
};

/// The `rounding` of the opsets before 11: down when enlarging, and up when shrinking.
constexpr std::string_view legacy_rounding = "legacy";

struct ResizedAxis {
  Size length;
  /// The scale is `numerator / denominator`, unless it is a float that only a run knows.
  Size numerator = 1, denominator = 1;
  std::optional<Tensor> scale;
  /// The ends of the region of interest, as fractions of the axis.
  std::optional<Tensor> region;

  bool keeps(const Size& extent) const {
    return length == extent && numerator == denominator && !scale && !region;
  }
};

/// Axes and what they become, in the order in which to change them.
using ResizedAxes = std::vector<std::pair<int64_t, ResizedAxis>>;

/// `x` holds floats, unless the mode is `nearest`.
Tensor resample(Tensor x, const ResizedAxes& axes, const Resampling& how);

/// Keys' cubic kernel at a distance that is not negative.
Tensor cubic_weight(const Tensor& distance, double coefficient);

}  // namespace turnout

// The parts of layers that models spell with other arguments than PyTorch does.
#pragma once

#include "ir/builder.h"
#include "turnout/tensor.h"

namespace turnout::nn {

/// Softplus, which cannot overflow in this form.
Tensor log_one_plus_exp(const Tensor& x);
Tensor softmax_over(const Tensor& x, const Extents& axes);
Tensor log_softmax_over(const Tensor& x, const Extents& axes);
/// Zero mean and unit variance over `axes`.
Tensor normalized(const Tensor& x, const Extents& axes, double eps);
/// The same for each of `groups` groups of channels, as [batch, groups, channels, space...].
Tensor normalized_groups(const Tensor& x, const Integer& groups, double eps);
/// One over the root of the mean square.
Tensor inverse_rms(const Tensor& x, const Extents& axes, double eps);
/// Turns the first pairs of features of `x` by the angles of the tables, which have one entry a
/// pair on their last axis. Pairs are neighbours if they are `interleaved`, and else half apart.
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved);

// Images are [batch, channels, space...], and results have the channels last.

/// `weights` are [outputs, inputs / groups, window...]. Integers are i16 by i8, with sums in i32.
Tensor convolved(const Tensor& images, const Tensor& weights, const Sliding& sliding,
                 int64_t groups);
/// `weights` are [inputs, outputs / groups, window...]. The result has the sizes `space`, and
/// begins after the padding `sliding.before`.
Tensor transposed_convolution(const Tensor& images, const Tensor& weights,
                              const std::optional<Tensor>& bias, const Sliding& sliding,
                              int64_t groups, const Integers& space);
/// `combine` is add or maximum. The padding takes no part.
Tensor pooled(Op combine, const Tensor& images, const Shape& window, const Sliding& sliding);

/// [..., places..., window...] for a window on each of the last axes of `x`, which is not padded.
Tensor sliding_windows(const Tensor& x, const Shape& window, const Shape& strides,
                       const Shape& dilations);

}  // namespace turnout::nn

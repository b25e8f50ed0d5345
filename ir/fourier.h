#pragma once

// `fft` is the unscaled transform over the last `rank` axes, or the last one. With a `real_length`
// the signal is real and has that many points on its last axis, and the spectrum has only the first
// `real_length / 2 + 1` bins there. The inverse then has one axis, and ignores the imaginary parts
// that a real signal cannot have.

#include "ir/graph.h"

namespace turnout {

/// Whether an `fft` is complex, and along one axis. Generated kernels take no other.
inline bool is_plain_transform(const Node& node) {
  const auto& own = node.as<op::Fourier>();
  return own.rank.value_or(1) == 1 && !own.real_length;
}

TensorType infer_transform(const op::Fourier& own, TensorType x);
/// Its meaning, by the definition.
Array evaluate_transform(const Node& node, const Array& x);

}  // namespace turnout

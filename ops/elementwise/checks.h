#pragma once

#include "lazy/state.h"
#include "passes/matrices.h"
#include "turnout/operations.h"

namespace turnout {

/// `x`, in a run that fails with `complaint` if any of `is_wrong` holds.
inline Tensor unless_any(const Tensor& is_wrong, const Tensor& x, const std::string& complaint) {
  const Extents text(complaint.begin(), complaint.end());
  return lazy::operation(
      "check", text, {x, astype(any(is_wrong), DType::i32)},
      [=](GraphBuilder& b, const Values& in) { return unless_failed(b, in[0], in[1], complaint); });
}

}  // namespace turnout

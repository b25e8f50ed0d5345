// What a generator knows of its kernels' time beyond the formulas of its contract.
#pragma once

#include "kernels/contraction.h"

namespace turnout::kernels {

/// The nanoseconds of `operations`, at so many `per_second`.
Size duration(const Size& operations, double per_second);

/// A contraction as the planner knows it before its operands are laid out.
struct Product {
  ContractionSizes sizes;
  int element_bytes;
};

/// The nanoseconds of the best schedule that the generator `entry` has for `product`, on units that
/// do `rate` operations a second. Empty if it has no estimate of its own.
std::optional<Size> estimate(std::string_view entry, const Product& product, const Target& target,
                             double rate);

/// The most rows that this generator multiplies as a stream, without groups that work together.
int64_t streamed_rows(std::string_view entry, const Size& rows);
/// That is so many where their number is fixed, and the weights are not in blocks.
constexpr int64_t few_fixed_rows = 8;

}  // namespace turnout::kernels

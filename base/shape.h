#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/size.h"

namespace turnout {

using Shape = std::vector<Size>;
/// A shape whose sizes are all known.
using Extents = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  Size bytes() const;
  bool operator==(const TensorType&) const = default;
};

/// A relation between sizes that could not be settled at compile time. It is checked before a run.
struct Requirement {
  Size zero;            // must evaluate to 0
  std::string message;  // each `{}` stands for the next of `shown`
  Shape shown;

  std::string explain() const;
  /// Throws the message, with the values filled in, unless the requirement holds.
  void check(const SymbolValues& values) const;
};

Size element_count(std::span<const Size> shape);
int64_t element_count(const Extents& extents);
/// As `TensorType::bytes`, without the cost of building one.
int64_t byte_count(DType dtype, const Extents& extents);
Shape to_shape(const Extents& extents);
Extents evaluate(const Shape& shape, const SymbolValues& values = {});
bool is_static(const Shape& shape);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
Size dot(std::span<const Size> index, std::span<const Size> strides);
/// The index of the element at row-major position `flat`.
Shape unravel(const Size& flat, std::span<const Size> shape);

/// As in `[batch, 3]`.
std::string to_string(const Shape& shape);
/// As in `f32[batch, 3]`.
std::string to_string(const TensorType& type);

}  // namespace turnout

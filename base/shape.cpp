#include "base/shape.h"

#include <algorithm>

#include "base/error.h"

namespace turnout {

Size TensorType::bytes() const {
  return ceil_divide(element_count(shape), info(dtype).block_elements) * byte_width(dtype);
}

std::string Requirement::explain() const {
  std::string text = message;
  for (const Size& size : shown) {
    const std::size_t hole = text.find("{}");
    if (hole != std::string::npos) text.replace(hole, 2, size.text());
  }
  return text;
}

void Requirement::check(const SymbolValues& values) const {
  if (zero.evaluate(values) == 0) return;
  const Requirement broken{zero, message, to_shape(evaluate(shown, values))};
  throw Error(ErrorCode::invalid_argument, broken.explain());
}

Size element_count(std::span<const Size> shape) {
  Size count = 1;
  for (const Size& size : shape) count *= size;
  return count;
}

int64_t element_count(const Extents& extents) {
  int64_t count = 1;
  for (const int64_t extent : extents) count = checked_multiply(count, extent);
  return count;
}

int64_t byte_count(DType dtype, const Extents& extents) {
  const int64_t count = element_count(extents);
  const int block = info(dtype).block_elements;
  return checked_multiply((count / block) + (count % block > 0 ? 1 : 0), byte_width(dtype));
}

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Extents evaluate(const Shape& shape, const SymbolValues& values) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Size& size : shape) extents.push_back(size.evaluate(values));
  return extents;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); }

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Size dot(std::span<const Size> index, std::span<const Size> strides) {
  Size sum;
  for (std::size_t axis = 0; axis < index.size(); ++axis) sum += index[axis] * strides[axis];
  return sum;
}

Shape unravel(const Size& flat, std::span<const Size> shape) {
  // Written as differences of quotients, which cancel when multiplied by dense strides.
  Shape index(shape.size());
  Size outer;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Size quotient = floor_divide(flat, element_count(shape.subspan(axis + 1)));
    index[axis] = quotient - outer * shape[axis];
    outer = quotient;
  }
  return index;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, to_string(type.shape));
}

}  // namespace turnout

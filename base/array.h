#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/shape.h"

namespace turnout {

/// A dense row-major tensor in host memory. Copies share the elements, which may be unaligned.
class Array {
 public:
  Array() = default;
  /// Uninitialized.
  Array(DType dtype, Extents extents);
  /// Throws unless `bytes` has the size that the type needs.
  Array(DType dtype, Extents extents, Bytes bytes);
  /// Without bytes, to describe elements that are on a device.
  static Array absent(DType dtype, Extents extents);
  static Array of_reals(DType dtype, Extents extents, const std::vector<double>& values);
  static Array of_integers(DType dtype, Extents extents, const std::vector<int64_t>& values);

  DType dtype() const { return dtype_; }
  const Extents& extents() const { return extents_; }
  TensorType type() const { return {dtype_, to_shape(extents_)}; }
  int64_t size() const { return element_count(extents_); }
  const Bytes& bytes() const { return bytes_; }

  /// The same bytes, with the two parts of a complex type along a new last axis. An array of any
  /// other type stays as it is.
  Array parts() const;

  /// An element by its row-major position; of a complex type, its real part.
  double real(int64_t position) const;
  /// An element of an integer or boolean type. u64 keeps its bits.
  int64_t integer(int64_t position) const;
  /// Rounds to the nearest value of a float type; an integer type truncates and saturates. Like
  /// `set_integer`, it makes an imaginary part 0.
  void set_real(int64_t position, double value);
  /// An integer type wraps around.
  void set_integer(int64_t position, int64_t value);

  /// Same type and same bits.
  bool operator==(const Array& other) const;

 private:
  Array(DType dtype, Extents extents, std::nullptr_t /*bytes*/)
      : dtype_(dtype), extents_(std::move(extents)) {}

  DType dtype_ = DType::f32;
  Extents extents_{0};
  Bytes bytes_;
};

using NamedArrays = std::map<std::string, Array>;

/// Copies the elements at `offset + index . strides` of `source`, densely, to `destination`.
void copy_strided(std::byte* destination, const Array& source, const Extents& extents,
                  const Extents& strides, int64_t offset);

/// Steps `index` to the next row-major position. Returns false after the last.
bool advance(Extents& index, const Extents& extents);

}  // namespace turnout

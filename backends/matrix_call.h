// What the compiler and the backends agree on for a call of LAPACK or cuSOLVER.
#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <span>

#include "base/dtype.h"
#include "base/error.h"

namespace turnout {

/// A call's arguments are the numbers below, in order, then the addresses of the operands and the
/// results of the operation that ir/matrices.h describes.
struct MatrixCall {
  enum class Routine : std::uint8_t { cholesky, lu, qr, eigh, eig, svd, triangular_solve };
  enum Flag : std::uint8_t { upper = 1, unit = 2, transposed = 4, pivoted = 8 };

  explicit MatrixCall(std::span<const int64_t> arguments) {
    constexpr std::size_t numbers = 7;
    constexpr auto buffer_counts = std::to_array<std::size_t>({3, 5, 4, 4, 5, 5, 3});
    if (arguments.empty() || static_cast<std::size_t>(arguments[0]) >= buffer_counts.size() ||
        arguments.size() != numbers + buffer_counts[arguments[0]])
      fail(ErrorCode::invalid_file, "the plan is invalid: a matrix routine has wrong arguments");
    if (std::max({arguments[2], arguments[3], arguments[4], arguments[3] * arguments[4]}) >
        INT32_MAX)
      fail(ErrorCode::unsupported, "{} matrices of {} by {} exceed the library's 32-bit sizes",
           arguments[2], arguments[3], arguments[4]);
    routine = static_cast<Routine>(arguments[0]);
    dtype = static_cast<DType>(arguments[1]);
    batches = static_cast<int>(arguments[2]);
    rows = static_cast<int>(arguments[3]);
    columns = static_cast<int>(arguments[4]);
    vectors = static_cast<int>(arguments[5]);
    flags = static_cast<int>(arguments[6]);
    std::ranges::copy(arguments.subspan(numbers), buffers.begin());
  }

  bool has(Flag flag) const { return (flags & flag) != 0; }
  int least() const { return std::min(rows, columns); }
  int64_t elements() const { return int64_t{rows} * columns; }
  /// How many columns Q or U has.
  int basis() const { return std::array{0, least(), rows}.at(vectors); }

  /// The part of a buffer that belongs to `member`, where each has `count` elements.
  template <typename T>
  T* at(int buffer, int64_t member = 0, int64_t count = 1) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): arguments are words
    return reinterpret_cast<T*>(buffers[buffer]) + (member * count);
  }

  /// Calls `action` with a value of the element type.
  template <typename Action>
  void with_element(const Action& action) const {
    switch (dtype) {
      case DType::f32: return action(float{});
      case DType::f64: return action(double{});
      case DType::complex64: return action(std::complex<float>{});
      case DType::complex128: return action(std::complex<double>{});
      default: fail(ErrorCode::invalid_file, "the plan is invalid: a matrix is not of floats");
    }
  }

  /// Turns LAPACK's row exchanges into the three integer results of `lu`.
  void unfold_pivots(const int* pivots, int* order, int* places, int* exchanges) const {
    *exchanges = 0;
    for (int i = 0; i < rows; ++i) order[i] = i;
    for (int i = 0; i < least(); ++i) {
      const int other = std::clamp(pivots[i] - 1, i, rows - 1);  // a NaN may confuse the search
      std::swap(order[i], order[other]);
      *exchanges += other != i ? 1 : 0;
    }
    for (int i = 0; i < rows; ++i) places[order[i]] = i;
  }

  Routine routine;
  DType dtype;
  int batches;
  int rows, columns;  // of the matrix, or of the right side of a triangular system
  int vectors;
  int flags;
  std::array<int64_t, 5> buffers{};
};

/// How the libraries treat an element type.
template <typename T>
struct MatrixElement {
  using Real = decltype(std::abs(T{}));
  static constexpr bool is_complex = !std::is_same_v<T, Real>;
  /// Its place in s, d, c, z.
  static constexpr int letter = (is_complex ? 2 : 0) + (sizeof(Real) == 8 ? 1 : 0);
};

}  // namespace turnout

// What the calls of LAPACK and of cuSOLVER have in common.
#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <span>

#include "backends/library_arguments.h"
#include "base/error.h"

namespace turnout {

/// MatrixArguments in the libraries' 32-bit integers, with the addresses of the buffers.
struct MatrixCall {
  using Routine = MatrixArguments::Routine;

  MatrixCall(const LibraryArguments& arguments, std::span<const int64_t> addresses)
      : MatrixCall(std::get<MatrixArguments>(arguments)) {
    std::ranges::copy(addresses, buffers.begin());
  }

  explicit MatrixCall(const MatrixArguments& given)
      : routine(given.routine),
        dtype(given.dtype),
        batches(static_cast<int>(given.batches.value())),
        rows(static_cast<int>(given.rows.value())),
        columns(static_cast<int>(given.columns.value())),
        vectors(given.vectors),
        upper(given.upper),
        unit(given.unit),
        transposed(given.transposed),
        pivoted(given.pivoted) {
    if (std::max({given.batches.value(), given.rows.value(), given.columns.value(), elements()}) >
        INT32_MAX)
      fail(ErrorCode::unsupported, "{} matrices of {} by {} exceed the library's 32-bit sizes",
           given.batches, given.rows, given.columns);
  }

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
  int rows, columns;
  int vectors;
  bool upper, unit, transposed, pivoted;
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

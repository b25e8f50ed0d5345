#include "ir/fourier.h"

#include <complex>
#include <numbers>

#include "base/error.h"

namespace turnout {
namespace {

using Complex = std::complex<long double>;
using Terms = std::vector<Complex>;

/// Along an axis whose elements lie `step` apart.
Terms transformed(const Terms& terms, int64_t length, int64_t step, bool inverse) {
  Terms roots;
  for (int64_t i = 0; i < length; ++i)
    roots.push_back(
        std::polar(1.0L, (inverse ? 2 : -2) * std::numbers::pi_v<long double> * i / length));
  Terms sums(terms.size());
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    const int64_t bin = i / step % length;
    for (int64_t j = 0; j < length; ++j)
      sums[i] += terms[i + ((j - bin) * step)] * roots[j * bin % length];
  }
  return sums;
}

/// Each row of `given` elements cut to `wanted`, or continued as the spectrum of a real signal.
Terms with_rows_of(const Terms& terms, int64_t given, int64_t wanted) {
  Terms rows;
  for (auto row = terms.begin(); row != terms.end(); row += given) {
    for (int64_t i = 0; i < wanted; ++i)
      rows.push_back(i < given ? row[i] : std::conj(row[wanted - i]));
  }
  return rows;
}

}  // namespace

TensorType infer_transform(const op::Fourier& own, TensorType x) {
  const int64_t rank = own.rank.value_or(1);
  const int64_t most = own.real_length && own.inverse ? 1 : 3;
  if (rank < 1 || rank > std::min(most, x.rank()))
    fail(ErrorCode::invalid_graph, "cannot transform {} axes of {}", rank, to_string(x));
  const bool takes_reals = own.real_length && !own.inverse;
  const bool has_type =
      takes_reals ? x.dtype == DType::f32 || x.dtype == DType::f64 : is_complex(x.dtype);
  if (!has_type || !is_static(Shape(x.shape.end() - rank, x.shape.end()))) {
    fail(ErrorCode::invalid_graph, "expected {} floats with fixed sizes to transform, found {}",
         takes_reals ? "real" : "complex", to_string(x));
  }
  if (!own.real_length) return x;
  const int64_t points = *own.real_length;
  const int64_t bins = (points / 2) + 1;
  if (points < 1 || x.shape.back() != (takes_reals ? points : bins))
    fail(ErrorCode::invalid_graph, "{} does not suit a signal of {} points", to_string(x), points);
  x.shape.back() = takes_reals ? bins : points;
  return {takes_reals ? pair_type(x.dtype) : part_type(x.dtype), x.shape};
}

Array evaluate_transform(const Node& node, const Array& x) {
  const auto& own = node.as<op::Fourier>();
  const bool takes_pairs = is_complex(x.dtype());
  const bool gives_pairs = !(own.real_length && own.inverse);
  const Array parts = x.parts();
  Terms terms;
  for (int64_t i = 0, count = x.size(); i < count; ++i)
    terms.emplace_back(x.real(i), takes_pairs ? parts.real((2 * i) + 1) : 0);
  Extents extents = x.extents();
  const auto change_rows = [&](int64_t wanted) {
    terms = with_rows_of(terms, std::exchange(extents.back(), wanted), wanted);
  };
  if (own.real_length && own.inverse) change_rows(*own.real_length);
  int64_t step = 1;
  for (auto length = extents.rbegin(); length != extents.rbegin() + own.rank.value_or(1);
       ++length) {
    terms = transformed(terms, *length, step, own.inverse);
    step *= *length;
  }
  if (!takes_pairs) change_rows((extents.back() / 2) + 1);

  Array result(gives_pairs ? pair_type(part_type(x.dtype())) : part_type(x.dtype()), extents);
  Array written = result.parts();
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    written.set_real(gives_pairs ? 2 * i : i, static_cast<double>(terms[i].real()));
    if (gives_pairs) written.set_real((2 * i) + 1, static_cast<double>(terms[i].imag()));
  }
  return result;
}

}  // namespace turnout

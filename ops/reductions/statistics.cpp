#include "turnout/statistics.h"

#include <cmath>

#include "ops/arrays/axes.h"
#include "ops/reductions/reductions.h"
#include "turnout/complex.h"

namespace turnout {
namespace {

Tensor squared_length(const Tensor& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

/// Part by part, since a complex division by a real 0 or NaN would mix them.
Tensor over(const Tensor& x, const Tensor& divisor) {
  return is_complex(x.dtype()) ? complex(real(x) / divisor, imag(x) / divisor) : x / divisor;
}

/// Only rounding takes a correlation beyond 1, so this leaves its derivatives as they are.
Tensor within_one(const Tensor& x) {
  const Tensor clipped = clip(x, -1, 1);
  const Tensor excess = frozen(x - clipped);
  return where(abs(excess) < 1, x - excess, clipped);
}

/// [variables, observations]
Tensor as_variables(std::string_view name, const Tensor& x, bool rowvar) {
  require(x.ndim() <= 2, "{}: expected a vector or a matrix, found {}", name, x.shape());
  return x.ndim() < 2 ? insert_axes(x, 0, 2 - x.ndim()) : rowvar ? x : matrix_transpose(x);
}

/// Weighted sums over the observations, for each pair of variables.
class Scatter {
 public:
  Scatter(std::string_view name, const Tensor& x, const std::optional<Tensor>& y,
          const CovarianceOptions& options)
      : pairwise_(options.nan_policy == NanPolicy::pairwise) {
    Tensor data = as_variables(name, x, options.rowvar);
    if (y) {
      const Tensor more = as_variables(name, *y, options.rowvar);
      require(more.shape()[1] == data.shape()[1], "{}: the inputs have {} and {} observations",
              name, data.shape()[1], more.shape()[1]);
      data = concat({data, more});
    }
    dtype_ = as_float(data.dtype());
    data = to_faithful_float(data);

    const DType part = part_type(data.dtype());
    const auto checked = [&](const char* kind, const std::optional<Tensor>& given) {
      if (!given) return ones({}, part);
      require(both(given->shape() == Integers{data.shape()[1]}, is_real(given->dtype())),
              "{}: expected {} real {}, found {}{}", name, data.shape()[1], kind, given->dtype(),
              given->shape());
      const Tensor values = astype(*given, part);
      return where(values < 0, NAN, values);
    };
    importance_ = checked("aweights", options.aweights);
    weights_ =
        broadcast_like(checked("fweights", options.fweights) * importance_, positions(data, 1));
    if (options.nan_policy != NanPolicy::propagate) {
      const Tensor missing = pairwise_ ? isnan(data) : any(isnan(data), Extents{0}, true);
      data = where(missing, 0, data);
      weights_ = where(missing, 0, weights_);
      present_ = astype(logical_not(missing), part);
    }
    is_weighted_ =
        options.aweights || options.fweights || options.nan_policy != NanPolicy::propagate;
    centred_ = data - over(sum(weighted(data), Extents{1}, true), sum(weights_, Extents{1}, true));
    if (pairwise_) centred_ = where(present_ > 0, centred_, 0);
  }

  Tensor covariance(double ddof) const {
    const Tensor total = for_pairs(weights_);
    const Tensor lost = ddof == 0 ? Tensor(0) : ddof * (for_pairs(weights_ * importance_) / total);
    return finished(over(products(), maximum(total - lost, 0)));
  }

  Tensor correlation() const {
    const Tensor all = products();
    Tensor squares = expand_dims(real(diagonal(all)), 1);
    if (pairwise_) {
      squares = for_pairs(squared_length(centred_) * weights_) -
                squared_length(for_pairs(weighted(centred_))) / for_pairs(weights_);
      // One observation has no spread, whatever the rounding leaves.
      squares = where(for_pairs(astype(weights_ > 0, squares.dtype())) > 1, squares, NAN);
    }
    const Tensor spread = sqrt(squares);
    const Tensor scaled = over(over(all, spread), matrix_transpose(spread));
    if (!is_complex(scaled.dtype())) return finished(within_one(scaled));
    return finished(complex(within_one(real(scaled)), within_one(imag(scaled))));
  }

 private:
  Tensor weighted(const Tensor& x) const { return is_weighted_ ? x * weights_ : x; }

  /// At (i, j), the sum of row i over the observations that variable j has.
  Tensor for_pairs(const Tensor& rows) const {
    return pairwise_ ? matmul(rows, matrix_transpose(present_)) : sum(rows, Extents{1}, true);
  }

  Tensor products() const {
    Tensor all = matmul(weighted(centred_), conj(matrix_transpose(centred_)));
    if (!pairwise_) return all;
    // The mean over a pair's observations is not quite the one that was taken away.
    const Tensor sums = for_pairs(weighted(centred_));
    return all - over(sums * conj(matrix_transpose(sums)), for_pairs(weights_));
  }

  Tensor finished(const Tensor& matrix) const {
    return astype(matrix.size() == 1 ? squeeze(matrix, {0, 1}) : matrix, dtype_);
  }

  bool pairwise_;
  bool is_weighted_ = false;
  DType dtype_;
  Tensor centred_ = 0, weights_ = 0, importance_ = 0, present_ = 0;
};

/// The mean of a few hundred evenly spaced elements. Sums of squares about it do not cancel.
Tensor rough_mean(const Tensor& x, const Extents& axes) {
  const auto count = static_cast<double>(std::max<std::size_t>(axes.size(), 1));
  const auto along_each = static_cast<int64_t>(std::ceil(std::pow(256, 1 / count)));
  const Tensor sample =
      lazy::operation("moments_sample", axes, {x}, [=](GraphBuilder& b, const Values& in) {
        Value part = in[0];
        for (const int64_t axis : axes) {
          const Size extent = b.shape(part)[axis];
          part = b.slice(part, axis, 0, min(extent, along_each),
                         max(floor_divide(extent, along_each), 1));
        }
        return part;
      });
  const Tensor estimate = mean(sample, axes, true);
  return where(isfinite(estimate), estimate, 0);
}

}  // namespace

Tensor cov(const Tensor& x, const std::optional<Tensor>& y, const CovarianceOptions& options) {
  return Scatter("cov", x, y, options).covariance(options.ddof);
}

Tensor corrcoef(const Tensor& x, const std::optional<Tensor>& y, const CovarianceOptions& options) {
  return Scatter("corrcoef", x, y, options).correlation();
}

Moments moments(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  const Extents reduced = axes_of("moments", x, axes);
  if (is_complex(x.dtype())) {
    const Moments reals = moments(real(x), axes, correction, keepdims);
    const Moments imaginaries = moments(imag(x), axes, correction, keepdims);
    return {complex(reals.mean, imaginaries.mean), reals.variance + imaginaries.variance};
  }
  const DType dtype = as_float(x.dtype());
  const Tensor wide = to_faithful_float(x);
  Tensor elements = 1;
  for (const int64_t axis : reduced) elements = elements * extent_of(x, axis);
  const Tensor count = astype(elements, wide.dtype());

  const Tensor origin = rough_mean(wide, reduced);
  // As the parts of one complex sum, the two share their loop.
  const Tensor sums = sum(complex(wide - origin, square(wide - origin)), reduced, true);
  const Tensor offset = real(sums) / count;
  const Tensor about_mean = imag(sums) - real(sums) * offset;
  const Tensor squares =
      where(about_mean < 0, 0, about_mean);  // `maximum` halves a derivative at 0
  const auto finished = [&](const Tensor& kept) {
    return astype(keepdims ? kept : squeeze(kept, reduced), dtype);
  };
  return {finished(origin + offset), finished(squares / maximum(count - correction, 0))};
}

}  // namespace turnout

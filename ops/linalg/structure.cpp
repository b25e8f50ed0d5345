#include "turnout/structure.h"

#include "lazy/scope.h"
#include "ops/arrays/axes.h"
#include "ops/linalg/operands.h"
#include "ops/reductions/reductions.h"

namespace turnout::linalg {
namespace {

Tensor equals_its_mirror(std::string_view name, const Tensor& x, bool conjugate,
                         const SymmetryOptions& options) {
  expect_squares(name, x);
  const auto mirror = [&](const Tensor& matrix) {
    const Tensor turned = matrix_transpose(conjugate ? conj(matrix) : matrix);
    return options.skew ? -turned : turned;
  };
  const Extents both = {-2, -1};
  if (is_inexact(x.dtype()) || !options.skew) {
    if (!options.atol && !options.rtol) {
      // As in SciPy, a diagonal that has no condition to meet may hold NaN.
      const bool any_diagonal = !options.skew && !(conjugate && is_complex(x.dtype()));
      const Tensor same = x == mirror(x);
      return all(any_diagonal ? logical_or(same, positions(x, -2) == positions(x, -1)) : same,
                 both);
    }
  } else if (!options.atol && !options.rtol) {
    // Negating an integer may wrap around, so the signs are compared too.
    const Tensor turned = matrix_transpose(x);
    return all(where(x == 0, turned == 0, logical_and(x + turned == 0, (x > 0) != (turned > 0))),
               both);
  }
  const Tensor wide = is_inexact(x.dtype()) ? x : astype(x, DType::f64);
  const Tensor other = mirror(wide);
  const Tensor near =
      abs(wide - other) <= options.atol.value_or(0) + options.rtol.value_or(0) * abs(other);
  return all(logical_or(wide == other, logical_and(near, isfinite(other))), both);
}

/// Breadth first from a node of least degree in each component, with new neighbours by degree.
Extents cuthill_mckee(const Array& pattern) {
  const int64_t nodes = pattern.extents()[0];
  std::vector<Extents> neighbours(nodes);
  Extents degrees(nodes);
  for (int64_t i = 0; i < nodes; ++i) {
    for (int64_t j = 0; j < nodes; ++j) {
      if (pattern.integer((i * nodes) + j) == 0) continue;
      neighbours[i].push_back(j);
      degrees[i] += i == j ? 2 : 1;  // a loop has two ends
    }
  }
  const auto by_degree = [&](std::span<int64_t> list) {
    std::ranges::sort(list, {}, [&](int64_t node) { return std::pair(degrees[node], node); });
  };
  Extents seeds = axis_range(0, nodes);
  by_degree(seeds);

  Extents order;
  std::vector<bool> seen(nodes);
  const auto visit = [&](int64_t node) {
    if (!seen[node]) order.push_back(node);
    seen[node] = true;
  };
  std::size_t next = 0;
  for (const int64_t seed : seeds) {
    for (visit(seed); next < order.size(); ++next) {
      const std::size_t known = order.size();
      for (const int64_t node : neighbours[order[next]]) visit(node);
      by_degree(std::span(order).subspan(known));
    }
  }
  return order;
}

}  // namespace

Tensor issymmetric(const Tensor& x, const SymmetryOptions& options) {
  return equals_its_mirror("issymmetric", x, false, options);
}

Tensor ishermitian(const Tensor& x, const SymmetryOptions& options) {
  return equals_its_mirror("ishermitian", x, true, options);
}

Bandwidth bandwidth(const Tensor& x) {
  require(x.ndim() >= 2, "bandwidth: expected a matrix, found {}", x.shape());
  const Extents both = {-2, -1};
  const Tensor below = where(x, positions(x, -2) - positions(x, -1), 0);
  return {maximum(reduce(Op::maximum, below, both), 0),
          -minimum(reduce(Op::minimum, below, both), 0)};
}

Tensor reverse_cuthill_mckee(const Tensor& graph, bool symmetric_mode) {
  constexpr std::string_view name = "reverse_cuthill_mckee";
  require(graph.ndim() == 2, "{}: expected one matrix, found {}", name, graph.shape());
  expect_squares(name, graph);
  const Tensor pattern =
      symmetric_mode ? astype(graph, DType::boolean) : logical_or(graph, matrix_transpose(graph));
  with_context(name,
               [&] { lazy::expect_readable(pattern, "find the order outside, and pass it in"); });
  Extents order = cuthill_mckee(with_context(name, [&] { return pattern.array(); }));
  std::ranges::reverse(order);
  const Tensor on_host(Array::of_integers(DType::i64, {std::ssize(order)}, order));
  return graph.is_pinned() ? on_host.to(graph.device()) : on_host;
}

}  // namespace turnout::linalg

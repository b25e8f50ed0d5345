#include "planner/selection/bytes.h"

#include <algorithm>

#include "kernels/routine.h"
#include "passes/narrow_products.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

bool has_byte_matrices(const Target& target) { return target.has(warpgroup_feature); }

bool multiplies_bytes(const Target& target) {
  return target.backend == Backend::cpu ? kernels::multiplies_bytes(target)
                                        : has_byte_matrices(target);
}

/// Without matrix units for bytes, a GPU's kernels for floats are the faster ones.
bool prefers_integers(const Target& target) {
  return target.backend == Backend::cpu || has_byte_matrices(target);
}

}  // namespace

Graph with_bytes(Graph graph, std::span<const Destination> candidates,
                 const CompileOptions& options) {
  const auto all = [&](bool (*holds)(const Target&)) {
    return std::ranges::all_of(candidates, holds, &Destination::target);
  };
  const TakesBytes takes = [&](DType left, DType right, std::optional<double> own_ulps) {
    const double bound =
        std::max(options.max_ulps ? 0 : own_ulps.value_or(0), options.error_bound());
    return std::ranges::all_of(candidates, [&](const Destination& destination) {
      return std::ranges::any_of(options.bindings.alternatives("matmul", std::vector{left, right},
                                                               destination.target.backend),
                                 [&](const Contract* contract) {
                                   return contract->on_matrix_units &&
                                          contract->error_ulps <= bound &&
                                          !destination.barred.contains(contract->name);
                                 });
    });
  };
  if (all(has_byte_matrices)) graph = narrow_products(graph, takes);
  return all(prefers_integers) ? in_integers(std::move(graph), all(multiplies_bytes)) : graph;
}

}  // namespace turnout

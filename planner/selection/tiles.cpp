#include "planner/selection/tiles.h"

#include "passes/tile_chains.h"
#include "planner/selection/cost.h"

namespace turnout {

Graph with_tiles(Graph graph, std::span<const Destination> candidates,
                 const CompileOptions& options) {
  // Small tiles would not fill a GPU. The size of a tile may change the order of a sum.
  if (candidates.size() != 1 || candidates[0].target.backend != Backend::cpu ||
      options.deterministic)
    return graph;
  const Rates& rates = candidates[0].target.rates;
  return tile_chains(graph, [&](const ChainWork& work) {
    // Threads meet after each kernel, and wait for the last of them.
    constexpr double meeting_seconds = 3e-6;
    double seconds = (work.operations / rates.operations_per_second) +
                     (static_cast<double>(work.launches) * meeting_seconds);
    for (const auto& [bytes, footprint] : work.traffic) {
      seconds += 1e-9 * bytes * static_cast<double>(price_memory(footprint, rates).value()) /
                 static_cast<double>(footprint);
    }
    return seconds;
  });
}

}  // namespace turnout

// A few layers in a row that are computed for one band of rows after another, so that the wide
// values between them stay in cache and are never stored whole.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace turnout {

/// What one way to compute a chain takes in all.
struct ChainWork {
  /// So many `bytes` are read or written, in a pass that touches `footprint` of them.
  struct Traffic {
    double bytes;
    int64_t footprint;
  };

  std::vector<Traffic> traffic;
  double operations = 0;
  int64_t launches = 0;
};

/// Makes a loop of each chain of convolutions or matmuls for which that clearly saves `seconds`.
Graph tile_chains(const Graph& graph, const std::function<double(const ChainWork&)>& seconds);

}  // namespace turnout

#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace turnout {

/// Which bytes of an arena are taken at which times. It is a segment tree over time, so a search
/// does not grow with the number of buffers that are live together.
class Occupancy {
 public:
  explicit Occupancy(int times) : times_(times), nodes_(2 * static_cast<std::size_t>(times)) {}

  /// Takes the lowest `bytes` that are free from `first` through `last`, and returns their offset.
  int64_t take(int first, int last, int64_t bytes);

 private:
  /// The end of each stretch by its start. Stretches that touch are one.
  using Stretches = std::map<int64_t, int64_t>;
  struct Node {
    Stretches throughout;  // taken at all of the node's times, and not at all of its parent's
    Stretches sometimes;   // those, with the same of all nodes below it
  };

  /// Calls `visit` with each node that the times overlap, down to those that they cover.
  template <typename Visit>
  void walk(int first, int last, const Visit& visit);

  int times_;
  std::vector<Node> nodes_;
};

}  // namespace turnout

#pragma once

#include <map>

#include "contracts/contract.h"
#include "ir/graph.h"

namespace turnout {

class Records;

/// The time that a contract's kernel took on one node, with the changes of layout that it needs.
struct Tuning {
  int tile = 0;  // the fastest of the generator's tile shapes
  int64_t nanoseconds = 0;
};

/// What `tune` has measured on one device.
class Tunings {
 public:
  static Tunings read(const Records& records, int units);
  /// Adds these to the stored ones.
  void write(const Records& records, int units) const;

  bool empty() const { return entries_.empty(); }
  /// Equal for `fused` nodes that compute the same from operands of the same layout.
  static std::string key_of(const Graph& graph, const Node& node);
  std::optional<Tuning> find(const std::string& key, const Contract& contract) const;
  void add(const std::string& key, const Contract& contract, Tuning tuning);

  /// The tile shape for a node, or 0 for the generator's own choice.
  int tile_for(const Graph& graph, const Node& node, const Contract& contract) const;
  /// The tile shape of every contraction that has not been measured. `tune` sets it to try one.
  int default_tile = 0;

 private:
  void parse(const std::string& text);

  std::map<std::string, Tuning> entries_;
};

}  // namespace turnout

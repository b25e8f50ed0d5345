#pragma once

#include <map>

#include "contracts/contract.h"
#include "ir/graph.h"

namespace turnout {

class Records;

/// The time that a contract's kernel took on one node, with the changes of layout that it needs.
struct Tuning {
  std::string schedule;     // the fastest
  int64_t nanoseconds = 0;  // at typical sizes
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

  /// Empty for the generator's own choice.
  std::string schedule_for(const Graph& graph, const Node& node, const Contract& contract) const;
  /// The schedule of every node that has not been measured, where it is valid. Set it to try one.
  std::string trial;

 private:
  void parse(const std::string& text);

  std::map<std::string, Tuning> entries_;
};

}  // namespace turnout

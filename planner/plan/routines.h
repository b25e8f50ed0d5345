#pragma once

#include <deque>

#include "contracts/contract.h"
#include "kernels/routine.h"

namespace turnout {

/// Generates the routines of routed nodes, and numbers their kernels. The layers of a model repeat,
/// so most groups have been generated before, and most kernels have the source of another.
class Routines {
 public:
  struct Source {
    std::string text;  // MLIR, or a user's kernel
    int device;
    KernelTraits traits;

    auto operator<=>(const Source&) const = default;
  };

  struct Generated {
    kernels::Routine routine;
    std::vector<int> code;  // by launch
  };

  explicit Routines(bool lists_candidates) : lists_candidates_(lists_candidates) {}

  /// Notes the groups of `graph` that differ only in sizes, before any of them is generated.
  void survey(const Graph& graph);
  /// For a `fused` node, or a `contiguize` that has a kernel.
  const Generated& generate(const Graph& graph, Value value, const Contract& contract,
                            const Target& target, int device);
  /// The form of kernel `code` that runs a batch. A user's GPU kernel has none.
  std::optional<int> batched(int code);

  const std::vector<Source>& sources() const { return sources_; }

 private:
  /// What it takes to generate a kernel again.
  struct Origin {
    Subgraph body;
    std::vector<kernels::OperandLayout> layouts;
    const Target* target;
    std::string entry;  // empty for a user's kernel
    std::size_t launch;
    std::string schedule;
    bool passes_sizes;
  };

  int number(Source source, Origin origin);

  bool lists_candidates_;
  std::deque<Generated> generated_;
  std::map<std::string, const Generated*> by_structure_;
  std::set<const Graph*> crowded_;  // the bodies that share kernels by passing their sizes
  std::map<int, int> batched_;
  std::vector<Source> sources_;
  std::vector<Origin> origins_;
  std::map<Source, int> numbers_;
};

/// The group that a node with a kernel computes.
Subgraph body_of(const Graph& graph, Value value);

}  // namespace turnout

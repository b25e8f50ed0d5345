// The ways to compute a fused group other than by one kernel.
#pragma once

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// An operation and the types that a contract would list for it.
using Signature = std::pair<Op, std::vector<DType>>;

/// Several `fused` nodes that together replace one.
struct Detour {
  std::string manner;  // as in `between casts to f32`, for the reason of a rejection
  Graph graph;
  /// In the outer graph: what the inputs stand for, and the constants that came along.
  Values inputs, constants;
  std::set<Subgraph> cores;  // the bodies of the nodes that the detour is made for
  Signature signature;       // of the operation that the cores compute
  /// What the cores ask of their kernels, as in Problem.
  bool users_only = false;
  double max_ulps = 0;

  bool is_core(const Node& piece) const {
    return piece.op == Op::fused && cores.contains(piece.as<op::Fused>().body);
  }
  /// The value of `outer` that a node of `graph` stands for, if any.
  std::optional<Value> operand_for(const Graph& outer, Value piece) const;
};

/// A type in which an operation may be computed, and the error that its kernel may then have.
struct StandIn {
  std::vector<DType> types;
  double max_ulps;
};

/// The operation's own types, then those that casts could lead to within `max_ulps`.
std::vector<StandIn> stand_ins(const Graph& graph, const Node& node, double max_ulps);

/// Whether the epilogue of the contraction in `body` moves its columns away from the last axis. A
/// CPU then stores them one at a time.
bool turns_its_result(const Graph& body);

/// The detours worth pricing for a `fused` node: other ways to spell it, and for each signature
/// beyond `after`, those operations as kernels of their own, with or without casts. The pieces of
/// one detour go on from its signature, so that no combination comes up twice. A wider type is only
/// for a kernel that lacks the right one, and for a convolution only for a user's, unless the node
/// `is_stranded` without it.
std::vector<Detour> find_detours(const Graph& graph, const Node& node, Backend backend,
                                 const CompileOptions& options, const Signature& after,
                                 bool is_stranded);

}  // namespace turnout

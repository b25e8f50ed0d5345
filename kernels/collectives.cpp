#include "kernels/collectives.h"

namespace turnout::kernels {

const Node* find_collective(const Graph& body) {
  const Node* node = find_opaque(body);
  return node && is_collective(node->op) ? node : nullptr;
}

Routine collective_library(const Request& request) {
  using Kind = CollectiveArguments::Kind;
  static_assert(static_cast<int>(Op::broadcast_from) - static_cast<int>(Op::all_reduce) ==
                    static_cast<int>(Kind::broadcast),
                "the kinds follow the order of Op");
  const Node& node = *find_collective(request.body);
  const auto& own = node.as<op::Collective>();
  const auto& [dtype, shape] = request.body.type(node.inputs[0]);
  const bool is_by_rank = node.op == Op::reduce_scatter || node.op == Op::all_to_all;
  const CollectiveArguments arguments{
      .kind = static_cast<Kind>(static_cast<int>(node.op) - static_cast<int>(Op::all_reduce)),
      .dtype = dtype,
      .count = element_count(std::span(shape).subspan(is_by_rank ? 1 : 0)),
      .ranks = static_cast<int>(own.ranks),
      .root = static_cast<int>(own.root),
      .rank = static_cast<int>(own.rank.value_or(-1)),
      .label = fmt::format("{}; collective {} of {} in its function", own.label,
                           own.turn.value_or(1), own.turns.value_or(1)),
      .shown = own.shown};
  const bool on_cpu = request.target.backend == Backend::cpu;
  // It runs on no elements too, since another rank may have some.
  Routine routine{.launches = {{.kind = CommandKind::library,
                                .source = on_cpu ? "mpi" : "nccl",
                                .arguments = {{0}, {1}},
                                .call = share(arguments)}}};
  if (!on_cpu) routine.features.insert("nccl");
  return routine;
}

}  // namespace turnout::kernels

#include "planner/plan/routines.h"

#include "ir/planning.h"
#include "ir/text.h"
#include "ir/views.h"
#include "kernels/user/user_kernel.h"
#include "planner/selection/binder.h"

namespace turnout {
namespace {

kernels::OperandLayout layout_of(const Graph& graph, Value operand) {
  const Size extent = element_count(graph.type(view_base(graph, operand)).shape);
  if (const auto [width, together] = panels_of(graph, operand); width != 0)
    return {.extent = extent, .panel = width, .together = together};
  const std::optional<StridedView> view = strided_view(graph, operand);
  if (!view) fail(ErrorCode::internal, "an operand is not strided");
  return {view->strides, view->offset, extent};
}

}  // namespace

Subgraph body_of(const Graph& graph, Value value) {
  const Node& node = graph.node(value);
  if (node.op == Op::fused) return node.as<op::Fused>().body;
  return std::make_shared<const Graph>(
      contiguize_body(graph, node.inputs[0], panels_of(graph, value)));
}

void Routines::survey(const Graph& graph) {
  constexpr std::size_t most_kernels_of_a_kind = 64;
  std::map<std::string, std::vector<const Graph*>> kinds;
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::fused) continue;
    const Graph& body = node.body();
    std::string kind;
    for (const Node& member : body.nodes()) {
      if (!is_view(member.op)) kind += static_cast<char>(member.op);
    }
    kinds[kind].push_back(&body);
  }
  for (const auto& [kind, bodies] : kinds) {
    if (bodies.size() <= most_kernels_of_a_kind) continue;
    std::set<std::string> distinct;
    for (auto body = bodies.begin();
         body != bodies.end() && distinct.size() <= most_kernels_of_a_kind; ++body)
      distinct.insert(structure_of(**body));
    if (distinct.size() > most_kernels_of_a_kind) crowded_.insert(bodies.begin(), bodies.end());
  }
}

const Routines::Generated& Routines::generate(const Graph& graph, Value value,
                                              const Contract& contract, const Target& target,
                                              int device) {
  const Subgraph body = body_of(graph, value);
  kernels::Request request{
      .body = *body, .target = target, .passes_sizes = crowded_.contains(body.get())};
  request.schedule = graph.node(value).planning().schedule.value_or("");
  request.lists_candidates = lists_candidates_;
  std::string key =
      fmt::format("{} {} {} {}", device, contract.name, request.schedule, structure_of(*body));
  for (int i = 0; kernels::find_contraction(*body) && i < 2; ++i) {
    const auto& [strides, offset, extent, panel, together] =
        request.layouts.emplace_back(layout_of(graph, graph.node(value).inputs[i]));
    key += fmt::format("{} {} {} {} {}", to_string(strides), offset, extent, panel, together);
  }
  if (const auto found = by_structure_.find(key); found != by_structure_.end())
    return *found->second;

  Generated& made = generated_.emplace_back();
  made.routine = with_context(fmt::format("contract '{}'", contract.name), [&] {
    if (!contract.user_kernel) return kernels::generate(contract.entry, request);
    return kernels::user_routine(contract, Problem(*body, target).facts,
                                 static_cast<int>(body->inputs().size()));
  });
  const std::string generator = contract.user_kernel ? "" : contract.entry;
  for (const kernels::Launch& launch : made.routine.launches) {
    const Origin origin{body,
                        request.layouts,
                        &target,
                        generator,
                        made.code.size(),
                        request.schedule,
                        request.passes_sizes};
    made.code.push_back(launch.kind == CommandKind::kernel
                            ? number({launch.source, device, launch.traits}, origin)
                            : 0);
  }
  if (made.routine.checks.empty())
    by_structure_.emplace(key, &made);  // a check carries its node's name
  return made;
}

std::optional<int> Routines::batched(int code) {
  const Origin origin = origins_[code];
  if (origin.target->backend == Backend::cpu) return code;
  if (origin.entry.empty()) return std::nullopt;
  if (const auto found = batched_.find(code); found != batched_.end()) return found->second;
  const kernels::Routine routine =
      kernels::generate(origin.entry, {*origin.body, origin.layouts, *origin.target, true,
                                       origin.schedule, false, origin.passes_sizes});
  const kernels::Launch& launch = routine.launches[origin.launch];
  return batched_[code] = number({launch.source, sources_[code].device, launch.traits}, origin);
}

int Routines::number(Source source, Origin origin) {
  const auto [entry, is_new] = numbers_.try_emplace(source, static_cast<int>(sources_.size()));
  if (is_new) {
    sources_.push_back(std::move(source));
    origins_.push_back(std::move(origin));
  }
  return entry->second;
}

}  // namespace turnout

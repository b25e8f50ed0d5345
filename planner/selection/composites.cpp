#include "planner/selection/composites.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/opaque.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ir/views.h"
#include "passes/fourier.h"
#include "passes/isolate.h"
#include "passes/passes.h"
#include "planner/selection/binder.h"
#include "planner/selection/bytes.h"
#include "planner/selection/cost.h"
#include "planner/selection/ranking.h"
#include "planner/selection/tiles.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

constexpr std::string_view before_decomposing = "upsampling";
/// The nanoseconds of a group that cannot run. Finite, so that fewer such groups count as progress.
constexpr double never = 1e15;

void for_each_node(const Graph& graph, const std::function<void(const Graph&, Value)>& visit) {
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    visit(graph, {i});
    if (!is_control(graph.nodes()[i])) continue;
    for (const auto& [role, inner] : graph.nodes()[i].subgraphs()) for_each_node(inner, visit);
  }
}

/// Is given the node twice: in the graph that it comes from, and with its operands in the new one.
using Edit = std::function<std::optional<Values>(GraphBuilder&, const Graph&, Value, const Node&)>;

Graph edit_throughout(const Graph& graph, const Edit& edit) {
  return rewrite(graph, [&](GraphBuilder& builder, const Node& node, int position) {
    if (!is_control(node)) return edit(builder, graph, {position}, node);
    const auto edit_inner = [&](const Graph& inner) { return edit_throughout(inner, edit); };
    return std::optional(add_node(builder.graph(), with_subgraphs(node, edit_inner)));
  });
}

Graph body_for(const Graph& graph, Value value) {
  Node node = graph.node(value);
  Graph body;
  node.inputs = {body.add({.op = Op::input, .types = node.types})};
  body.add_output("", body.add(std::move(node)));
  return body;
}

/// Each trial runs the passes again, so one decision serves all composites that are alike in their
/// sizes and their neighbours, as those in the layers of a model are.
std::string family_of(const Graph& graph, Value value) {
  std::string family = structure_of(body_for(graph, value));
  family += info(graph.node(view_base(graph, graph.node(value).inputs[0])).op).name;
  for (const Node& user : std::span(graph.nodes()).subspan(value.node)) {
    if (std::ranges::count(user.inputs, value) != 0)
      family += fmt::format(" {}", info(user.op).name);
  }
  return family;
}

class Contest {
 public:
  Contest(std::span<const Destination> candidates, const CompileOptions& options)
      : candidates_(candidates), options_(options) {}

  /// Isolates the composites that win, so that the remaining passes leave them whole.
  Graph decide(const Graph& graph) {
    std::map<std::string, Family> families;
    for_each_node(graph, [&](const Graph& owner, Value value) {
      if (!is_row_composite(owner.node(value).op)) return;
      Family& family = families[family_of(owner, value)];
      if (family.names.empty()) find_offers(body_for(owner, value), family);
      family.names.insert(owner.node(value).name);
    });

    std::set<std::string> whole;
    const auto try_out = [&] {
      return time_of(resume_pipeline(keep_whole(graph, whole), before_decomposing));
    };
    std::optional<double> best_time;
    for (auto& [key, family] : families) {
      if (!family.contenders.empty()) {
        if (!best_time) best_time = try_out();
        whole.insert(key);
        if (const double time = try_out(); time < *best_time) {
          best_time = time;
          continue;
        }
        whole.erase(key);
        for (const auto& [kernel, own_time] : family.contenders) {
          family.rejected.push_back(
              {kernel, fmt::format("apart from its neighbours, {}; the decomposition is faster",
                                   too_slow(own_time))});
        }
      }
      for (const std::string& name : family.names)
        std::ranges::copy(family.rejected, std::back_inserter(passed_over_[name]));
    }
    return keep_whole(graph, whole);
  }

  /// Notes the kernels that lost on the fused groups. The primitives of a composite inherit its
  /// name.
  Graph record(Graph graph) const {
    if (passed_over_.empty()) return graph;
    return edit_throughout(
        graph, [&](GraphBuilder& builder, const Graph&, Value, Node node) -> std::optional<Values> {
          if (node.op != Op::fused) return std::nullopt;
          std::set<std::string> names;
          for (const Node& member : node.body().nodes()) {
            if (member.op == Op::reduce && passed_over_.contains(member.name))
              names.insert(member.name);
          }
          Rejections all;
          for (const std::string& name : names)
            std::ranges::copy(passed_over_.at(name), std::back_inserter(all));
          if (!all.empty()) node.plan().passed_over = std::move(all);
          return add_node(builder.graph(), std::move(node));
        });
  }

 private:
  struct Family {
    std::set<std::string> names;
    std::map<std::string, Size> contenders;  // with the nanoseconds of the kernel alone
    std::vector<Rejection> rejected;
  };

  void find_offers(const Graph& body, Family& family) const {
    const Node& node = body.nodes().back();
    for (const StandIn& stand_in : stand_ins(body, node, options_.error_bound())) {
      Graph typed;
      Node copy = node;
      copy.types[0].dtype = stand_in.types[0];
      copy.inputs = {typed.add({.op = Op::input, .types = copy.types})};
      typed.add_output("", typed.add(std::move(copy)));
      for (const Destination& destination : candidates_) {
        Problem problem(typed, destination.target);
        problem.max_ulps = stand_in.max_ulps;
        for (const Contract* contract : options_.bindings.alternatives(
                 problem.whole, stand_in.types, destination.target.backend)) {
          if (const auto reason = objection(*contract, problem, destination, options_)) {
            family.rejected.push_back({contract->name, *reason});
          } else {
            family.contenders.emplace(contract->name,
                                      price_kernel(*contract, problem.facts, destination));
          }
        }
      }
    }
  }

  static Graph keep_whole(const Graph& graph, const std::set<std::string>& whole) {
    const auto keep = [&](GraphBuilder& builder, const Graph& owner, Value value,
                          const Node& node) -> std::optional<Values> {
      if (!is_row_composite(node.op) || !whole.contains(family_of(owner, value)))
        return std::nullopt;
      return Values{isolate(builder, node)};
    };
    return edit_throughout(graph, keep);
  }

  double time_of(const Graph& graph, const Node& node, const Destination& destination) const {
    try {
      return static_cast<double>(
          typical_value(Binder(destination, options_).choose(graph, node).nanoseconds));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      return never;
    }
  }

  /// On the best single device. A group that it cannot run counts as on the best that can.
  double time_of(const Graph& graph) const {
    std::vector<double> totals(candidates_.size());
    for_each_node(graph, [&](const Graph& owner, Value value) {
      if (owner.node(value).op != Op::fused) return;
      std::vector<double> times;
      for (const Destination& destination : candidates_)
        times.push_back(time_of(owner, owner.node(value), destination));
      for (std::size_t i = 0; i < times.size(); ++i)
        totals[i] += times[i] == never ? std::ranges::min(times) : times[i];
    });
    return std::ranges::min(totals);
  }

  std::span<const Destination> candidates_;
  const CompileOptions& options_;
  std::map<std::string, Rejections> passed_over_;  // by the composite's name
};

bool takes_whole_transforms(const Target& target, const BindingTable& bindings) {
  Graph body;
  GraphBuilder b(body);
  body.add_output("",
                  b.add(Op::fft, {b.input("", {DType::f32, {8}})}, op::Fourier{.real_length = 8}));
  const Problem problem(body, target);
  return std::ranges::any_of(
      bindings.alternatives(problem.operation, problem.types, target.backend),
      [&](const Contract* contract) { return !contract->unmet_condition(problem.facts); });
}

}  // namespace

Graph optimize(Graph graph, std::span<const Destination> candidates, const CompileOptions& options,
               const AfterPass& after_pass) {
  graph = with_bytes(std::move(graph), candidates, options);
  // Where no library takes them whole, their parts may as well fuse with their neighbours.
  if (std::ranges::none_of(candidates, [&](const Destination& to) {
        return takes_whole_transforms(to.target, options.bindings);
      }))
    graph = run_pass({"transforms", spell_transforms}, graph);
  const auto is_on_offer = [&](const Contract& contract) {
    return contract.user_kernel && !contract.operation.starts_with(custom_prefix) &&
           is_row_composite(parse_op(contract.operation)) &&
           std::ranges::any_of(candidates, [&](const Destination& destination) {
             return destination.target.backend == contract.backend;
           });
  };
  const bool has_offers = std::ranges::any_of(options.bindings.contracts(), is_on_offer);
  Contest contest(candidates, options);
  verify(graph);
  for (const Pass& pass : pipeline()) {
    graph = run_pass(pass, graph);
    if (after_pass && !after_pass(pass, graph)) break;
    if (pass.name != before_decomposing) continue;
    graph = with_tiles(std::move(graph), candidates, options);
    if (has_offers) graph = contest.decide(graph);
  }
  return contest.record(std::move(graph));
}

}  // namespace turnout

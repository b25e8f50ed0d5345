#include "planner/selection/binder.h"

#include <ranges>

#include "base/log.h"
#include "ir/constants.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "passes/picks.h"
#include "planner/selection/cost.h"

namespace turnout {
namespace {

using kernels::Panels;

/// Only a contraction's operands, and those of a user's kernel, can be views. A loop nest has its
/// views inside.
int laid_out_operands(const Node& node, const Contract& contract) {
  if (contract.user_kernel) return static_cast<int>(node.inputs.size());
  return kernels::find_contraction(node.body()) ? 2 : 0;
}

/// The piece that stands for a detour: its first core, or else its last piece.
int main_piece(const Detour& detour) {
  const std::span<const Node> nodes = detour.graph.nodes();
  const auto core =
      std::ranges::find_if(nodes, [&](const Node& node) { return detour.is_core(node); });
  return core == nodes.end() ? view_base(detour.graph, detour.graph.outputs()[0].value).node
                             : static_cast<int>(core - nodes.begin());
}

}  // namespace

/// The panels of the Contiguize that an operand of `node` needs to be in `layout`.
std::optional<Panels> Binder::relayout(const Graph& graph, const Node& node, int position,
                                       Layout layout) const {
  const Value operand = node.inputs[position];
  const TensorType& type = graph.type(operand);
  const std::optional<StridedView> view = strided_view(graph, operand);
  const int block = info(type.dtype).block_elements;
  const Node* product = kernels::find_contraction(node.body());
  const bool is_table = position == 1 && product && picked_matrices(node.body(), *product);
  const bool has_whole_columns =
      view && (type.rank() == 2 || (is_table && view->strides[0].divisible_by(block))) &&
      view->strides.end()[-2] == 1 && view->strides.back().divisible_by(block) &&
      view->offset.divisible_by(block) && type.shape.end()[-2].divisible_by(block);
  if (is_table && layout > Layout::strided && !(layout == Layout::columns && has_whole_columns))
    fail(ErrorCode::unsupported, "the matrices that it picks must be read where they lie");
  if (block > 1 && layout > Layout::strided && !has_whole_columns)
    fail(ErrorCode::unsupported, "its blocks must run along the depth");
  if (block > 1 && layout == Layout::panels && !is_constant(graph, operand))
    fail(ErrorCode::unsupported, "only constant blocks can be packed");
  if (layout == Layout::panels || layout == Layout::interleaved) {
    const Target& target = destination_.target;
    const bool interleaves = layout == Layout::interleaved || type.dtype == DType::i8;
    return Panels{
        kernels::panel_width(target, type),
        interleaves ? kernels::dot_steps(target, graph.type(node.inputs[0]).dtype, type.dtype) : 1};
  }
  if (layout == Layout::columns) {
    // Matrix units read bytes only in whole vectors.
    const int unit = type.dtype == DType::i8 || is_float8(type.dtype) ? 16 : 1;
    const bool fits =
        has_whole_columns && view->strides[1].divisible_by(unit) && view->offset.divisible_by(unit);
    return fits ? std::nullopt : std::optional(Panels{1});
  }
  if (layout == Layout::joined_groups) {
    const bool are_joined = view && view->strides[0] == type.shape.back() &&
                            (type.shape.back() == 1 || view->strides.back() == 1);
    return are_joined ? std::nullopt : std::optional(Panels{});
  }
  const bool fits = view && (layout <= Layout::strided || view->is_dense(type.shape) ||
                             (layout == Layout::matrices && view->is_dense_transposed(type.shape)));
  if (block > 1 && !fits) fail(ErrorCode::unsupported, "its blocks cannot be laid out anew");
  return fits ? std::nullopt : std::optional(Panels{});
}

Choice Binder::rank_contiguize(const Graph& graph, Value operand, Panels panels) const {
  return rank(Problem(contiguize_body(graph, operand, panels), destination_.target), destination_,
              options_);
}

void Binder::annotate(Node& node, const Choice& choice, const Size& nanoseconds) const {
  Planning& planning = node.plan();
  planning.passed_over.reset();
  planning.kernel = choice.contract->name;
  planning.device = destination_.name;
  planning.nanoseconds = nanoseconds;
  planning.rejected = choice.rejected;
}

Value Binder::contiguize(GraphBuilder& builder, Value operand, Panels panels) {
  if (const auto found = made_.find({operand, panels}); found != made_.end()) return found->second;
  Node node{Op::contiguize, {operand}, {}, {}, builder.name()};
  if (panels.width != 0) node.attributes = op::Contiguize{panels.width};
  if (panels.together != 1) node.as<op::Contiguize>().together = panels.together;
  node.plan().device = destination_.name;
  // A constant is laid out while compiling, and needs no kernel.
  if (!is_constant(builder.graph(), operand)) {
    const Choice choice = rank_contiguize(builder.graph(), operand, panels);
    annotate(node, choice, choice.nanoseconds);
  }
  return made_[{operand, panels}] = builder.graph().add(std::move(node));
}

Size Binder::price_layouts(const Graph& graph, const Node& node, const Contract& contract) const {
  Size nanoseconds;
  for (int i = 0; i < laid_out_operands(node, contract); ++i) {
    const std::optional<Panels> panels = relayout(graph, node, i, contract.layout(i));
    if (!panels || is_constant(graph, node.inputs[i]) || made_.contains({node.inputs[i], *panels}))
      continue;
    nanoseconds += rank_contiguize(graph, node.inputs[i], *panels).nanoseconds;
  }
  return nanoseconds;
}

Choice Binder::rank_kernels(const Graph& graph, const Node& node, const Problem& problem) const {
  const auto rank_by = [&](const Binder& binder) {
    return try_rank(problem, binder.destination_, options_, [&](const Contract& contract) {
      return binder.price_layouts(graph, node, contract);
    });
  };
  if (!options_.deterministic || destination_.target.backend != Backend::cpu ||
      !kernels::find_contraction(node.body())) {
    return rank_by(*this);
  }
  // These kernels sum in different orders, so the same bits need the same one at any thread count.
  const Destination nominal{destination_.name, cpu_target(destination_.target.architecture, 4),
                            destination_.barred};
  Binder steady(nominal, options_);
  steady.made_ = made_;
  Choice choice = rank_by(steady);
  if (!choice.contract) return choice;
  choice.for_layouts = price_layouts(graph, node, *choice.contract);
  choice.nanoseconds =
      price_kernel(*choice.contract, problem.facts, destination_) + choice.for_layouts;
  return choice;
}

/// Where a piece has no kernel, the choice has no contract, and that piece's rejections.
Choice Binder::price(const Detour& detour) const {
  const Binder fresh(destination_, options_);  // what `made_` holds belongs to another graph
  const Node* main = &detour.graph.nodes()[main_piece(detour)];
  Choice whole;
  for (const Node& piece : detour.graph.nodes()) {
    if (piece.op != Op::fused) continue;
    const Choice choice = fresh.find_route(detour.graph, piece, &detour).choice;
    if (!choice.contract) return {.rejected = choice.rejected};
    whole.nanoseconds += choice.nanoseconds;
    if (&piece == main) whole.contract = choice.contract;
  }
  return whole;
}

Binder::Route Binder::find_route(const Graph& graph, const Node& node, const Detour* within) const {
  Problem problem(node.body(), destination_.target);
  if (!destination_.tunings.empty()) problem.tuning_key = Tunings::key_of(graph, node);
  if (within && within->is_core(node)) {
    problem.users_only = within->users_only;
    problem.max_ulps = within->max_ulps;
    return {rank_kernels(graph, node, problem)};
  }
  Route best{rank_kernels(graph, node, problem)};
  std::vector<Rejection> rejected = std::move(best.choice.rejected);
  const auto reject = [&](const Route& route, const std::string& kernel,
                          const std::string& reason) {
    rejected.push_back(
        {kernel, route.detour ? fmt::format("{}, {}", route.detour->manner, reason) : reason});
  };
  for (Detour& detour :
       find_detours(graph, node, destination_.target.backend, options_,
                    within ? within->signature : Signature{}, best.choice.contract == nullptr)) {
    Route other{price(detour)};
    other.detour = std::move(detour);
    for (const auto& [kernel, reason] : other.choice.rejected) reject(other, kernel, reason);
    if (!other.choice.contract) continue;
    if (!best.choice.contract ||
        typical_value(other.choice.nanoseconds) < typical_value(best.choice.nanoseconds)) {
      std::swap(best, other);
    }
    if (other.choice.contract)
      reject(other, other.choice.contract->name, too_slow(other.choice.nanoseconds));
  }
  if (!best.choice.contract && !within) refuse(problem, destination_.target.backend, rejected);
  for (const Rejection& rejection : node.planning().passed_over.value_or(Rejections{})) {
    if (options_.bindings.named(rejection.kernel).backend == destination_.target.backend)
      rejected.push_back(rejection);
  }
  best.choice.rejected = std::move(rejected);
  return best;
}

Choice Binder::choose(const Graph& graph, const Node& node) const {
  return find_route(graph, node, nullptr).choice;
}

Values Binder::bind(GraphBuilder& builder, Node node) {
  const Route route = find_route(builder.graph(), node, nullptr);
  return follow(builder, std::move(node), route);
}

Values Binder::follow(GraphBuilder& builder, Node node, const Route& route) {
  const Choice& choice = route.choice;
  if (route.detour) return follow_detour(builder, node, *route.detour, choice);
  if (!choice.contract) fail(ErrorCode::internal, "a piece of a detour has lost its kernel");
  log(LogLevel::debug, "'{}' on {}: {}, {} ns", node.name, destination_.name, choice.contract->name,
      typical_value(choice.nanoseconds));
  for (const auto& [kernel, reason] : choice.rejected)
    log(LogLevel::debug, "  not {}: {}", kernel, reason);
  if (std::string tuned =
          destination_.tunings.schedule_for(builder.graph(), node, *choice.contract);
      !tuned.empty())
    node.plan().schedule = std::move(tuned);
  for (int i = 0; i < laid_out_operands(node, *choice.contract); ++i) {
    const Layout layout = choice.contract->layout(i);
    const std::optional<Panels> panels = relayout(builder.graph(), node, i, layout);
    if (!panels) continue;
    Value& operand = node.inputs[i];
    operand = layout == Layout::joined_groups
                  ? builder.move_axis(contiguize(builder, builder.move_axis(operand, 0, -2)), -2, 0)
                  : contiguize(builder, operand, *panels);
  }
  annotate(node, choice, choice.nanoseconds - choice.for_layouts);
  return add_node(builder.graph(), std::move(node));
}

Values Binder::follow_detour(GraphBuilder& builder, const Node& node, const Detour& detour,
                             const Choice& choice) {
  std::vector<Values> added;
  const int main = main_piece(detour);
  for (Node piece : detour.graph.nodes()) {
    for (Value& input : piece.inputs) input = added[input.node][input.result];
    if (const std::optional<Value> operand =
            detour.operand_for(builder.graph(), {static_cast<int32_t>(added.size())})) {
      added.push_back({*operand});
    } else if (piece.op == Op::fused) {
      Route route = find_route(builder.graph(), piece, &detour);
      if (std::ssize(added) == main) {
        std::ranges::copy(choice.rejected, std::back_inserter(route.choice.rejected));
        piece.planned = node.planned;
      }
      added.push_back(follow(builder, std::move(piece), route));
    } else {
      added.push_back(add_node(builder.graph(), std::move(piece)));
    }
  }
  Values results;
  for (const auto& [name, value] : detour.graph.outputs())
    results.push_back(added[value.node][value.result]);
  return results;
}

Graph contiguize_body(const Graph& graph, Value operand, Panels panels) {
  const auto [panel, together] = panels;
  Values views;
  for (; is_view(graph.node(operand).op); operand = graph.node(operand).inputs[0])
    views.push_back(operand);
  Graph body;
  GraphBuilder builder(body);
  Value value = builder.input("", graph.type(operand));
  for (const Value view : std::views::reverse(views)) {
    Node node = graph.node(view);
    node.inputs = {value};
    value = body.add(std::move(node));
  }
  if (panel != 0) {
    Shape shape = builder.shape(value);
    const Size count = ceil_divide(shape.back(), panel);
    Shape after(shape.size(), 0);
    if (!shape.back().divisible_by(panel)) after.back() = count * panel - shape.back();
    value = builder.pad(value, Shape(shape.size(), 0), after,
                        identity_of(Op::add, builder.dtype(value)));
    shape.back() = count;
    shape.emplace_back(panel);
    value = builder.move_axis(builder.reshape(value, shape), -2, 0);
    if (together > 1) {
      shape = builder.shape(value);
      shape.end()[-2] = floor_divide(shape.end()[-2], together);
      shape.insert(shape.end() - 1, together);
      value = builder.move_axis(builder.reshape(value, shape), -2, -1);
    }
  }
  body.add_output("", builder.add(Op::contiguize, {value}));
  return body;
}

Panels panels_of(const Graph& graph, Value value) {
  const Node& node = graph.node(value);
  if (node.op != Op::contiguize) return {};
  const auto& [panel, together] = node.as<op::Contiguize>();
  return {panel.value_or(0), together.value_or(1)};
}

}  // namespace turnout

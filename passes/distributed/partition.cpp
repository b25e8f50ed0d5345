#include "passes/distributed/partition.h"

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/distributed/divisions.h"
#include "passes/passes.h"

namespace turnout {
namespace {

using op::Becomes;

Spread settled(const Spread& spread) { return spread.is_partial() ? Spread{} : spread; }

/// The same after the value has gained or lost a first axis.
Spread shifted(Spread spread, int64_t by) {
  if (spread.is_split()) spread.axis += by;
  return spread;
}

/// At the nominal rates of a few cores, since measured ones differ between the ranks.
double work_seconds(const Graph& graph, const Node& node) {
  if (is_view(node.op)) return 0;
  const auto typical = [](const Size& size) { return static_cast<double>(typical_value(size)); };
  double bytes = typical(node.type().bytes());
  if (node.op != Op::gather) bytes += typical(graph.type(node.inputs[0]).bytes());
  double depth = 0;
  if (is_contraction(node.op) || is_attention(node.op)) {
    const Shape& right = graph.type(node.inputs[1]).shape;
    bytes += typical(graph.type(node.inputs[1]).bytes());
    depth = node.op == Op::matmul ? typical(right.end()[-2])
            : node.op == Op::conv
                ? typical(element_count(std::span(right).subspan(1, right.size() - 2)))
                : 2 * typical(right[1]);
  }
  return (bytes / 2e10) + (2 * depth * typical(element_count(node.type().shape)) / 1e11);
}

/// By node, the split of an input that elementwise work joins it to, as an optimizer joins a
/// gradient to its sharded state.
Spreads find_leanings(const Graph& graph, const Spreads& inputs) {
  const std::span<const Node> nodes = graph.nodes();
  Spreads leanings(nodes.size());
  auto input = inputs.begin();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].op == Op::input) leanings[i] = *input++;
    for (const Value x : nodes[i].inputs) {
      if (is_scalar(nodes[i].op) && leanings[i].is_whole()) leanings[i] = leanings[x.node];
    }
  }
  for (std::size_t i = nodes.size(); i-- > 0;) {
    for (const Value x : nodes[i].inputs) {
      if (is_scalar(nodes[i].op) && leanings[x.node].is_whole()) leanings[x.node] = leanings[i];
    }
  }
  return leanings;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Spreads& inputs, const Ranks& job)
      : source_(eliminate_dead_code(drop_rules(graph))), job_(job), uses_(source_.use_counts()) {
    const Spreads leanings = find_leanings(source_, inputs);
    auto input = inputs.begin();
    for (const Node& node : source_.nodes()) {
      stop_if_cancelled();
      const Division& division =
          divisions_.emplace_back(node.op == Op::input ? Division{{}, {*input++}}
                                                       : choose(node, leanings[divisions_.size()]));
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        wanted_[node.inputs[i]].insert(division.operands[i]);
    }
  }

  /// Where the outputs are best left.
  Spreads outputs() const {
    Spreads spreads;
    for (const Output& output : source_.outputs())
      spreads.push_back(settled(spread_of(output.value)));
    return spreads;
  }

  /// The same, but a constant fill lies as an input of its shape does, as `zeros_like` should.
  Spreads outputs_like_inputs() const {
    Spreads spreads = outputs();
    for (std::size_t i = 0; i < spreads.size(); ++i) {
      const Node& node = source_.node(source_.outputs()[i].value);
      for (const Value input : source_.inputs()) {
        if (node.op == Op::broadcast && spreads[i].is_whole() &&
            source_.type(input).shape == node.type().shape)
          spreads[i] = spread_of(input);
      }
    }
    return spreads;
  }

  Graph build(const Spreads& outputs) && {
    for (std::size_t i = 0; i < outputs.size(); ++i)
      wanted_[source_.outputs()[i].value].insert(outputs[i]);
    for (const Requirement& requirement : source_.requirements()) result_.require(requirement);
    for (int32_t position = 0; position < std::ssize(source_.nodes()); ++position) add(position);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, value] = source_.outputs()[i];
      result_.add_output(name, fetch(value, outputs[i]));
    }
    return std::move(result_);
  }

 private:
  const Spread& spread_of(Value value) const {
    return divisions_[value.node].results[value.result];
  }

  Division choose(const Node& node, const Spread& leaning) const {
    if (node.op == Op::shard) {
      const auto& own = node.as<op::Shard>();
      const Spread split = Spread::along(own.axis, own.chunk);
      const bool takes_part = own.becomes == Becomes::split || own.becomes == Becomes::part;
      const bool gives_part = own.becomes == Becomes::split || own.becomes == Becomes::assembled;
      return {{takes_part ? split : Spread{}}, {gives_part ? split : Spread{}}};
    }
    if (is_control(node)) return divide_control(node);
    Division best{Spreads(node.inputs.size()), Spreads(node.types.size())};
    const auto lies_so = [&](const auto& holds) {
      return std::ranges::all_of(node.inputs, [&](Value x) { return holds(x, spread_of(x)); });
    };
    if (lies_so([](Value, const Spread& spread) { return spread.is_whole(); })) return best;
    // Terms that something else reads would be summed twice.
    if (const std::optional<Division> terms = divide_terms(node);
        terms && lies_so([&](Value x, const Spread& spread) {
          return spread == terms->results[0] && uses_[x.node] == 1;
        }))
      return *terms;

    double least = INFINITY;
    const Division undivided = best;
    const auto offer = [&](const std::optional<Division>& division, bool is_new_axis = false) {
      if (!division) return;
      double seconds = seconds_of(node, *division);
      // Nobody has asked for a split along a new axis, so it will have to be undone.
      if (is_new_axis && division->results[0].is_split())
        seconds += conversion_seconds(node.type(), division->results[0], {}, job_);
      if (seconds >= least) return;
      least = seconds;
      best = *division;
    };
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (spread_of(node.inputs[i]).is_split())
        offer(divide_along(source_, node, i, spread_of(node.inputs[i])));
    }
    if (is_scalar(node.op) && leaning.is_split()) offer(divide_along(source_, node, 0, leaning));
    offer(undivided);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Spread& spread = spread_of(node.inputs[i]);
      const Shape& shape = source_.type(node.inputs[i]).shape;
      for (int64_t axis = 0; spread.is_split() && axis < std::ssize(shape); ++axis) {
        if (axis != spread.axis && shape[axis].is_constant() && shape[axis].value() >= job_.ranks)
          offer(divide_along(source_, node, i,
                             Spread::along(axis, even_chunk(shape[axis].value(), job_.ranks))),
                true);
      }
    }
    return best;
  }

  double seconds_of(const Node& node, const Division& division) const {
    const Spread& result = division.results[0];
    double seconds =
        work_seconds(source_, node) / static_cast<double>(result.is_whole() ? 1 : job_.ranks);
    if (result.is_partial()) seconds += conversion_seconds(node.type(), result, {}, job_);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value x = node.inputs[i];
      const auto known = wanted_.find(x);
      const bool is_there =
          known != wanted_.end() &&
          (known->second.contains(division.operands[i]) || known->second.contains({}));
      seconds += conversion_seconds(source_.type(x), is_there ? Spread{} : spread_of(x),
                                    division.operands[i], job_);
    }
    return seconds;
  }

  static std::size_t carried_by(const Node& node) {
    if (node.op == Op::if_else) return 0;
    return node.op == Op::for_loop ? node.as<op::For>().carried : node.types.size();
  }

  /// How the inputs of a subgraph lie, if the operands of its `node` lie as `operands` says.
  static Spreads inner_inputs(const Node& node, Spreads operands) {
    if (node.op == Op::if_else) operands.erase(operands.begin());
    if (node.op != Op::for_loop) return operands;
    for (Spread& row : std::span(operands).subspan(carried_by(node), node.as<op::For>().sliced))
      row = shifted(row, -1);
    return operands;
  }

  /// Operands stay where they are. A state that starts whole takes the split that one pass gives
  /// it.
  Division divide_control(const Node& node) const {
    Division division;
    Spreads& operands = division.operands;
    for (const Value x : node.inputs) operands.push_back(settled(spread_of(x)));
    const std::size_t carried = carried_by(node);
    for (Spread& sequence : std::span(operands).subspan(
             carried, node.op == Op::for_loop ? node.as<op::For>().sliced : 0)) {
      if (sequence.axis == 0) sequence = {};
    }
    const Graph& body = node.op == Op::if_else ? *node.as<op::If>().then : node.body();
    division.results = Partitioner(body, inner_inputs(node, operands), job_).outputs();
    for (std::size_t i = 0; i < division.results.size(); ++i) {
      Spread& result = division.results[i];
      if (i < carried && operands[i].is_whole()) operands[i] = result;
      result = i < carried ? operands[i] : shifted(result, node.op == Op::for_loop ? 1 : 0);
    }
    return division;
  }

  Values add_control(Node node, const Division& division, Values operands) {
    const Spreads inputs = inner_inputs(node, division.operands);
    Spreads outputs = division.results;
    for (Spread& row : std::span(outputs).subspan(carried_by(node)))
      row = shifted(row, node.op == Op::for_loop ? -1 : 0);
    const Subgraph* condition =
        node.op == Op::while_loop ? &node.as<op::While>().condition : nullptr;
    node.attributes.change_subgraphs([&](Subgraph& graph) {
      graph = std::make_shared<const Graph>(
          Partitioner(*graph, inputs, job_).build(&graph == condition ? Spreads(1) : outputs));
    });
    node.inputs = std::move(operands);
    return add_node(result_, std::move(node));
  }

  void add(int32_t position) {
    const Node& node = source_.nodes()[position];
    const Division& division = divisions_[position];
    Values results;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      results.push_back(fetch(node.inputs[i], division.operands[i]));
    b_.set_name(node.name);
    if (is_control(node)) {
      results = add_control(node, division, std::move(results));
    } else if (node.op != Op::shard) {
      results = add_share(b_, source_, node, division, std::move(results), job_);
    }
    for (int32_t i = 0; i < std::ssize(results); ++i)
      locals_[{{position, i}, division.results[i]}] = results[i];
    // Terms are summed at once, so that the transfer overlaps what follows. A whole value comes
    // first among the spreads, and then serves the others.
    const std::set<Spread>& wanted = wanted_[{position}];
    if (division.results[0].is_partial() && !wanted.empty()) fetch({position}, *wanted.begin());
  }

  /// What this rank has of `value`, once it lies as `spread` says.
  Value fetch(Value value, const Spread& spread) {
    if (const auto found = locals_.find({value, spread}); found != locals_.end())
      return found->second;
    const Spread from = locals_.contains({value, {}}) ? Spread{} : spread_of(value);
    b_.set_name(source_.node(value).name);
    return locals_[{value, spread}] =
               convert(b_, locals_.at({value, from}), source_.type(value), from, spread, job_);
  }

  Graph source_;
  Ranks job_;
  std::vector<int> uses_;
  std::vector<Division> divisions_;  // by node
  std::map<Value, std::set<Spread>> wanted_;

  Graph result_;
  GraphBuilder b_{result_};
  std::map<std::pair<Value, Spread>, Value> locals_;
};

const Ranks& job_of(const Graph& graph) {
  const Node& node = *std::ranges::find_if(graph.nodes(), shards);
  if (node.op == Op::shard) return node.as<op::Shard>().job;
  const auto subgraphs = node.subgraphs();
  return job_of(std::ranges::find_if(subgraphs, [](const auto& inner) {
                  return std::ranges::any_of(inner.second.nodes(), shards);
                })->second);
}

}  // namespace

Partitioned partition(const Graph& graph, const Spreads& inputs, const Ranks& job) {
  Partitioner partitioner(graph, inputs, job);
  const Spreads outputs = partitioner.outputs_like_inputs();
  return {std::move(partitioner).build(outputs), outputs};
}

Graph partition(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), shards)) return graph;
  return Partitioner(graph, Spreads(graph.inputs().size()), job_of(graph))
      .build(Spreads(graph.outputs().size()));
}

}  // namespace turnout

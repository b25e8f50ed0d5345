// Walks a graph in either direction, applying the rules of derivatives.h.
#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/attention.h"
#include "passes/decompose.h"
#include "passes/fourier.h"
#include "passes/passes.h"
#include "passes/transforms/control.h"
#include "passes/transforms/derivatives.h"
#include "passes/transforms/factor_derivatives.h"
#include "passes/transforms/own_derivatives.h"
#include "passes/transforms/pool_derivatives.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

enum class Direction : std::uint8_t { forward, reverse };

/// Composites are recognised first, since their own rules are stabler than those of their parts.
/// Attention has a rule only for its first derivative in reverse.
Graph prepare(const Graph& function, Direction direction) {
  const auto spell = [&](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    const bool has_rule = direction == Direction::reverse && node.op == Op::attention &&
                          !node.as<op::Attention>().logsumexp;
    if (is_attention(node.op) && !has_rule) return Values{spell_attention(b, node)};
    if (direction == Direction::reverse && has_pool_rule(node)) return std::nullopt;
    const std::optional<Value> spelled = node.op == Op::pool ? spell_out(b, node) : std::nullopt;
    return spelled ? std::optional(Values{*spelled}) : std::nullopt;
  };
  const Graph recognised =
      recognise_composites(eliminate_common_subexpressions(fold_constants(unplan(function))));
  return eliminate_dead_code(rewrite(spell_transforms(widen_sums(recognised)), spell));
}

bool picks_elements(const Node& node) { return node.op == Op::gather || node.op == Op::slice; }

class Differentiator {
 public:
  Differentiator(const Graph& function, const std::vector<int>& wrt, Direction direction)
      : graph_(prepare(function, direction)),
        b_(graph_),
        primal_nodes_(static_cast<int32_t>(graph_.nodes().size())),
        uses_(direction == Direction::reverse ? graph_.use_counts()
                                              : std::vector<int>(primal_nodes_)) {
    for (const int position : wrt) {
      if (position < 0 || position >= std::ssize(graph_.inputs()) ||
          std::ranges::count(wrt, position) > 1) {
        fail(ErrorCode::invalid_argument,
             "cannot differentiate by input {}: it is missing or repeated", position);
      }
      const Value input = variables_.emplace_back(graph_.inputs()[position]);
      if (!is_inexact(b_.dtype(input))) {
        fail(ErrorCode::invalid_argument, "cannot differentiate by {}, which is {}",
             describe(graph_.node(input)), b_.dtype(input));
      }
    }
    std::ranges::copy_if(graph_.outputs(), std::back_inserter(results_),
                         [&](const Output& output) { return is_inexact(b_.dtype(output.value)); });
  }

  Graph forward() {
    for (const Value input : variables_)
      accumulate(input, new_input("tangent", graph_.node(input).name, input));
    const std::vector<bool> needed = find_needed();
    for (int32_t position = 0; position < primal_nodes_; ++position) {
      if (!needed[position]) continue;
      if (is_whole(position)) {
        push_through(position);
        continue;
      }
      if (graph_.nodes()[position].op == Op::concat) {
        join_tangents(position);
        continue;
      }
      for_each_float_operand(position, [&](const Node& node, std::size_t i) {
        const auto tangent = changes_.find(node.inputs[i]);
        if (tangent != changes_.end())
          accumulate({position}, push_forward(b_, node, {position}, i, tangent->second));
      });
    }
    for (const auto& [name, value] : results_) add_output("tangent", name, value);
    return finish();
  }

  /// The last `summed` of the variables are those of `vjp_into_sums`.
  Graph backward(bool from_one, std::size_t summed = 0) {
    if (from_one) {
      const std::vector<Port> outputs = graph_.output_ports();
      if (outputs.empty() || !is_float(outputs[0].type.dtype) ||
          element_count(outputs[0].type.shape) != 1) {
        fail(ErrorCode::invalid_argument,
             "a gradient needs a first output that is one float, found {}",
             outputs.empty() ? "none" : to_string(outputs[0].type));
      }
      accumulate(results_[0].value, b_.full(outputs[0].type, 1));
    } else {
      for (const auto& [name, value] : results_)
        accumulate(value, conjugate(b_, new_input("cotangent", name, value)));
    }
    for (const Value input : std::span(variables_).last(summed)) {
      const std::string name = unused_name("sum", graph_.node(input).name, graph_.input_ports());
      const DType dtype = is_half(b_.dtype(input)) ? DType::f32 : b_.dtype(input);
      const Value sum = b_.input(name, {dtype, b_.shape(input)});
      const auto earlier = changes_.extract(input);  // it may be an output
      changes_[input] = sum;
      summed_.insert(input);
      if (earlier) accumulate(input, earlier.mapped());
    }
    const std::vector<bool> active = find_active();
    const std::vector<bool> needed = find_needed();
    for (int32_t position = primal_nodes_; position-- > 0;) {
      finish_sums(position);
      if (is_whole(position)) {
        pull_through(position, active, needed[position]);
        continue;
      }
      // Of any result, so that a factorization without a rule is refused and not passed over.
      const auto cotangent = changes_.lower_bound({position});
      if (cotangent == changes_.end() || cotangent->first.node != position) continue;
      Size start;  // of each part of a concat, which may have thousands
      for_each_float_operand(position, [&](const Node& node, std::size_t i) {
        const Value operand = node.inputs[i];
        if (node.op == Op::concat) {
          const int64_t axis = node.axis();
          const Size length = b_.shape(operand)[axis];
          if (active[operand.node])
            accumulate(operand, b_.slice(cotangent->second, axis, start, length));
          start += length;
        } else if (summed_.contains(operand) && picks_elements(node)) {
          changes_[operand] = add_where_picked(b_, node, changes_.at(operand), cotangent->second);
        } else if (active[operand.node]) {
          accumulate(operand, pull_back(b_, node, {position}, i, cotangent->second));
        }
      });
    }
    // The rules transpose without conjugating, so they work on the conjugates of the gradients.
    for (const Value input : variables_) {
      if (changes_.contains(input) && !summed_.contains(input))
        changes_[input] = conjugate(b_, changes_[input]);
    }
    for (const Value input : variables_) add_output("gradient", graph_.node(input).name, input);
    return finish();
  }

 private:
  /// Whether one rule takes all its operands and results at once.
  bool is_whole(int32_t position) const {
    const Op op = graph_.nodes()[position].op;
    return info(op).op_class == OpClass::control || is_factorization(op);
  }

  /// A further derivative goes through what the user's rule computed, not through the rule again.
  Graph finish() const {
    return eliminate_dead_code(rewrite(graph_, [&](GraphBuilder&, const Node& node, int position) {
      return applied_.contains(position)
                 ? std::optional(joined({std::span(node.inputs).first(node.types.size())}))
                 : std::nullopt;
    }));
  }

  /// Which nodes reach an output through floats. The others need not have a derivative.
  std::vector<bool> find_needed() {
    std::vector<bool> needed(primal_nodes_);
    for (const Output& output : results_) needed[output.value.node] = true;
    for (int32_t position = primal_nodes_; position-- > 0;) {
      if (!needed[position]) continue;
      for_each_float_operand(position, [&](const Node& node, std::size_t i) {
        if (node.op != Op::derivative || is_differentiated(node, i))
          needed[node.inputs[i].node] = true;
      });
    }
    return needed;
  }

  Changes changes_of(const Values& values) const {
    Changes known;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (changes_.contains(values[i])) known.emplace(i, changes_.at(values[i]));
    }
    return known;
  }

  void join_tangents(int32_t position) {
    Node node = graph_.nodes()[position];
    if (changes_of(node.inputs).empty()) return;
    b_.set_name(node.name);
    for (Value& part : node.inputs)
      part = changes_.contains(part) ? changes_.at(part) : b_.full(graph_.type(part), 0);
    accumulate({position}, graph_.add(std::move(node)));
  }

  void push_through(int32_t position) {
    const Node node = graph_.nodes()[position];
    const Changes tangents = changes_of(node.inputs);
    if (tangents.empty() || std::ranges::none_of(node.types, is_inexact, &TensorType::dtype))
      return;
    b_.set_name(node.name);
    Changes found;
    if (is_factorization(node.op)) {
      for (const Value tangent :
           push_through_factors(b_, node, results_of(graph_, position), tangents.at(0)))
        found.emplace(found.size(), tangent);
    } else if (node.op == Op::derivative) {
      found = push_through_rule(b_, node, tangents);
      if (!found.empty() && node.as<op::Derivative>().gives != op::Gives::results)
        applied_.insert(position);
    } else {
      found = push_through_control(b_, node, tangents);
    }
    for (const auto& [result, tangent] : found)
      accumulate({position, static_cast<int32_t>(result)}, tangent);
  }

  void pull_through(int32_t position, const std::vector<bool>& active, bool is_needed) {
    const Node node = graph_.nodes()[position];
    // The subgraphs go through `vjp`, which takes and gives cotangents, not their conjugates.
    Changes cotangents = changes_of(results_of(graph_, position));
    for (auto& entry : cotangents) entry.second = conjugate(b_, entry.second);
    std::vector<int> wanted;
    for_each_float_operand(position, [&](const Node&, std::size_t i) {
      if (active[node.inputs[i].node]) wanted.push_back(static_cast<int>(i));
    });
    // Also without a cotangent, as in the first pass through a checkpoint.
    if (node.op == Op::derivative && is_needed &&
        std::ranges::any_of(wanted, std::bind_front(is_differentiated, std::cref(node))))
      applied_.insert(position);
    if (cotangents.empty() || wanted.empty()) return;
    if (node.op == Op::while_loop) {
      fail(ErrorCode::unsupported,
           "a loop with no fixed count has no gradient; give it max_steps, or use scan or forward "
           "mode");
    }
    if (is_factorization(node.op)) {
      const Value cotangent =
          pull_through_factors(b_, node, results_of(graph_, position), cotangents);
      return accumulate(node.inputs[0], conjugate(b_, cotangent));
    }
    if (node.op == Op::derivative) {
      const Changes found = pull_through_rule(b_, node, cotangents, wanted, recomputed_);
      const bool recomputes = node.as<op::Derivative>().gives == op::Gives::results;
      if (recomputes) recomputed_.clear();
      for (const auto& [i, cotangent] : found) {
        accumulate(node.inputs[i], conjugate(b_, cotangent));
        if (recomputes) recomputed_.push_back(changes_.at(node.inputs[i]));
      }
      return;
    }
    // A loop within a loop goes on with the sums of the outer one.
    Changes sums;
    for (const int i : wanted) {
      if (node.op == Op::for_loop && summed_.contains(node.inputs[i]) &&
          changes_.contains(node.inputs[i]) &&
          i >= std::ssize(node.inputs) - std::ssize(ForLoop::of(node).fixed))
        sums[i] = changes_.extract(node.inputs[i]).mapped();
    }
    const Changes found =
        node.op == Op::if_else
            ? pull_through_branches(b_, node, cotangents, wanted)
            : pull_through_loop(b_, node, results_of(graph_, position), cotangents, wanted, sums);
    for (const auto& [i, sum] : sums) {
      const Value operand = node.inputs[i];
      accumulate(operand, summed_.contains(operand) ? sum : b_.narrow(sum, b_.dtype(operand)));
    }
    for (const auto& [i, cotangent] : found) accumulate(node.inputs[i], conjugate(b_, cotangent));
  }

  /// Which nodes depend on a variable through floats.
  std::vector<bool> find_active() {
    std::vector<bool> active(primal_nodes_);
    for (const Value input : variables_) active[input.node] = true;
    for (int32_t position = 0; position < primal_nodes_; ++position) {
      for_each_float_operand(position, [&](const Node& node, std::size_t i) {
        if (active[node.inputs[i].node]) active[position] = true;
      });
    }
    return active;
  }

  void for_each_float_operand(int32_t position,
                              const std::function<void(const Node&, std::size_t)>& visit) {
    const Node node = graph_.nodes()[position];  // a copy, since the graph grows
    if (std::ranges::none_of(node.types, is_inexact, &TensorType::dtype)) return;
    b_.set_name(node.name);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_inexact(b_.dtype(node.inputs[i])))
        with_context(describe(node), [&] { visit(node, i); });
    }
  }

  void accumulate(Value value, std::optional<Value> change) {
    if (!change) return;
    // Rounding a half type after each of many parts would lose the later ones.
    const Value part =
        uses_[value.node] > 2 || summed_.contains(value) ? b_.widen(*change) : *change;
    const Value whole = b_.broadcast_to(part, b_.shape(value));
    const auto [entry, is_first] = changes_.try_emplace(value, whole);
    if (!is_first) entry->second = b_.apply(Op::add, {entry->second, whole});
  }

  void finish_sums(int32_t position) {
    for (const Value result : results_of(graph_, position)) {
      if (const auto sum = changes_.find(result);
          sum != changes_.end() && !summed_.contains(result))
        sum->second = b_.narrow(sum->second, b_.dtype(result));
    }
  }

  /// Transforming twice would give the same name twice.
  static std::string unused_name(std::string_view role, const std::string& name,
                                 const std::vector<Port>& ports) {
    std::string made = fmt::format("{}({})", role, name);
    while (std::ranges::count(ports, made, &Port::name) != 0) made += '\'';
    return made;
  }

  Value new_input(std::string_view role, const std::string& name, Value like) {
    return b_.input(unused_name(role, name, graph_.input_ports()), graph_.type(like));
  }

  void add_output(std::string_view role, const std::string& name, Value of) {
    std::string label = unused_name(role, name, graph_.output_ports());
    graph_.add_output(std::move(label),
                      changes_.contains(of) ? changes_.at(of) : b_.full(graph_.type(of), 0));
  }

  Graph graph_;
  GraphBuilder b_;
  int32_t primal_nodes_;
  std::vector<int> uses_;  // by node: how many parts its cotangent may have
  Values variables_;
  std::set<Value> summed_;          // the variables whose cotangents join a sum that is an input
  std::vector<Output> results_;     // the float outputs
  std::map<Value, Value> changes_;  // a tangent or cotangent; none means zero
  std::set<int32_t> applied_;       // the nodes whose own rules have been used
  Values recomputed_;               // the cotangents that the last checkpoint gave
};

}  // namespace

Graph jvp(const Graph& function, const std::vector<int>& wrt) {
  return Differentiator(function, wrt, Direction::forward).forward();
}

Graph vjp(const Graph& function, const std::vector<int>& wrt) {
  return Differentiator(record_carries(function), wrt, Direction::reverse).backward(false);
}

Graph vjp_into_sums(const Graph& function, std::vector<int> wrt, const std::vector<int>& summed) {
  wrt.insert(wrt.end(), summed.begin(), summed.end());
  return Differentiator(record_carries(function), wrt, Direction::reverse)
      .backward(false, summed.size());
}

Graph grad(const Graph& function, const std::vector<int>& wrt) {
  return Differentiator(record_carries(function), wrt, Direction::reverse).backward(true);
}

}  // namespace turnout

// Asks the first output of a group for one element, and follows the question back to the inputs.
// A view changes the index on the way; a pad or concat adds conditions to it.
#include <algorithm>

#include "base/complaint.h"
#include "base/required.h"
#include "ir/builder.h"
#include "ir/views.h"
#include "kernels/formula.h"
#include "kernels/index_range.h"
#include "kernels/representation.h"
#include "passes/fusion_groups.h"

namespace turnout::kernels {
namespace {

/// Whether it picks bytes from a table of 256 by u8, which cannot fail and costs little.
bool is_lookup(const Graph& graph, const Node& node) {
  if (node.op != Op::gather || node.inputs.size() != 2) return false;
  const auto& [dtype, shape] = graph.type(node.inputs[0]);
  const Node& index = graph.node(node.inputs[1]);
  return is_integer(dtype) && byte_width(dtype) == 1 && shape == Shape{256} &&
         index.op == Op::cast && byte_width(index.type().dtype) > 1 &&
         graph.type(index.inputs[0]).dtype == DType::u8;
}

using Kind = Term::Kind;

class Lowering {
 public:
  explicit Lowering(const Graph& body) : body_(body) {}

  Formula run() {
    const Value root = body_.outputs().front().value;
    Shape index;
    for (const Size& extent : body_.type(root).shape) index.push_back(add_axis(extent, false));
    // Only the root and the reductions beside it lead to no other output.
    for (const Output& output : body_.outputs()) {
      if (!asked_.contains(output.value.node)) element(output.value, index, {});
    }
    // Fusion admits a further output only if each point computes a different element of it.
    int buffer = static_cast<int>(body_.inputs().size());
    for (const auto& [name, value] : body_.outputs()) {
      const auto& [at, term] = asked_.at(value.node);
      const TensorType& type = body_.type(value);
      formula_.stores.push_back({buffer++, term, dot(at, dense_strides(type.shape)), type.dtype});
    }
    formula_.operations = scalar_operations(body_);
    return in_register_types(std::move(formula_));
  }

  /// This is the body of `loop`, whose operands are the inputs of `group`.
  Formula run_loop(const Graph& group, const Node& loop) {
    const Shape& shape = group.type(group.outputs()[0].value).shape;
    Shape index;
    for (const Size& extent : shape) index.push_back(add_axis(extent, false));
    const Size pass = add_axis(max(required(loop.as<op::While>().count), 0), true);
    add_guard(has_passes_, required(loop.as<op::While>().count) - 1);
    const auto index_of = [&](std::size_t i) {
      return loop.types[i].rank() == 0 ? Shape{} : index;
    };
    for (std::size_t i = 0; i < loop.types.size(); ++i) {
      const int first = compute(body_.inputs()[i], index_of(i), {});
      carried_[body_.inputs()[i]] = add(
          {.kind = Kind::carried, .dtype = loop.types[i].dtype, .operands = {first}, .size = pass});
    }
    for (std::size_t i = 0; i < loop.types.size(); ++i) {
      int next = element(body_.outputs()[i].value, index_of(i), {});
      if (is_half(loop.types[i].dtype))
        next = add(
            {Kind::scalar,
             loop.types[i].dtype,
             Op::cast,
             {add({Kind::scalar, DType::f32, Op::cast, {next}})}});  // as a store would round it
      formula_.next_values.emplace_back(carried_.at(body_.inputs()[i]), next);
    }
    int buffer = static_cast<int>(group.inputs().size());
    for (const auto& [name, value] : group.outputs())
      formula_.stores.push_back({buffer++, carried_.at(body_.inputs()[value.result]),
                                 dot(index, dense_strides(shape)), group.type(value).dtype});
    formula_.sequential = true;
    formula_.operations = scalar_operations(group);
    return std::move(formula_);
  }

  Element run_element(Value value, const Shape& index) {
    const int term = element(value, index, {});
    return {std::move(formula_), term};
  }

  /// Writes the updates into an output that already holds the first operand.
  Formula run_scatter(const Node& node) {
    const int64_t first = node.axis();
    const int64_t rest = first + body_.type(node.inputs[2]).rank();
    const auto& [dtype, shape] = body_.type(node.inputs[1]);
    // Updates that may meet are made in order.
    formula_.sequential = !node.as<op::Indexing>().unique;
    Shape index;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      index.push_back(add_axis(shape[axis], formula_.sequential && axis >= first && axis < rest));
    }
    Shape valid;
    const Size address = dot(picked(node, 2, index, valid), dense_strides(node.type().shape));
    const int output = static_cast<int>(body_.inputs().size());
    int term = element(node.inputs[1], index, {});
    if (node.combine()) {
      const int old = add(
          {.kind = Kind::load, .dtype = dtype, .size = address, .guards = valid, .slot = output});
      term = add({Kind::scalar, dtype, required(node.combine()), {old, term}});
    }
    formula_.stores = {{output, term, address, dtype, valid}};
    formula_.operations = element_count(shape);
    return in_register_types(std::move(formula_));
  }

  /// Copies one operand of a concat to its place, which begins at `start` of the joined axis.
  Formula run_part(const Node& node, Value part, const Size& start) {
    const auto& [dtype, shape] = body_.type(part);
    Shape index;
    for (const Size& extent : shape) index.push_back(add_axis(extent, false));
    const int term = element(part, index, {});
    const auto abbreviated = [&](const std::string& name, const Size& sum) {
      if (sum.terms().size() <= 2) return sum;
      formula_.abbreviations[name] = sum;
      return Size(Symbol{name});
    };
    const int64_t axis = node.axis();
    Shape whole = node.type().shape;
    whole[axis] = abbreviated("length of the concat", whole[axis]);
    index[axis] += abbreviated("start of the part", start);
    formula_.stores = {
        {static_cast<int>(body_.inputs().size()), term, dot(index, dense_strides(whole)), dtype}};
    formula_.operations = element_count(shape);
    return in_register_types(std::move(formula_));
  }

 private:
  Size add_axis(const Size& extent, bool reduced) {
    Size variable = index_variable(fmt::format("axis{}", formula_.axes.size()), extent);
    if (extent != 1) formula_.axes.push_back({name_of(variable), extent, reduced});
    return variables_[name_of(variable)] = variable;
  }

  int add(Term term) {
    formula_.terms.push_back(std::move(term));
    return static_cast<int>(formula_.terms.size()) - 1;
  }

  int choose(const Shape& guards, int inside, int outside) {
    if (guards.empty()) return inside;
    const int condition = add({.kind = Kind::inside, .dtype = DType::boolean, .guards = guards});
    return add(
        {Kind::scalar, formula_.terms[inside].dtype, Op::select, {condition, inside, outside}});
  }

  static void add_guard(Shape& guards, const Size& guard) {
    if (guard.bounds().low < 0) guards.push_back(guard);
  }

  static Shape joined(Shape guards, const Shape& more) {
    guards.insert(guards.end(), more.begin(), more.end());
    return guards;
  }

  /// Under its guards, the index along an axis of size 1 can only be 0.
  Shape within(Value value, Shape index) const {
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (body_.type(value).shape[axis] == 1) index[axis] = 0;
    }
    return index;
  }

  int element(Value value, const Shape& index, const Shape& guards) {
    const std::string key = fmt::format("{}{}{}", value.node, to_string(index), to_string(guards));
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const int term = compute(value, index, guards);
    asked_[value.node] = {index, term};
    return known_[key] = term;
  }

  int compute(Value value, Shape index, const Shape& guards) {
    if (is_view(body_.node(value).op)) {
      for (; is_view(body_.node(value).op); value = body_.node(value).inputs[0]) {
        index = source_index(body_, body_.node(value), index);
      }
      return element(value, index, guards);
    }
    const Node& node = body_.node(value);
    const DType dtype = node.type().dtype;
    switch (node.op) {
      case Op::input: {
        if (carried_.contains(value)) return carried_.at(value);
        const auto slot = std::ranges::find(body_.inputs(), value) - body_.inputs().begin();
        const Size address = dot(index, dense_strides(node.type().shape));
        const bool exists = address.is_constant() && address.value() >= 0 &&
                            provably_at_most(address + 1, element_count(node.type().shape));
        return add({.kind = Kind::load,
                    .dtype = dtype,
                    .size = address,
                    .guards = exists ? Shape{} : guards,
                    .slot = static_cast<int>(slot),
                    .invariant = exists && !is_quantized(dtype)});
      }
      case Op::constant: return literal(node.as<op::Constant>().value);
      case Op::iota: return add({.kind = Kind::size, .dtype = dtype, .size = index[0]});
      case Op::sizes: return sizes(node, index);
      case Op::scatter:  // `run_scatter` does the rest
      case Op::contiguize: return element(node.inputs[0], index, guards);
      case Op::pad: return pad(node, index, guards);
      case Op::concat: return concat(node, index, guards);
      case Op::gather: return gather(node, index, guards);
      case Op::scan: return scan(node, index);
      case Op::reduce: return reduce(node, index);
      case Op::matmul:
      case Op::conv: formula_.product_index = index; return add({Kind::product, dtype});
      default: break;
    }
    formula_.quantizes |= ends_quantization(node);
    Term term{defers_rounding(node) ? Kind::narrowed : Kind::scalar, dtype, node.op};
    for (const Value input : node.inputs) term.operands.push_back(element(input, index, guards));
    return add(std::move(term));
  }

  int literal(const Array& value) {
    return add({.kind = Kind::literal, .dtype = value.dtype(), .literal = value});
  }

  int sizes(const Node& node, const Shape& index) {
    const Shape& values = node.as<op::Sizes>().values;
    const Size flat = dot(index, dense_strides(node.type().shape));
    const auto entry = [&](const Size& size) {
      return add({.kind = Kind::size, .dtype = node.type().dtype, .size = size});
    };
    int term = entry(values.empty() ? 0 : values[0]);
    for (int64_t i = 1; i < std::ssize(values); ++i)
      term = choose({flat - i}, entry(values[i]), term);
    return term;
  }

  int pad(const Node& node, Shape index, const Shape& guards) {
    const Shape& before = node.as<op::Pad>().before;
    const Shape& after = node.as<op::Pad>().after;
    const Shape& extents = body_.type(node.inputs[0]).shape;
    Shape own;
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] = index[axis] - before[axis];
      if (before[axis] != 0) add_guard(own, index[axis]);
      if (after[axis] != 0) add_guard(own, extents[axis] - 1 - index[axis]);
    }
    const int inside = element(node.inputs[0], within(node.inputs[0], index), joined(guards, own));
    return choose(own, inside, literal(node.as<op::Pad>().value));
  }

  int concat(const Node& node, Shape index, const Shape& guards) {
    if (const std::optional<Value> source = rearranged_by(body_, node))
      return element(*source, within(*source, rearranged_index(body_, node, index)), guards);
    const int64_t axis = node.axis();
    int term = -1;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Size& extent = body_.type(node.inputs[i]).shape[axis];
      Shape own;
      if (i > 0) add_guard(own, index[axis]);
      if (i + 1 < node.inputs.size()) add_guard(own, extent - 1 - index[axis]);
      const int part = element(node.inputs[i], within(node.inputs[i], index), joined(guards, own));
      term = i == 0 ? part : choose(own, part, term);
      index[axis] = index[axis] - extent;
    }
    return term;
  }

  int gather(const Node& node, const Shape& index, const Shape& guards) {
    const auto table = std::ranges::find(body_.inputs(), node.inputs[0]);
    if (is_lookup(body_, node) && table != body_.inputs().end() && !carried_.contains(*table)) {
      return add({.kind = Kind::load,
                  .dtype = node.type().dtype,
                  .operands = {element(node.inputs[1], index, guards)},
                  .slot = static_cast<int>(table - body_.inputs().begin())});
    }
    Shape valid = guards;
    const Shape source = picked(node, 1, index, valid);
    const int term = element(node.inputs[0], source, valid);
    // An index is checked when it is used, and a uniform operand would not use it.
    Shape unused(valid.begin() + std::ssize(guards), valid.end());
    std::erase_if(unused, [&](const Size& position) {
      return formula_.varies(formula_.terms[term], name_of(position));
    });
    return choose(unused, term, term);
  }

  /// Whether `term` is the variable of an axis of that extent, as on the other axes of a
  /// `take_along_axis`.
  bool counts_along(const Term& term, const Size& extent) const {
    const Symbol* variable = term.size.as_symbol();
    return term.kind == Kind::size && term.dtype == DType::i64 && variable &&
           std::ranges::any_of(formula_.axes, [&](const Axis& axis) {
             return axis.variable == variable->name && axis.extent == extent;
           });
  }

  /// The element of the first operand that those from `first_index` on pick at `index`. `valid`
  /// gains the conditions under which it exists.
  Shape picked(const Node& node, std::size_t first_index, const Shape& index, Shape& valid) {
    const Shape guards = valid;
    const Shape& extents = body_.type(node.inputs[0]).shape;
    const auto picks = index.begin() + node.axis();
    const auto rest = picks + body_.type(node.inputs[first_index]).rank();
    Shape source(index.begin(), picks);
    for (std::size_t i = first_index; i < node.inputs.size(); ++i) {
      const Size& extent = extents[source.size()];
      const int chosen = element(node.inputs[i], {picks, rest}, guards);
      if (node.op == Op::gather && counts_along(formula_.terms[chosen], extent)) {
        source.push_back(formula_.terms[chosen].size);
        continue;
      }
      const bool exists = node.op == Op::gather && is_in_range(formula_, chosen, extent);
      // An index out of range becomes -1, which the guard keeps from being used.
      Symbol symbol =
          *index_variable(fmt::format("position{}", formula_.checks.size()), 2).as_symbol();
      symbol.bounds = {exists ? 0 : -1, extent.bounds().high};
      formula_.positions[symbol.name] = add({.kind = Kind::position,
                                             .dtype = DType::i64,
                                             .operands = {chosen},
                                             .size = extent,
                                             .guards = joined(guards, has_passes_),
                                             .slot = static_cast<int>(formula_.checks.size()),
                                             .variable = symbol.name});
      const std::string& complaint = node.as<op::Indexing>().complaint;
      formula_.checks.push_back(!complaint.empty()
                                    ? IndexCheck{complaint + std::string(mark_in(node.name)), -1}
                                    : IndexCheck{describe(node), extent});
      source.emplace_back(symbol);
      if (!exists) valid.emplace_back(symbol);
    }
    source.insert(source.end(), rest, index.end());
    return source;
  }

  /// A scan is always the root of its group, so `index` is the axes' own variables.
  int scan(const Node& node, const Shape& index) {
    formula_.sequential = true;
    for (Axis& axis : formula_.axes) axis.reduced = axis.variable == name_of(index[node.axis()]);
    const DType dtype = node.type().dtype;
    std::vector<int> operands = {element(node.inputs[0], index, {})};
    if (node.inputs.size() == 2) {  // nothing precedes the first element, so its factor is not used
      const int factor = element(node.inputs[1], index, {});
      operands.push_back(
          choose({index[node.axis()] - 1}, factor, literal(identity_of(Op::add, dtype))));
    }
    return add({Kind::scan, dtype, required(node.combine()), operands});
  }

  /// All reductions of a group run over the same axes: those that the first one's index lacks, or
  /// new ones if it lacks none.
  int reduce(const Node& node, Shape index) {
    const Shape& extents = body_.type(node.inputs[0]).shape;
    const bool first = !std::exchange(has_reduced_, true);
    for (Axis& axis : formula_.axes) {
      axis.reduced |= first && std::ranges::none_of(index, [&](const Size& coordinate) {
                        return coordinate.depends_on(axis.variable);
                      });
    }
    const std::vector<Axis> shared = formula_.axes_of(true);
    auto next = shared.begin();
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (extents[axis] == node.type().shape[axis]) continue;
      index[axis] =
          shared.empty() ? add_axis(extents[axis], true) : variables_.at(next++->variable);
    }
    const int operand = element(node.inputs[0], index, {});
    return add({Kind::reduce, node.type().dtype, required(node.combine()), {operand}});
  }

  const Graph& body_;
  Formula formula_;
  std::map<std::string, Size> variables_;
  std::map<std::string, int> known_;
  std::map<Value, int> carried_;
  std::map<int, std::pair<Shape, int>> asked_;  // by node: the index it was asked for, and its term
  Shape has_passes_;  // an index that is hoisted out of a loop is checked only if the loop runs
  bool has_reduced_ = false;
};

}  // namespace

Formula lower_to_formula(const Graph& body) {
  const Node& root = body.node(body.outputs().front().value);
  if (root.op == Op::while_loop) return Lowering(root.body()).run_loop(body, root);
  return Lowering(body).run();
}

Element lower_element(const Graph& body, Value value, const Shape& index) {
  return Lowering(body).run_element(value, index);
}

std::vector<Formula> lower_to_formulas(const Graph& body) {
  std::vector<Formula> formulas;
  const Node& root = body.node(body.outputs().front().value);
  if (is_wide_concat(root)) {
    Size start;
    for (const Value part : root.inputs) {
      const Size& extent = body.type(part).shape[root.axis()];
      if (extent != 0) formulas.push_back(Lowering(body).run_part(root, part, start));
      start += extent;
    }
    return formulas;
  }
  formulas.push_back(lower_to_formula(body));
  if (root.op == Op::scatter) formulas.push_back(Lowering(body).run_scatter(root));
  return formulas;
}

}  // namespace turnout::kernels

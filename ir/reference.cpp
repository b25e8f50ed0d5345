#include "ir/reference.h"

#include <algorithm>
#include <cmath>

#include "base/complaint.h"
#include "base/error.h"
#include "base/required.h"
#include "ir/builder.h"
#include "ir/control.h"
#include "ir/matrices.h"
#include "ir/opaque.h"
#include "ir/reference_attention.h"
#include "ir/reference_scalar.h"

namespace turnout {
namespace {

using reference::Cell;

template <typename Visit>
void for_each_index(const Extents& extents, Visit visit) {
  if (std::ranges::find(extents, 0) != extents.end()) return;
  Extents index(extents.size());
  do {
    visit(std::as_const(index));
  } while (advance(index, extents));
}

struct Tensor {
  DType dtype;
  Extents extents;
  std::vector<Cell> cells;

  Tensor(DType dtype, const Extents& extents, Cell fill = {})
      : dtype(dtype), extents(extents), cells(element_count(extents), fill) {}

  explicit Tensor(const Array& array) : Tensor(array.dtype(), array.extents()) {
    for (int64_t i = 0; i < std::ssize(cells); ++i) cells[i] = reference::read(array, i);
  }

  Array to_array() const {
    Array array(dtype, extents);
    for (int64_t i = 0; i < std::ssize(cells); ++i) reference::write(array, i, cells[i]);
    return array;
  }

  /// An axis of size 1 ignores its index, which is what broadcasting and reducing need.
  int64_t position(const Extents& index) const {
    int64_t flat = 0;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      flat = (flat * extents[axis]) + (extents[axis] == 1 ? 0 : index[axis]);
    }
    return flat;
  }

  bool contains(const Extents& index) const {
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= extents[axis]) return false;
    }
    return true;
  }

  Cell operator[](const Extents& index) const { return cells[position(index)]; }
  Cell& operator[](const Extents& index) { return cells[position(index)]; }
};

using Tensors = std::vector<Tensor>;

Tensor reduce(Op combine, const Tensor& x, const Extents& axes) {
  Extents kept = x.extents;
  for (const int64_t axis : axes) kept[axis] = 1;
  Tensor result(x.dtype, kept, reference::read(identity_of(combine, x.dtype), 0));
  for_each_index(x.extents, [&](const Extents& index) {
    result[index] = reference::apply(combine, x.dtype, result[index], x[index]);
  });
  return result;
}

/// `x` with each element replaced by `function` of it and its row's element of `rows`.
template <typename Function>
Tensor with_rows(Tensor x, const Tensor& rows, Function function) {
  for_each_index(x.extents,
                 [&](const Extents& i) { x[i].real = function(x[i].real, rows[i].real); });
  return x;
}

/// Computes one node that has one result.
class NodeEvaluator {
 public:
  NodeEvaluator(const Node& node, std::vector<const Tensor*> operands, const SymbolValues& symbols)
      : node_(node),
        operands_(std::move(operands)),
        symbols_(symbols),
        extents_(evaluate(node.type().shape, symbols)) {}

  Tensor run() const {
    if (is_scalar(node_.op)) return scalar();
    switch (node_.op) {
      case Op::constant: return Tensor(node_.as<op::Constant>().value);
      case Op::sizes:
        return Tensor(Array::of_integers(dtype(), extents_, list(node_.as<op::Sizes>().values)));
      case Op::iota: return generate([](const Extents& i) { return Cell{.integer = i[0]}; });
      case Op::broadcast: return generate([&](const Extents& i) { return x()[i]; });
      case Op::permute: return permute();
      case Op::slice: return slice();
      case Op::window: return window();
      case Op::pad: return pad();
      case Op::concat: return concat();
      case Op::gather: return generate([&](const Extents& i) { return x()[picked(i, 1)]; });
      case Op::scatter: return scatter();
      case Op::scan: return scan();
      case Op::reduce: return reduce(combine(), x(), node_.axes());
      case Op::matmul: return matmul();
      case Op::conv: return conv();
      case Op::pool: return pool();
      case Op::softmax: return softmax();
      case Op::layer_norm: return layer_norm();
      case Op::attention:
      case Op::attention_gradient: return attention();
      default: {  // the elements stay as they are
        Tensor result = x();
        result.extents = extents_;
        return result;
      }
    }
  }

 private:
  const Tensor& x() const { return *operands_[0]; }
  DType dtype() const { return node_.type().dtype; }
  Op combine() const { return required(node_.combine()); }
  Extents list(const Shape& sizes) const { return evaluate(sizes, symbols_); }

  template <typename Element>
  Tensor generate(Element element) const {
    Tensor result(dtype(), extents_);
    auto cell = result.cells.begin();
    for_each_index(extents_, [&](const Extents& index) { *cell++ = element(index); });
    return result;
  }

  Tensor scalar() const {
    Tensor result(dtype(), extents_);
    Array scratch(dtype(), {});
    for (std::size_t i = 0; i < result.cells.size(); ++i) {
      const Cell first = x().cells[i];
      if (node_.op == Op::select) {
        result.cells[i] = operands_[first.integer != 0 ? 1 : 2]->cells[i];
      } else if (node_.op == Op::bitcast) {
        Array same_bits(x().dtype, {}, scratch.bytes());
        reference::write(same_bits, 0, first);
        result.cells[i] = reference::read(scratch, 0);
      } else if (node_.op == Op::cast) {
        result.cells[i] =
            defers_rounding(node_) ? first : reference::convert(first, x().dtype, scratch);
      } else {
        result.cells[i] = reference::apply(node_.op, x().dtype, first, operands_.back()->cells[i]);
      }
    }
    return result;
  }

  Tensor permute() const {
    const Extents axes = node_.axes();
    Extents source(axes.size());
    return generate([&](const Extents& index) {
      for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = index[i];
      return x()[source];
    });
  }

  Tensor slice() const {
    const Extents starts = list(node_.as<op::Slice>().starts);
    const Extents steps = list(node_.as<op::Slice>().steps);
    return generate([&](Extents index) {
      for (std::size_t i = 0; i < index.size(); ++i) index[i] = starts[i] + (index[i] * steps[i]);
      return x()[index];
    });
  }

  Tensor window() const {
    const Extents axes = node_.axes();
    const Extents strides = list(node_.as<op::Window>().strides);
    const Extents dilations = list(node_.as<op::Window>().dilations);
    return generate([&](Extents index) {
      for (std::size_t i = 0; i < axes.size(); ++i) {
        index[axes[i]] =
            (index[axes[i]] * strides[i]) + (index[x().extents.size() + i] * dilations[i]);
      }
      return x()[index];
    });
  }

  Tensor pad() const {
    const Extents before = list(node_.as<op::Pad>().before);
    const Cell fill = reference::read(node_.as<op::Pad>().value, 0);
    return generate([&](Extents index) {
      for (std::size_t i = 0; i < index.size(); ++i) index[i] -= before[i];
      return x().contains(index) ? x()[index] : fill;
    });
  }

  Tensor concat() const {
    const int64_t axis = node_.axis();
    return generate([&](Extents index) {
      auto part = operands_.begin();
      for (; index[axis] >= (*part)->extents[axis]; ++part) index[axis] -= (*part)->extents[axis];
      return (**part)[index];
    });
  }

  /// The element of the first operand that those from `first_index` on pick at `index`.
  Extents picked(const Extents& index, std::size_t first_index) const {
    const auto picks = index.begin() + node_.axis();
    const auto rest = picks + std::ssize(operands_[first_index]->extents);
    const Extents pick(picks, rest);
    Extents source(index.begin(), picks);
    for (std::size_t i = first_index; i < operands_.size(); ++i) {
      const int64_t chosen = (*operands_[i])[pick].integer;
      const int64_t extent = x().extents[source.size()];
      if (chosen < -extent || chosen >= extent) {
        const std::string& complaint = node_.as<op::Indexing>().complaint;
        if (!complaint.empty()) complain(complaint, chosen);
        fail(ErrorCode::out_of_range, "{}: index {} is out of range for size {}", describe(node_),
             chosen, extent);
      }
      source.push_back(chosen < 0 ? chosen + extent : chosen);
    }
    source.insert(source.end(), rest, index.end());
    return source;
  }

  Tensor scatter() const {
    const Tensor& updates = *operands_[1];
    const bool combines = node_.combine().has_value();
    Tensor result = x();
    for_each_index(updates.extents, [&](const Extents& index) {
      Cell& cell = result[picked(index, 2)];
      cell = combines ? reference::apply(combine(), dtype(), cell, updates[index]) : updates[index];
    });
    return result;
  }

  Tensor scan() const {
    const int64_t axis = node_.axis();
    const Op op = combine();
    Tensor result = x();
    for_each_index(extents_, [&](const Extents& index) {
      Extents previous = index;
      if (previous[axis]-- == 0) return;
      Cell before = result[previous];
      if (operands_.size() == 2)
        before = reference::apply(Op::multiply, dtype(), before, (*operands_[1])[index]);
      result[index] = reference::apply(op, dtype(), before, result[index]);
    });
    return result;
  }

  /// Adds `factor` times each of `count` cells from `row` on to those from `sums` on.
  void add_multiples(Cell* sums, Cell factor, const Cell* row, int64_t count) const {
    if (is_float(dtype())) {  // the same, but quick enough for a whole model
      for (int64_t i = 0; i < count; ++i) sums[i].real += factor.real * row[i].real;
      return;
    }
    if (dtype() == DType::i32) {
      for (int64_t i = 0; i < count; ++i)
        sums[i].integer = static_cast<int32_t>(sums[i].integer + (factor.integer * row[i].integer));
      return;
    }
    for (int64_t i = 0; i < count; ++i)
      sums[i] = reference::apply(Op::add, dtype(),
                                 reference::apply(Op::multiply, dtype(), factor, row[i]), sums[i]);
  }

  Tensor matmul() const {
    if (!is_float8(x().dtype) || is_float8(dtype())) return matmul(x(), *operands_[1]);
    const auto widened = [](Tensor operand) {
      Array scratch(DType::f32, {});
      for (Cell& cell : operand.cells) cell = reference::convert(cell, operand.dtype, scratch);
      return operand;
    };
    return matmul(widened(x()), widened(*operands_[1]));
  }

  Tensor matmul(const Tensor& first, const Tensor& y) const {
    const int64_t depth = x().extents.back();
    Tensor result(dtype(), extents_);
    if (result.cells.empty()) return result;
    Extents rows = extents_;
    rows.back() = 1;
    for_each_index(rows, [&](Extents left) {
      Cell* sums = &result[left];
      Extents right(left.end() - std::ssize(y.extents), left.end());
      for (int64_t k = 0; k < depth; ++k) {
        left.back() = right[right.size() - 2] = k;
        add_multiples(sums, first[left], &y.cells[y.position(right)], extents_.back());
      }
    });
    return result;
  }

  /// Calls `visit(result index, source index, place in the window)` for each place of each window.
  /// The channel of both indices is 0.
  template <typename Visit>
  void slide(const Extents& window, Visit visit) const {
    const Extents strides = list(node_.sliding().strides);
    const Extents dilations = list(node_.sliding().dilations);
    const Extents before = list(node_.sliding().before);
    Extents places = extents_;
    places.back() = std::min<int64_t>(places.back(), 1);
    for_each_index(places, [&](const Extents& index) {
      Extents source = index;
      for_each_index(window, [&](const Extents& tap) {
        for (std::size_t i = 0; i < tap.size(); ++i)
          source[i + 1] = (index[i + 1] * strides[i]) + (tap[i] * dilations[i]) - before[i];
        visit(index, source, tap);
      });
    });
  }

  Tensor conv() const {
    const Tensor& weights = *operands_[1];
    const int64_t outputs = weights.extents.back();
    const int64_t inputs = weights.extents[weights.extents.size() - 2];
    const Extents window(weights.extents.begin() + 1, weights.extents.end() - 2);
    Tensor result(dtype(), extents_);
    slide(window, [&](const Extents& index, const Extents& source, Extents tap) {
      const Cell* pixel = x().contains(source) ? &x().cells[x().position(source)] : nullptr;
      tap.insert(tap.begin(), 0);
      tap.insert(tap.end(), {0, 0});
      for (int64_t& group = tap[0]; group < weights.extents[0]; ++group) {
        for (int64_t channel = 0; channel < inputs; ++channel) {
          add_multiples(&result[index] + (group * outputs),
                        pixel ? pixel[(group * inputs) + channel] : Cell{},
                        &weights.cells[weights.position(tap) + (channel * outputs)], outputs);
        }
      }
    });
    return result;
  }

  Tensor pool() const {
    const Op op = combine();
    Tensor result(dtype(), extents_, reference::read(identity_of(op, dtype()), 0));
    slide(list(node_.as<op::Pool>().window),
          [&](const Extents& index, const Extents& source, const Extents&) {
            if (!x().contains(source)) return;
            Cell* cells = &result[index];
            const Cell* pixel = &x().cells[x().position(source)];
            for (int64_t i = 0; i < extents_.back(); ++i)
              cells[i] = reference::apply(op, dtype(), cells[i], pixel[i]);
          });
    return result;
  }

  Tensor softmax() const {
    const Extents axes = node_.axes();
    const Tensor powers = with_rows(x(), reduce(Op::maximum, x(), axes),
                                    [](double value, double top) { return std::exp(value - top); });
    return with_rows(powers, reduce(Op::add, powers, axes), std::divides<>());
  }

  Tensor layer_norm() const {
    const Extents axes = node_.axes();
    const double epsilon = node_.as<op::LayerNorm>().epsilon;
    double count = 1;
    for (const int64_t axis : axes) count *= static_cast<double>(extents_[axis]);
    const Tensor centred =
        with_rows(x(), reduce(Op::add, x(), axes),
                  [&](double value, double sum) { return value - (sum / count); });
    const Tensor squares = with_rows(centred, centred, std::multiplies<>());
    return with_rows(centred, reduce(Op::add, squares, axes), [&](double value, double sum) {
      return value / std::sqrt((sum / count) + epsilon);
    });
  }

  Tensor attention() const {
    Graph typed;
    Node node = node_;
    for (std::size_t i = 0; i < operands_.size(); ++i)
      node.inputs[i] = typed.add(
          {.op = Op::input, .types = {{operands_[i]->dtype, to_shape(operands_[i]->extents)}}});
    const std::vector<double> elements = reference::attend(
        Attention(typed, node), operands_[Attention::bias]->dtype == DType::boolean,
        [&](Attention::Operand operand, const Extents& index) {
          return (*operands_[operand])[index];
        });
    auto next = elements.begin();
    return generate([&](const Extents&) { return Cell{.real = *next++}; });
  }

  const Node& node_;
  std::vector<const Tensor*> operands_;
  const SymbolValues& symbols_;
  Extents extents_;
};

void check_what_is_known(const Graph& graph, const SymbolValues& symbols) {
  for (const Requirement& requirement : graph.requirements()) {
    bool known = true;
    requirement.zero.for_each_symbol([&](const Symbol& s) { known &= symbols.contains(s.name); });
    if (known) requirement.check(symbols);
  }
}

Tensors run(const Graph& graph, const Tensors& inputs, SymbolValues symbols,
            const Observers& observers = {});

Tensors run_for_loop(const Node& node, const Tensors& operands, const SymbolValues& symbols) {
  const auto& [body, passes, carried, sliced, reverse] = node.as<op::For>();
  const int64_t count = passes.evaluate(symbols);
  Tensors results(operands.begin(), operands.begin() + carried);
  for (const auto& [dtype, shape] : std::span(node.types).subspan(carried))
    results.emplace_back(dtype, evaluate(shape, symbols));
  Tensors arguments = operands;
  for (int64_t pass = 0; pass < count; ++pass) {
    const int64_t row = reverse ? count - 1 - pass : pass;
    std::copy_n(results.begin(), carried, arguments.begin());
    for (int64_t i = carried; i < carried + sliced; ++i) {
      const Tensor& whole = operands[i];
      arguments[i] = Tensor(whole.dtype, {whole.extents.begin() + 1, whole.extents.end()});
      const int64_t length = std::ssize(arguments[i].cells);
      std::copy_n(whole.cells.begin() + (row * length), length, arguments[i].cells.begin());
    }
    const Tensors given = run(*body, arguments, symbols);
    for (int64_t i = 0; i < std::ssize(given); ++i) {
      std::ranges::copy(given[i].cells, results[i].cells.begin() +
                                            (i < carried ? 0 : row * std::ssize(given[i].cells)));
    }
  }
  return results;
}

Tensors run_opaque(const Node& node, const std::vector<const Tensor*>& operands) {
  std::vector<Array> arrays;
  for (const Tensor* operand : operands) {
    Tensor wide = *operand;
    if (is_inexact(wide.dtype))
      wide.dtype = is_complex(wide.dtype) ? DType::complex128 : DType::f64;
    arrays.push_back(wide.to_array());
  }
  Tensors results;
  for (const Array& array : evaluate_opaque(node, arrays)) {
    const DType dtype = node.types.at(results.size()).dtype;
    results.emplace_back(array).dtype = dtype;
  }
  return results;
}

Tensors run_subgraphs(const Node& node, Tensors state, const SymbolValues& symbols) {
  const auto call = [&](const Graph& graph) { return run(graph, state, symbols); };
  if (node.op == Op::fused) return call(node.body());
  if (node.op == Op::derivative) return {state.begin(), state.begin() + std::ssize(node.types)};
  if (node.op == Op::if_else) {
    const bool taken = state[0].cells[0].integer != 0;
    state.erase(state.begin());
    return call(taken ? *node.as<op::If>().then : *node.as<op::If>().else_);
  }
  if (node.op == Op::for_loop) return run_for_loop(node, state, symbols);
  const auto goes_on = [&](int64_t pass) {
    const auto& loop = node.as<op::While>();
    return loop.count ? pass < loop.count->evaluate(symbols)
                      : call(*loop.condition)[0].cells[0].integer != 0;
  };
  for (int64_t pass = 0; goes_on(pass); ++pass) std::ranges::copy(call(node.body()), state.begin());
  return {state.begin(), state.begin() + std::ssize(node.types)};
}

Tensors run(const Graph& graph, const Tensors& inputs, SymbolValues symbols,
            const Observers& observers) {
  check_what_is_known(graph, symbols);
  std::vector<int> uses = graph.use_counts();
  std::vector<Tensors> results;
  auto next_input = inputs.begin();
  for (const Node& node : graph.nodes()) {
    std::vector<const Tensor*> operands;
    for (const Value input : node.inputs) operands.push_back(&results[input.node][input.result]);
    if (node.op == Op::bind) {
      bind_elements(node.as<op::Bind>().symbols, operands[0]->to_array(), symbols);
      check_what_is_known(graph, symbols);
    }
    if (node.op == Op::input) {
      results.push_back({*next_input++});
    } else if (is_opaque(node.op) || is_matrix_operation(node.op)) {
      results.push_back(run_opaque(node, operands));
    } else if (node.op == Op::fused || is_control(node)) {
      Tensors arguments;
      for (const Tensor* operand : operands) arguments.push_back(*operand);
      results.push_back(run_subgraphs(node, std::move(arguments), symbols));
    } else {
      results.push_back({NodeEvaluator(node, std::move(operands), symbols).run()});
    }
    for (Value value{static_cast<int32_t>(results.size()) - 1};
         value.result < std::ssize(node.types); ++value.result) {
      if (!observers.contains(value)) continue;
      Tensor& result = results.back()[value.result];
      if (const std::optional<Array> other = observers.at(value)(result.to_array()))
        result = Tensor(*other);
    }
    for (const Value input : node.inputs) {
      if (--uses[input.node] == 0) results[input.node].clear();
    }
  }
  Tensors outputs;
  for (const auto& [name, value] : graph.outputs()) {
    outputs.push_back(results[value.node][value.result]);
  }
  return outputs;
}

}  // namespace

std::vector<Array> evaluate_graph(const Graph& graph, std::span<const Array> inputs,
                                  const Observers& observers) {
  const SymbolValues symbols = bind_inputs(graph.input_ports(), inputs);
  std::vector<Array> outputs;
  for (const Tensor& output :
       run(graph, Tensors(inputs.begin(), inputs.end()), symbols, observers)) {
    outputs.push_back(output.to_array());
  }
  return outputs;
}

Array evaluate_node(const Node& node, std::span<const Array> operands) {
  const Tensors tensors(operands.begin(), operands.end());
  std::vector<const Tensor*> pointers;
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  Node typed = node;
  if (is_view(node.op) || node.op == Op::concat || node.op == Op::gather) {
    typed.types[0].dtype = operands[0].dtype();  // these move elements of any type
  }
  return NodeEvaluator(typed, std::move(pointers), {}).run().to_array();
}

}  // namespace turnout

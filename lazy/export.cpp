#include "lazy/export.h"

#include "ir/rewrite.h"
#include "lazy/function.h"
#include "lazy/state.h"

namespace turnout::lazy {
namespace {

using Symbols = std::map<std::string, Symbol>;

/// A value for each symbol near one end of its bounds. They differ where the bounds allow, so that
/// no two sizes agree by chance, and avoid 0 and 1, which change what an operation means.
SymbolValues sample(const Symbols& symbols, bool is_large) {
  constexpr int64_t large = 1021;
  SymbolValues values;
  std::set<int64_t> taken;
  for (const auto& [name, symbol] : symbols) {
    const auto [low, high] = symbol.bounds;
    const int64_t step = symbol.multiple;
    const int64_t last = high / step * step;
    const int64_t first = std::min(round_up(std::max<int64_t>(low, 2), step).value(), last);
    int64_t value = is_large ? first + std::min(last - first, large * step) : first;
    const int64_t stride = is_large ? -step : step;
    while (taken.contains(value) && value != (is_large ? first : last)) value += stride;
    taken.insert(values[name] = value);
  }
  return values;
}

Traced trace_at(const Function& function, const std::vector<Port>& inputs,
                const SymbolValues& sizes) {
  Tensors arguments;
  for (const auto& [name, type] : inputs)
    arguments.push_back(holding({Array::absent(type.dtype, evaluate(type.shape, sizes))}, nullptr));
  Traced traced = trace(function, arguments);
  if (!traced.renewals.empty()) {
    fail(ErrorCode::invalid_argument,
         "the function draws random numbers, but a plan has no generator; pass them in");
  }
  eval(traced.captured);
  return traced;
}

class Exporter {
 public:
  Exporter(const Function& function, const std::vector<Port>& inputs)
      : function_(function), inputs_(inputs) {
    for (const Port& input : inputs) {
      for (const Size& size : input.type.shape)
        size.for_each_symbol([&](const Symbol& symbol) { symbols_.emplace(symbol.name, symbol); });
    }
    small_ = sample(symbols_, false);
    large_ = sample(symbols_, true);
  }

  Graph run() const {
    const Traced first = trace_at(function_, inputs_, small_);
    const Traced second = symbols_.empty() ? first : trace_at(function_, inputs_, large_);
    if (first.signature() != second.signature()) refuse();
    Graph graph;
    GraphBuilder builder(graph);
    Values operands;
    for (const auto& [name, type] : inputs_) operands.push_back(builder.input(name, type));
    for (std::size_t i = 0; i < first.captured.size(); ++i)
      operands.push_back(add_captured(builder, first.captured[i], second.captured[i]));
    for (const Value output : first.recipe->build(builder, operands)) graph.add_output("", output);
    return graph;
  }

 private:
  Value add_captured(GraphBuilder& builder, const Tensor& first, const Tensor& second) const {
    if (first.size() != 0) {
      Array array = first.array();
      if (first.state() != second.state() && array != second.array()) refuse();
      return builder.constant(std::move(array));
    }
    // An empty tensor carries a size to an operation such as `arange`.
    if (first.ndim() != second.ndim()) refuse();
    Shape shape;
    for (int64_t axis = 0; axis < first.ndim(); ++axis)
      shape.push_back(size_between(first.shape()[axis], second.shape()[axis]));
    return builder.full({first.dtype(), shape}, 0);
  }

  Size size_between(int64_t first, int64_t second) const {
    if (first == second) return first;
    for (const auto& [name, symbol] : symbols_) {
      if (small_.at(name) == first && large_.at(name) == second) return Size(symbol);
    }
    refuse();
  }

  [[noreturn]] void refuse() const {
    std::vector<std::string> sizes;
    for (const auto& [name, value] : small_)
      sizes.push_back(fmt::format("{} = {} and {}", name, value, large_.at(name)));
    fail(ErrorCode::invalid_argument,
         "the function does not do the same at {}: it computes with a number from a shape, or "
         "reads something that changes. Fix that size, or spell the step without it, as with -1 in "
         "reshape",
         fmt::join(sizes, ", "));
  }

  const Function& function_;
  const std::vector<Port>& inputs_;
  Symbols symbols_;
  SymbolValues small_, large_;
};

/// Unlike any fixed size of the ports, its neighbours and their products, and yet small, so that
/// the number of elements does not overflow.
int64_t unused_prime(const std::vector<Port>& ports) {
  for (int64_t number = 17;; number += 2) {
    bool suits = true;
    for (int64_t factor = 3; factor * factor <= number; factor += 2) suits &= number % factor != 0;
    for (const Port& port : ports) {
      for (const Size& size : port.type.shape)
        suits &= !size.is_constant() || std::abs(size.value() - number) > 1;
    }
    if (suits) return number;
  }
}

}  // namespace

Values add_function(GraphBuilder& builder, const Function& function, const Values& operands) {
  std::vector<Port> ports;
  for (const Value operand : operands) ports.push_back({"", builder.graph().type(operand)});
  Shape sizes;
  Shape stand_ins;
  for (Port& port : ports) {
    for (Size& size : port.type.shape) {
      if (size.is_constant()) continue;
      const int64_t position = std::ranges::find(sizes, size) - sizes.begin();
      if (position == std::ssize(sizes)) {
        sizes.push_back(size);
        stand_ins.emplace_back(unused_prime(ports));
      }
      size = stand_ins[position];
    }
  }
  const Traced traced = trace_at(function, ports, {});
  Values all = operands;
  for (const Tensor& captured : traced.captured) {
    Shape shape = to_shape(captured.shape());
    for (Size& size : shape) {
      const auto found = std::ranges::find(stand_ins, size);
      if (found != stand_ins.end()) size = sizes[found - stand_ins.begin()];
    }
    all.push_back(captured.size() == 0 ? builder.full({captured.dtype(), shape}, 0)
                                       : builder.constant(captured.array()));
  }
  // The recipes name their nodes after themselves.
  Graph scratch;
  GraphBuilder inner(scratch);
  Values inputs;
  for (const Value value : all) inputs.push_back(inner.input("", builder.graph().type(value)));
  for (const Value output : traced.recipe->build(inner, inputs)) scratch.add_output("", output);
  const Graph named = rewrite(scratch, [&](GraphBuilder& b, Node node, int) {
    node.name = builder.name();
    return std::optional(add_node(b.graph(), std::move(node)));
  });
  return inline_graph(builder.graph(), named, all);
}

Graph graph_of(const Function& function, const std::vector<Port>& inputs) {
  return Exporter(function, inputs).run();
}

}  // namespace turnout::lazy

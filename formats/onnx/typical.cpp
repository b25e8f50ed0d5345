#include "formats/onnx/typical.h"

#include <algorithm>

namespace turnout::onnx {

SymbolValues find_typical_sizes(const Graph& graph) {
  constexpr int64_t least_extent = 8;
  constexpr int64_t largest = 1 << 16;
  SymbolValues found;
  const auto visit = [&](const Size& extent) {
    std::map<std::string, Symbol> symbols;
    extent.for_each_symbol([&](const Symbol& symbol) { symbols.emplace(symbol.name, symbol); });
    if (symbols.size() != 1) return;
    const Symbol& symbol = symbols.begin()->second;
    const auto is_enough = [&](int64_t value) {
      return extent.evaluate({{symbol.name, value}}) >= least_extent;
    };
    const int64_t usual =
        found.contains(symbol.name) ? found.at(symbol.name) : typical_value(Size(symbol));
    if (symbol.bounds.high != Interval::unbounded || is_enough(usual)) return;
    for (int64_t value = 2 * usual; value <= largest; value *= 2) {
      if (!is_enough(value)) continue;
      found[symbol.name] = value;
      return;
    }
  };
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::conv || node.op == Op::pool) std::ranges::for_each(node.type().shape, visit);
  }
  return found;
}

}  // namespace turnout::onnx

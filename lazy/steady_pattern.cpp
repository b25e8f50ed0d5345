#include "lazy/steady_pattern.h"

#include <bit>
#include <ranges>

namespace turnout::lazy {
namespace {

/// A size that equals a promised one may be that size again, as a mask's length is.
Pattern with_promises(const Inputs& inputs) {
  std::map<int64_t, int64_t> symbols;
  for (std::size_t i = 0; i < inputs.sizes.size(); ++i) {
    if (inputs.guesses[i] == Guess::will_vary && inputs.sizes[i] >= smallest_symbol)
      symbols.try_emplace(inputs.sizes[i], ~static_cast<int64_t>(i));
  }
  Pattern pattern = inputs.sizes;
  for (int64_t& size : std::span(pattern).first(inputs.first_integer)) {
    if (const auto found = symbols.find(size); found != symbols.end()) size = found->second;
  }
  return pattern;
}

void add_symbols_of_shapes(const Graph& graph, std::set<std::string>& names) {
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;  // each integer comes as the shape of one
    for (const TensorType& type : node.types) {
      for (const Size& size : type.shape)
        size.for_each_symbol([&](const Symbol& symbol) { names.insert(symbol.name); });
    }
    for (const auto& [role, inner] : node.subgraphs()) add_symbols_of_shapes(inner, names);
  }
}

}  // namespace

int64_t steady_typical(const Inputs& inputs, std::size_t position) {
  if (position >= inputs.first_integer) return 16;
  const int bits = std::bit_width(static_cast<uint64_t>(inputs.sizes[position])) - 1;
  return int64_t{4} << (bits / 3 * 3);
}

Extents steady_class(const Inputs& inputs) {
  Extents words = with_promises(inputs);
  words.resize(inputs.first_integer);
  for (std::size_t i = 0; i < inputs.first_integer; ++i) {
    if (words[i] < 0) words.push_back(steady_typical(inputs, i));
  }
  return words;
}

Pattern steady_pattern(const Inputs& inputs, const std::function<Graph(const Pattern&)>& build) {
  const auto integers = std::views::iota(inputs.first_integer, inputs.sizes.size());
  Pattern pattern = with_promises(inputs);
  if (inputs.first_integer == inputs.sizes.size()) return pattern;
  for (const std::size_t i : integers) pattern[i] = ~static_cast<int64_t>(i);
  std::set<std::string> in_shapes;
  add_symbols_of_shapes(build(pattern), in_shapes);
  for (const std::size_t i : integers) {
    if (in_shapes.contains(size_for(pattern[i], inputs.sizes[i]).as_symbol()->name))
      pattern[i] = inputs.sizes[i];
  }
  return pattern;
}

}  // namespace turnout::lazy

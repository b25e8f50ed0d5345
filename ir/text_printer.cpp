#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/scanner.h"
#include "ir/text.h"
#include "ir/text_attributes.h"
#include "ir/verify.h"

namespace turnout {
namespace {

class Printer {
 public:
  explicit Printer(bool with_labels) : with_labels_(with_labels) {}

  std::string print(const Graph& graph, bool with_large_constants) {
    const std::string body = text_of(graph, 0);
    std::string text = fmt::format("turnout {}\n", text_format_version);
    for (const auto& [name, symbol] : symbols_) {
      const auto [low, high] = symbol.bounds;
      text += fmt::format("symbol {}{}{}{}\n", quote_name(name),
                          low == 0 ? "" : fmt::format(" from {}", low),
                          high == Interval::unbounded ? "" : fmt::format(" to {}", high),
                          symbol.multiple == 1 ? "" : fmt::format(" multiple {}", symbol.multiple));
    }
    text += body + "\n";
    for (std::size_t i = 0; with_large_constants && i < large_.size(); ++i) {
      text += fmt::format("data @{} x", i);
      for (const unsigned char byte : large_[i].bytes().text()) {
        constexpr std::string_view digits = "0123456789abcdef";
        text += {digits[byte >> 4U], digits[byte & 15U]};
      }
      text += '\n';
    }
    return text;
  }

 private:
  std::string label(const std::string& name) const {
    return with_labels_ && !name.empty() ? " " + quote(name) : "";
  }

  void note(const Size& size) {
    size.for_each_symbol([&](const Symbol& symbol) { symbols_.emplace(symbol.name, symbol); });
  }

  /// Empty for a NaN, whose payload has no spelling, and for a u64 that no i64 holds.
  static std::string element_text(const Array& array, int64_t i) {
    if (std::isnan(array.real(i))) return {};
    if (array.dtype() == DType::f64) return fmt::to_string(array.real(i));
    if (is_float(array.dtype())) return fmt::to_string(static_cast<float>(array.real(i)));
    return array.dtype() == DType::u64 && array.integer(i) < 0 ? ""
                                                               : fmt::to_string(array.integer(i));
  }

  std::string text_of(const Array& array) {
    constexpr int64_t most_listed = 16;
    if (const Array parts = array.parts(); parts.size() <= most_listed && is_real(parts.dtype())) {
      std::vector<std::string> numbers;
      for (int64_t i = 0; i < parts.size(); ++i) numbers.push_back(element_text(parts, i));
      if (std::ranges::none_of(numbers, &std::string::empty)) {
        return fmt::format("{} ({})", to_string(array.type()), fmt::join(numbers, ", "));
      }
    }
    large_.push_back(array);
    return fmt::format("{} @{}", to_string(array.type()), large_.size() - 1);
  }

  std::string text_of(const TextAttribute& attribute, int indent) {
    if (const auto* sizes = std::get_if<Shape>(&attribute)) return to_string(*sizes);
    if (const auto* number = std::get_if<double>(&attribute)) return fmt::to_string(*number);
    if (const auto* text = std::get_if<std::string>(&attribute)) return quote(*text);
    if (const auto* array = std::get_if<Array>(&attribute)) return text_of(*array);
    return text_of(*std::get<Subgraph>(attribute), indent);
  }

  static std::string text_of(Value value) {
    return value.result == 0 ? fmt::format("%{}", value.node)
                             : fmt::format("%{}_{}", value.node, value.result);
  }

  std::string text_of(const Node& node, int32_t position, int indent) {
    for_each_size(node, [&](const Size& size) { note(size); });
    std::vector<std::string> results;
    std::vector<std::string> types;
    std::vector<std::string> inputs;
    std::vector<std::string> attributes;
    for (int32_t i = 0; i < std::ssize(node.types); ++i) {
      results.push_back(text_of(Value{position, i}));
      types.push_back(to_string(node.types[i]));
    }
    for (const Value input : node.inputs) inputs.push_back(text_of(input));
    for (const auto& [name, attribute] : write_attributes(node)) {
      attributes.push_back(fmt::format("{} = {}", name, text_of(attribute, indent)));
    }
    return fmt::format(
        "{} = {}({}){} : {}{}", fmt::join(results, ", "), info(node.op).name,
        fmt::join(inputs, ", "),
        attributes.empty() ? "" : fmt::format(" {{{}}}", fmt::join(attributes, ", ")),
        fmt::join(types, ", "), label(node.name));
  }

  std::string text_of(const Graph& graph, int indent) {
    std::string text = "graph {\n";
    const auto add_line = [&](const std::string& line) {
      text.append(indent + 2, ' ').append(line) += '\n';
    };
    for (const auto& [zero, message, shown] : graph.requirements()) {
      if (!with_labels_) break;
      note(zero);
      for (const Size& size : shown) note(size);
      add_line(fmt::format("require {} == 0 else {} {}", zero, quote(message), to_string(shown)));
    }
    for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i)
      add_line(text_of(graph.nodes()[i], i, indent + 2));
    for (const auto& [name, value] : graph.outputs()) {
      add_line(fmt::format("output {}{}", text_of(value), label(name)));
    }
    return text.append(indent, ' ') + "}";
  }

  bool with_labels_;
  std::map<std::string, Symbol> symbols_;
  std::vector<Array> large_;
};

}  // namespace

std::string print_graph(const Graph& graph, bool with_large_constants) {
  return Printer(true).print(graph, with_large_constants);
}

std::string structure_of(const Graph& graph) { return Printer(false).print(graph, true); }

}  // namespace turnout

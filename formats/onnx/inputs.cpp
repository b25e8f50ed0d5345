#include "formats/onnx/inputs.h"

#include <set>

#include "base/suggest.h"
#include "formats/onnx/call.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

std::set<std::string_view> initializer_names(const GraphProto& graph) {
  std::set<std::string_view> names;
  for (const TensorProto& tensor : graph.initializers) names.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers)
    names.insert(tensor.values.name);
  return names;
}

std::string element_name(std::string_view sequence, std::size_t position) {
  return fmt::format("{}[{}]", sequence, position);
}

class Inputs {
 public:
  Inputs(Scope& scope, const ImportOptions& options, const SymbolValues& typical)
      : scope_(scope),
        assumptions_(scope.context().assumptions),
        options_(options),
        typical_(typical) {}

  void add_all() {
    const GraphProto& graph = scope_.context().model.graph;
    for (const ValueInfoProto& input : graph.inputs) {
      for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>()))
        taken_.emplace(dimension.name);
    }
    const std::set<std::string_view> initializers = initializer_names(graph);
    for (const ValueInfoProto& input : graph.inputs) {
      if (initializers.contains(input.name)) {
        if (!example(input.name)) continue;
        assumptions_.note(fmt::format("{} is given", input.name));
      }
      with_context(fmt::format("input '{}'", input.name),
                   [&] { scope_.define_input(input.name, add(input)); });
    }
    for (const auto& entry : options_.dims) {
      if (used_.contains(entry.first)) continue;
      fail(ErrorCode::invalid_argument, "the model has no size '{}'; its sizes are [{}]{}",
           entry.first, fmt::join(used_, ", "),
           did_you_mean(entry.first, std::vector(used_.begin(), used_.end())));
    }
  }

 private:
  const Array* example(std::string_view name) const {
    if (!options_.examples) return nullptr;
    const auto found = options_.examples->find(std::string(name));
    return found == options_.examples->end() ? nullptr : &found->second;
  }

  Item add(const ValueInfoProto& input) {
    if (input.element_type == 0)
      fail(ErrorCode::unsupported,
           "only tensors, and sequences and optionals of them, are supported");
    Item item{input.is_sequence ? Item::Kind::list : Item::Kind::tensor};
    item.narrow = to_element_type(input.element_type).narrow;
    if (input.is_sequence) {
      assumptions_.examples("its length");
      while (example(element_name(input.name, item.values.size())))
        item.values.push_back(add_tensor(input, element_name(input.name, item.values.size())));
      assumptions_.note(fmt::format("{} has {} elements", input.name, item.values.size()));
    } else if (!input.is_optional || !options_.examples || example(input.name)) {
      item.values = {add_tensor(input, std::string(input.name))};
    }
    if (!input.is_optional || !item.values.empty()) return item;
    assumptions_.note(fmt::format("{} is empty", input.name));
    return {};
  }

  Value add_tensor(const ValueInfoProto& input, const std::string& name) {
    const Array* given = example(name);
    std::vector<Dimension> dimensions = input.shape.value_or(std::vector<Dimension>());
    // The elements of a sequence need not agree, and exporters declare any shape for them.
    if (!input.shape || input.is_sequence) {
      assumptions_.examples("its rank");
      if (!given) fail(ErrorCode::invalid_argument, "it is missing");
      dimensions.assign(given->extents().size(), {});
      assumptions_.note(fmt::format("{} has rank {}", name, dimensions.size()));
    }
    TensorType type{to_element_type(input.element_type).dtype, {}};
    for (const Dimension& dimension : dimensions) {
      const std::size_t axis = type.shape.size();
      const bool fits = given && given->extents().size() == dimensions.size();
      type.shape.push_back(size_of(dimension, name, axis,
                                   fits ? std::optional(given->extents()[axis]) : std::nullopt));
    }
    return scope_.builder().input(name, type);
  }

  Size size_of(const Dimension& dimension, std::string_view input, std::size_t axis,
               std::optional<int64_t> given) {
    if (dimension.value >= 0) return dimension.value;
    std::string name(dimension.name);
    // Exporters give one name to sizes that have nothing to do with each other.
    const bool is_reused = given && !options_.dims.contains(name) &&
                           first_given_.try_emplace(name, *given).first->second != *given;
    if (name.empty() || name == "?" || is_reused) {
      name = fmt::format("{}_{}", input, axis);
      while (!taken_.insert(name).second) name += '_';
      if (!dimension.name.empty() && dimension.name != "?")
        assumptions_.note(name + " is a size of its own");
    }
    used_.insert(name);
    const auto found = options_.dims.find(name);
    const Interval bounds = found == options_.dims.end() ? Interval{} : found->second;
    if (bounds.low < 0 || bounds.low > bounds.high)
      fail(ErrorCode::invalid_argument, "{}..{} is not a range of sizes for '{}'", bounds.low,
           bounds.high, name);
    return bounds.low == bounds.high
               ? Size(bounds.low)
               : Size(Symbol{name, bounds, 1, typical_.contains(name) ? typical_.at(name) : 0});
  }

  Scope& scope_;
  Assumptions& assumptions_;
  const ImportOptions& options_;
  const SymbolValues& typical_;
  std::set<std::string> taken_, used_;
  std::map<std::string, int64_t> first_given_;
};

}  // namespace

void add_inputs(Scope& scope, const ImportOptions& options, const SymbolValues& typical) {
  Inputs(scope, options, typical).add_all();
}

void define_given(Scope& scope, NamedValues given) {
  GraphBuilder& builder = scope.builder();
  const GraphProto& graph = scope.context().model.graph;
  const std::set<std::string_view> initializers = initializer_names(graph);
  for (const ValueInfoProto& input : graph.inputs) {
    const auto found = given.extract(std::string(input.name));
    if (!found) {
      if (initializers.contains(input.name)) continue;
      if (!input.is_optional)
        fail(ErrorCode::invalid_argument, "input '{}' is missing", input.name);
      scope.define_input(input.name, {});
      continue;
    }
    // The operators check what they need of the sizes that have only a name.
    const Shape shape = builder.shape(found.mapped());
    TensorType type{to_element_type(input.element_type).dtype, input.shape ? Shape{} : shape};
    const std::vector<Dimension> declared = input.shape.value_or(std::vector<Dimension>());
    for (const auto& [number, name] : declared) {
      const Size open = declared.size() == shape.size()
                            ? shape[type.shape.size()]
                            : Size(Symbol{name.empty() ? "?" : std::string(name)});
      type.shape.push_back(number >= 0 ? number : open);
    }
    Item item = Item::of(
        turnout::conform(builder, found.mapped(), type, fmt::format("input '{}'", input.name)));
    item.narrow = to_element_type(input.element_type).narrow;
    scope.define_input(input.name, item);
  }
  for (const std::string_view name : initializers) {
    if (const auto found = given.extract(std::string(name)))
      scope.define_input(name, Item::of(found.mapped()));
  }
}

void add_output(std::vector<Output>& outputs, std::string_view name, const Item& item) {
  if (item.kind == Item::Kind::tensor) outputs.push_back({std::string(name), item.values[0]});
  if (item.kind == Item::Kind::stack)
    outputs.push_back({fmt::format("{}[:]", name), item.values[0]});
  for (std::size_t i = 0; item.kind == Item::Kind::list && i < item.values.size(); ++i)
    outputs.push_back({element_name(name, i), item.values[i]});
  if (item.present) outputs.push_back({fmt::format("{}?", name), *item.present});
}

std::vector<Port> declared_ports(const GraphProto& graph,
                                 const std::vector<ValueInfoProto>& values) {
  const std::set<std::string_view> initializers = initializer_names(graph);
  std::vector<Port> ports;
  for (const ValueInfoProto& value : values) {
    if (value.element_type == 0 || value.is_sequence || !value.shape ||
        initializers.contains(value.name))
      continue;
    Shape& shape = ports
                       .emplace_back(Port{std::string(value.name),
                                          {to_element_type(value.element_type).dtype}})
                       .type.shape;
    for (const auto& [number, name] : *value.shape)
      shape.push_back(
          number >= 0 ? Size(number)
                      : Size(Symbol{name.empty() ? fmt::format("{}_{}", value.name, shape.size())
                                                 : std::string(name)}));
  }
  return ports;
}

}  // namespace turnout::onnx

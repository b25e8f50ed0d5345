#include "formats/onnx/import.h"

#include <algorithm>

#include "base/computed_sizes.h"
#include "executor/draws.h"
#include "formats/onnx/draws.h"
#include "formats/onnx/expansion.h"
#include "formats/onnx/inputs.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/support.h"
#include "formats/onnx/typical.h"

namespace turnout {
namespace onnx {
namespace {

/// `begin` defines the inputs, and the draws.
std::vector<Output> add_graph(GraphBuilder& builder, const ModelProto& model, TensorLoader& tensors,
                              Assumptions& assumptions, const std::function<void(Scope&)>& begin) {
  constexpr int64_t most_imports_each = 64;
  constexpr int64_t further_imports = 100'000;
  int64_t operators_left = (most_imports_each * count_operators(model)) + further_imports;
  Scope scope({model, tensors, assumptions, operators_left, model.opsets}, builder, model.graph);
  begin(scope);
  const Items items = scope.run();
  std::set<std::string_view> listed;
  std::vector<Output> outputs;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::string_view name = model.graph.outputs[i].name;
    if (listed.insert(name).second) add_output(outputs, name, items[i]);
  }
  return outputs;
}

Imported import_graph(const ModelProto& model, TensorLoader& tensors, const ImportOptions& options,
                      const SymbolValues& typical) {
  Graph graph;
  GraphBuilder builder(graph);
  Assumptions assumptions(graph, options.examples);
  const auto begin = [&](Scope& scope) {
    add_inputs(scope, options, typical);
    scope.note_state(options.state);
    if (may_draw(model, model.graph))
      scope.add_draws(builder.input(Draws::port().name, Draws::port().type));
  };
  for (const auto& [name, value] : add_graph(builder, model, tensors, assumptions, begin))
    graph.add_output(name, value);
  return {std::move(graph), assumptions.summary()};
}

std::vector<Output> add_call(GraphBuilder& builder, const ModelProto& model, TensorLoader& tensors,
                             const NamedValues& given) {
  const std::optional<NamedArrays> no_examples;
  Assumptions assumptions(builder.graph(), no_examples);
  return add_graph(builder, model, tensors, assumptions, [&](Scope& scope) {
    define_given(scope, given);
    if (const auto draws = given.find(Draws::port().name); draws != given.end())
      scope.add_draws(draws->second);
  });
}

/// How many sizes come from values if the initializers `open` are operands, or -1 if the model
/// cannot be added then.
int64_t count_bound_sizes(const ModelProto& model, TensorLoader& tensors, std::vector<Port> open) {
  Graph graph;
  GraphBuilder builder(graph);
  std::ranges::copy(declared_ports(model.graph, model.graph.inputs), std::back_inserter(open));
  open.push_back(Draws::port());
  NamedValues given;
  for (const auto& [name, type] : open) given[name] = builder.input(name, type);
  try {
    add_call(builder, model, tensors, given);
  } catch (const Error&) {
    return -1;
  }
  return std::ranges::count(graph.nodes(), Op::bind, &Node::op);
}

/// Only a short list can settle a shape. Which do is found by halving, so no operator is named.
void drop_structural_weights(const ModelProto& model, TensorLoader& tensors, NamedArrays& weights) {
  constexpr int64_t longest = 16;
  std::vector<Port> suspects;
  for (const auto& [name, array] : weights) {
    if (array.extents().size() <= 1 && array.size() <= longest)
      suspects.push_back({name, array.type()});
  }
  if (suspects.empty()) return;
  const int64_t as_constants = count_bound_sizes(model, tensors, {});
  for (std::vector<std::span<const Port>> pending = {suspects}; !pending.empty();) {
    const std::span<const Port> some = pending.back();
    pending.pop_back();
    if (count_bound_sizes(model, tensors, {some.begin(), some.end()}) == as_constants) continue;
    if (some.size() == 1) {
      weights.erase(some[0].name);
    } else {
      pending.insert(pending.end(), {some.first(some.size() / 2), some.subspan(some.size() / 2)});
    }
  }
}

void prefetch_external_data(const ModelProto& model, Files& files) {
  const auto fetch = [&](const TensorProto& tensor) {
    if (tensor.is_external && tensor.external.contains("location"))
      files.prefetch(tensor.external.at("location"));
  };
  const auto fetch_sparse = [&](const SparseTensorProto& tensor) {
    fetch(tensor.values);
    fetch(tensor.indices);
  };
  const auto fetch_attribute = [&](const AttributeProto& attribute) {
    fetch(attribute.tensor);
    if (attribute.sparse) fetch_sparse(*attribute.sparse);
  };
  for (const GraphProto* graph : model.all_graphs()) {
    std::ranges::for_each(graph->initializers, fetch);
    std::ranges::for_each(graph->sparse_initializers, fetch_sparse);
    for (const NodeProto& node : graph->nodes)
      std::ranges::for_each(node.attributes, fetch_attribute);
  }
  for (const FunctionProto& function : model.functions)
    std::ranges::for_each(function.defaults, fetch_attribute);
}

template <typename Action>
auto with_model(Files& files, Action action) {
  const Bytes file = files.main();
  try {
    return action(file, parse_model(file.text()));
  } catch (const Error& error) {
    // Names come from the file, and may hold line breaks.
    std::string message =
        fmt::format("'{}': {}", files.path().string(), without_computed_names(error.what()));
    std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, '?');
    throw Error(error.code(), message);
  }
}

}  // namespace
}  // namespace onnx

Imported import_onnx(onnx::Files& files, const ImportOptions& options) {
  return onnx::with_model(files, [&](const Bytes& file, const onnx::ModelProto& model) {
    onnx::expect_supported_operators(model);
    onnx::prefetch_external_data(model, files);
    onnx::TensorLoader tensors(file, files);
    Imported imported = onnx::import_graph(model, tensors, options, {});
    const SymbolValues typical = onnx::find_typical_sizes(imported.graph);
    return typical.empty() ? std::move(imported)
                           : onnx::import_graph(model, tensors, options, typical);
  });
}

std::map<std::string, TensorType> value_types(onnx::Files& files, const ImportOptions& options) {
  return onnx::with_model(files, [&](const Bytes& file, onnx::ModelProto model) {
    for (const onnx::NodeProto& node : model.graph.nodes) {
      for (const std::string_view name : node.reads()) {
        if (!name.empty()) model.graph.outputs.push_back({name});
      }
    }
    onnx::TensorLoader tensors(file, files);
    std::map<std::string, TensorType> types;
    for (const auto& [name, type] :
         onnx::import_graph(model, tensors, options, {}).graph.output_ports())
      types.emplace(name, type);
    return types;
  });
}

FunctionOutline outline_onnx(onnx::Files& files) {
  return onnx::with_model(files, [&](const Bytes& file, const onnx::ModelProto& model) {
    onnx::TensorLoader tensors(file, files);
    FunctionOutline outline{.draws = onnx::may_draw(model, model.graph)};
    for (const onnx::ValueInfoProto& input : model.graph.inputs) {
      if (input.element_type == 0 || input.is_sequence)
        fail(ErrorCode::unsupported, "input '{}' is not a tensor, so the model can only be run",
             input.name);
      outline.inputs.emplace(input.name, onnx::to_element_type(input.element_type).dtype);
    }
    for (const onnx::TensorProto& tensor : model.graph.initializers) {
      const auto type = onnx::to_element_type(tensor.element_type);
      if (is_inexact(type.dtype) && type.narrow == onnx::Narrow::none)
        outline.weights.emplace(tensor.name, tensors.load(tensor));
    }
    onnx::drop_structural_weights(model, tensors, outline.weights);
    return outline;
  });
}

std::vector<Output> add_onnx(GraphBuilder& builder, onnx::Files& files, const NamedValues& given) {
  return onnx::with_model(files, [&](const Bytes& file, const onnx::ModelProto& model) {
    onnx::TensorLoader tensors(file, files);
    return onnx::add_call(builder, model, tensors, given);
  });
}

Interface declared_interface(onnx::Files& files) {
  return onnx::with_model(files, [](const Bytes&, const onnx::ModelProto& model) {
    return Interface{declared_ports(model.graph, model.graph.inputs),
                     declared_ports(model.graph, model.graph.outputs)};
  });
}

}  // namespace turnout

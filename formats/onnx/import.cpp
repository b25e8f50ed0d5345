#include "formats/onnx/import.h"

#include <algorithm>

#include "base/computed_sizes.h"
#include "executor/draws.h"
#include "formats/onnx/draws.h"
#include "formats/onnx/expansion.h"
#include "formats/onnx/inputs.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/typical.h"

namespace turnout {
namespace onnx {
namespace {

int64_t opset_of(const Opsets& opsets, std::string_view domain) {
  return opsets.contains(domain) ? opsets.at(domain) : 0;
}

/// These mean in every older opset what they mean in the oldest that is supported.
bool is_unchanged_before_oldest_opset(std::string_view type) {
  constexpr auto types = std::to_array<std::string_view>({"ArgMax",
                                                          "ArgMin",
                                                          "Constant",
                                                          "Conv",
                                                          "ConvTranspose",
                                                          "DepthToSpace",
                                                          "Flatten",
                                                          "Gather",
                                                          "GlobalAveragePool",
                                                          "GlobalMaxPool",
                                                          "Hardmax",
                                                          "Identity",
                                                          "If",
                                                          "LRN",
                                                          "LogSoftmax",
                                                          "Loop",
                                                          "LpNormalization",
                                                          "MatMul",
                                                          "MaxPool",
                                                          "MaxRoiPool",
                                                          "Not",
                                                          "RandomNormal",
                                                          "RandomNormalLike",
                                                          "RandomUniform",
                                                          "RandomUniformLike",
                                                          "ReduceL1",
                                                          "ReduceL2",
                                                          "ReduceLogSum",
                                                          "ReduceLogSumExp",
                                                          "ReduceMax",
                                                          "ReduceMean",
                                                          "ReduceMin",
                                                          "ReduceProd",
                                                          "ReduceSum",
                                                          "ReduceSumSquare",
                                                          "Shape",
                                                          "Size",
                                                          "Slice",
                                                          "Softmax",
                                                          "Softplus",
                                                          "Softsign",
                                                          "SpaceToDepth",
                                                          "Squeeze",
                                                          "TopK",
                                                          "Transpose",
                                                          "Unsqueeze"});
  return std::ranges::find(types, type) != types.end();
}

/// A later opset may give an operator another meaning. Of a domain that is not listed, no operator
/// is known.
void expect_known_opset(std::string_view domain, int64_t opset) {
  static const Opsets newest = {{"", 29},
                                {"ai.onnx.ml", 5},
                                {"ai.onnx.preview", 1},
                                {"ai.onnx.preview.training", 1},
                                {"com.microsoft", 1}};
  const auto known = newest.find(domain);
  if (known == newest.end() || (opset >= 1 && opset <= known->second)) return;
  fail(ErrorCode::unsupported,
       "{} opset {} is not known; the newest is {}, so export the model for that or an older one",
       domain.empty() ? "ai.onnx" : domain, opset, known->second);
}

/// Finds every operator without a converter, so that one message names them all.
class OperatorCheck {
 public:
  explicit OperatorCheck(const ModelProto& model)
      : model_(model),
        is_too_old_(model.opsets.contains("") && model.opsets.at("") < oldest_opset) {
    visit(model.graph);
    while (!pending_.empty()) {
      const FunctionProto* function = pending_.back();
      pending_.pop_back();
      visit(function->body);
    }
  }

  void throw_if_any() const {
    check_opsets(model_.opsets);
    for (const FunctionProto* function : called_) check_opsets(function->opsets);
    if (missing_.empty()) return;
    // Their weights lie in blocks of 8 or 16 channels, and the file does not say which.
    if (domains_.contains("com.microsoft.nchwc")) {
      fail(ErrorCode::unsupported,
           "ONNX Runtime has laid it out for one kind of CPU (com.microsoft.nchwc), without "
           "recording which; load the original model, or save it at ORT_ENABLE_EXTENDED");
    }
    std::vector<std::string> entries;
    for (const auto& entry : missing_) entries.push_back(describe(entry.second));
    fail(
        ErrorCode::unsupported, "unsupported operators{}: {}",
        is_too_old_ ? fmt::format(" (the oldest supported ai.onnx opset is {})", oldest_opset) : "",
        fmt::join(entries, "; "));
  }

 private:
  void check_opsets(const Opsets& opsets) const {
    for (const auto& [domain, opset] : opsets) {
      if (domains_.contains(domain)) expect_known_opset(domain, opset);
    }
  }

  void visit(const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      const bool lacks_opset = &graph == &model_.graph && !model_.opsets.contains(node.domain);
      const bool has_changed = is_too_old_ && !is_unchanged_before_oldest_opset(node.type);
      const FunctionProto* function = model_.function_for(node);
      if (!function) domains_.insert(node.domain);
      if (function) {
        if (called_.insert(function).second) pending_.push_back(function);
      } else if ((node.domain.empty() && (has_changed || lacks_opset)) ||
                 !find_converter(node.domain, node.type)) {
        missing_[{node.domain, node.type}].push_back(&node);
      }
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) visit(*attribute.graph);
      }
    }
  }

  std::string describe(const std::vector<const NodeProto*>& nodes) const {
    constexpr std::size_t most_names = 3;
    const NodeProto& first = *nodes.front();
    std::vector<std::string> names;
    for (std::size_t i = 0; i < std::min(nodes.size(), most_names); ++i)
      names.push_back(fmt::format("'{}'", nodes[i]->label()));
    if (nodes.size() > most_names)
      names.push_back(fmt::format("{} more", nodes.size() - most_names));
    const int64_t opset = opset_of(model_.opsets, first.domain);
    return fmt::format(
        "{} ({} {}) at {}", first.type, first.domain.empty() ? "ai.onnx" : first.domain,
        opset == 0 ? "without an opset" : fmt::format("opset {}", opset), fmt::join(names, ", "));
  }

  const ModelProto& model_;
  bool is_too_old_;
  std::set<std::string_view> domains_;  // of the operators that are used
  std::set<const FunctionProto*> called_;
  std::vector<const FunctionProto*> pending_;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const NodeProto*>> missing_;
};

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
    onnx::OperatorCheck(model).throw_if_any();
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

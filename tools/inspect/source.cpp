#include "tools/inspect/source.h"

#include "base/computed_sizes.h"
#include "formats/onnx/header.h"
#include "formats/onnx/import.h"
#include "formats/onnx/model.h"
#include "tools/inspect/declarations.h"

namespace turnout::tools {
namespace {

/// A tree ensemble has lists of a million entries.
template <typename List>
std::string list_text(const List& list) {
  constexpr std::size_t most_listed = 8;
  return list.size() > most_listed ? fmt::format("{} values", list.size())
                                   : fmt::format("[{}]", fmt::join(list, ", "));
}

std::string attribute_text(const onnx::AttributeProto& attribute) {
  using Kind = onnx::AttributeProto::Kind;
  switch (attribute.kind) {
    case Kind::real: return fmt::to_string(attribute.real);
    case Kind::integer: return fmt::to_string(attribute.integer);
    case Kind::text: return std::string(attribute.text);
    case Kind::tensor: return type_text(attribute.tensor);
    case Kind::graph: return fmt::format("a graph of {} nodes", attribute.graph->nodes.size());
    case Kind::reals:
      return list_text(std::vector<float>(attribute.reals.begin(), attribute.reals.end()));
    case Kind::integers: return list_text(attribute.integers);
    case Kind::texts: return list_text(attribute.texts);
    case Kind::sparse: return "a sparse tensor";
    case Kind::other: break;
  }
  return "";
}

class Source {
 public:
  Source(const onnx::GraphProto& graph, std::map<std::string, TensorType> types)
      : types_(std::move(types)) {
    for (const onnx::TensorProto& tensor : graph.initializers)
      add(tensor.name, "initializer", "constant", {tensor.name});
    for (const onnx::SparseTensorProto& tensor : graph.sparse_initializers)
      add(tensor.values.name, "initializer", "constant", {tensor.values.name});
    for (const onnx::ValueInfoProto& input : graph.inputs) {
      if (!values_.contains(input.name)) add(input.name, "input", "input", {input.name});
    }
    for (const onnx::NodeProto& node : graph.nodes) add(node);
    for (const onnx::ValueInfoProto& output : graph.outputs)
      outputs_.push_back({{"name", output.name}, {"value", values_.at(output.name)}});
  }

  Json stage() && {
    return {{"name", "model"}, {"outputs", std::move(outputs_)}, {"nodes", std::move(nodes_)}};
  }

 private:
  void add(const onnx::NodeProto& node) {
    Json inputs = Json::array();
    for (const std::string_view name : node.reads()) {
      if (const auto found = values_.find(name); found != values_.end())
        inputs.push_back(found->second);
    }
    const bool is_constant = node.type == "Constant";
    Json& entry =
        add(node.label(), node.type, is_constant ? "constant" : "operation", node.outputs);
    entry["inputs"] = std::move(inputs);
    if (!node.domain.empty()) entry["attributes"]["domain"] = node.domain;
    for (const onnx::AttributeProto& attribute : node.attributes)
      entry["attributes"][std::string(attribute.name)] = attribute_text(attribute);
  }

  Json& add(std::string_view name, std::string_view op, std::string_view kind,
            const std::vector<std::string_view>& results) {
    Json types = Json::array();
    for (const std::string_view result : results) {
      if (!result.empty()) values_[result] = {nodes_.size(), types.size()};
      const auto type = types_.find(std::string(result));
      types.push_back(type == types_.end() ? "" : shown(type->second));
    }
    return nodes_.emplace_back(Json{{"name", name},
                                    {"op", op},
                                    {"origins", Json::array()},
                                    {"kind", kind},
                                    {"types", std::move(types)},
                                    {"attributes", Json::object()},
                                    {"inputs", Json::array()}});
  }

  std::map<std::string, TensorType> types_;
  std::map<std::string_view, Json> values_;  // a node's position, and the number of its result
  Json nodes_ = Json::array(), outputs_ = Json::array();
};

}  // namespace

Json describe_source(const ModelFlags& model) {
  onnx::Files files(model.path, FileKind::onnx, model.mmap);
  const Bytes file = files.main();
  Json stage = Source(onnx::parse_model(file.text()).graph,
                      value_types(files, {model.dims, model.examples, model.state}))
                   .stage();
  const auto modules = onnx::parse_modules(file.text());
  for (Json& node : stage["nodes"]) {
    if (const auto found = modules.find(node["name"].get<std::string>()); found != modules.end())
      node["modules"] = found->second;
  }
  return stage;
}

}  // namespace turnout::tools

#include "tools/inspect/contents.h"

#include <algorithm>

#include "base/computed_sizes.h"
#include "base/files.h"
#include "executor/draws.h"
#include "executor/plan_file.h"
#include "formats/arrays/archive.h"
#include "formats/onnx/header.h"
#include "formats/onnx/operators.h"
#include "ir/text.h"
#include "tools/inspect/declarations.h"
#include "tools/inspect/flat_graph.h"

namespace turnout::tools {
namespace {

using Counts = std::map<std::string, int64_t>;

Json to_json(const MetadataValue& value) {
  const auto convert = []<typename Type>(const Type& held) -> Json {
    if constexpr (std::is_same_v<Type, std::vector<MetadataValue>>) {
      Json items = Json::array();
      for (const MetadataValue& item : held) items.push_back(to_json(item));
      return items;
    } else {
      return held;
    }
  };
  return std::visit(convert, static_cast<const MetadataValue::variant&>(value));
}

Json to_json(const Metadata& metadata) {
  Json all = Json::object();
  for (const auto& [key, value] : metadata) all[key] = to_json(value);
  return all;
}

Json ports_of(const std::vector<Port>& ports) {
  Json all = Json::array();
  for (const auto& [name, type] : without_draws(ports))
    all.push_back({{"name", name}, {"type", shown(type)}});
  return all;
}

Json weight(std::string_view name, std::string_view type, const Extents& extents, int64_t bytes) {
  return {{"name", name},
          {"type", type},
          {"shape", extents},
          {"elements", element_count(extents)},
          {"bytes", bytes}};
}

Json weight(std::string_view name, const Array& array) {
  return weight(name, info(array.dtype()).name, array.extents(),
                static_cast<int64_t>(array.bytes().size()));
}

Json weight(const onnx::TensorProto& tensor) {
  if (std::ranges::any_of(tensor.extents, [](int64_t extent) { return extent < 0; }))
    fail(ErrorCode::invalid_file, "the tensor '{}' has a negative size", tensor.name);
  const auto [type, bits] = declared_element(tensor.element_type);
  const int64_t all_bits = checked_multiply(element_count(tensor.extents), bits);
  return weight(tensor.name, type, tensor.extents, ceil_divide(all_bits, 8).value());
}

void add_operators(const onnx::ModelProto& model, Json& contents) {
  Counts counts;
  std::set<std::string> unsupported;
  for (const onnx::GraphProto* graph : model.all_graphs()) {
    for (const onnx::NodeProto& node : graph->nodes) {
      const std::string type =
          fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.type);
      ++counts[type];
      if (!model.function_for(node) && !onnx::find_converter(node.domain, node.type))
        unsupported.insert(type);
    }
  }
  contents["operators"] = counts;
  contents["unsupported"] = unsupported;
}

Json describe_onnx(std::string_view file) {
  const onnx::ModelProto model = onnx::parse_model(file);
  const onnx::Header header = onnx::parse_header(file);
  Json contents = {{"kind", "ONNX model"},
                   {"producer", header.producer},
                   {"producer_version", header.producer_version},
                   {"graph", header.graph_name},
                   {"description", header.description},
                   {"model_version", header.model_version},
                   {"ir_version", header.ir_version},
                   {"opsets", Json::object()}};
  for (const auto& [domain, opset] : model.opsets)
    contents["opsets"][domain.empty() ? "ai.onnx" : std::string(domain)] = opset;

  Json weights = Json::array();
  std::set<std::string_view> stored;
  std::set<std::string_view> external_files;
  const auto add_weight = [&](const onnx::TensorProto& tensor) {
    weights.push_back(weight(tensor));
    stored.insert(tensor.name);
    if (tensor.is_external && tensor.external.contains("location"))
      external_files.insert(tensor.external.at("location"));
  };
  for (const onnx::GraphProto* graph : model.all_graphs()) {
    std::ranges::for_each(graph->initializers, add_weight);
    for (const onnx::SparseTensorProto& tensor : graph->sparse_initializers)
      add_weight(tensor.values);
  }
  contents["external_files"] = external_files;
  contents["inputs"] = contents["outputs"] = Json::array();
  for (const onnx::ValueInfoProto& input : model.graph.inputs) {
    if (!stored.contains(input.name))
      contents["inputs"].push_back({{"name", input.name}, {"type", type_text(input)}});
  }
  for (const onnx::ValueInfoProto& output : model.graph.outputs)
    contents["outputs"].push_back({{"name", output.name}, {"type", type_text(output)}});
  add_operators(model, contents);
  contents["weights"] = std::move(weights);
  contents["metadata"] = to_json(header.metadata);
  return contents;
}

Counts count_operations(const Graph& graph) {
  Counts counts;
  for (const FlatNode& flat : flatten(graph).nodes) {
    if (!flat.is_constant && flat.node->op != Op::input) ++counts[Labels().of(*flat.node)];
  }
  return counts;
}

Json describe_text_graph(std::string_view file) {
  const Graph graph = parse_graph(file);
  Json weights = Json::array();
  for (const FlatNode& flat : flatten(graph).nodes) {
    if (flat.node->op == Op::constant)
      weights.push_back(weight(flat.node->name, flat.node->as<op::Constant>().value));
  }
  return {{"kind", "text graph"},
          {"inputs", ports_of(graph.input_ports())},
          {"outputs", ports_of(graph.output_ports())},
          {"operators", count_operations(graph)},
          {"weights", std::move(weights)}};
}

/// The plans of one file differ only in their devices, so the first stands for all.
Json describe_plans(const std::vector<Plan>& plans) {
  Json targets = Json::array();
  for (const Plan& plan : plans) {
    std::vector<std::string> devices;
    for (const Plan::DeviceNeeds& device : plan.devices)
      devices.push_back(fmt::format("{} ({})", name_of(device.backend), device.architecture));
    targets.push_back(fmt::to_string(fmt::join(devices, " and ")));
  }
  const Plan& plan = plans[0];
  Json state = Json::object();
  for (const auto& [input, output] : plan.donations)
    state[plan.inputs[input].name] = plan.outputs[output].name;
  std::size_t bytes = 0;
  for (const Bytes& constant : plan.constants) bytes += constant.size();
  Json contents = {{"kind", "plan"},
                   {"targets", targets},
                   {"kernels", plan.code.size()},
                   {"weight_bytes", bytes},
                   {"state", state},
                   {"inputs", ports_of(plan.inputs)},
                   {"outputs", ports_of(plan.outputs)}};
  if (!plan.outlines.empty())
    contents["operators"] = count_operations(parse_graph(plan.outlines[0].text()));
  return contents;
}

Json describe_arrays(const NamedArrays& arrays, const Metadata& metadata) {
  Json weights = Json::array();
  for (const auto& [name, array] : arrays) weights.push_back(weight(name, array));
  return {{"kind", "arrays"}, {"weights", std::move(weights)}, {"metadata", to_json(metadata)}};
}

}  // namespace

Json describe_file(const std::filesystem::path& path, bool mmap) {
  if (has_extension(path, ".npy") || has_extension(path, ".pb"))
    return describe_arrays({{path.stem().string(), read_array(path, mmap)}}, {});
  if (has_extension(path, ".npz")) return describe_arrays(read_archive(path), {});
  for (const std::string_view extension : {".safetensors", ".index.json", ".gguf"}) {
    if (has_extension(path, extension))
      return describe_arrays(read_archive(path, mmap), read_metadata(path));
  }
  if (names_plan(path)) return describe_plans(load_plans(path, mmap));
  const bool is_onnx = names_onnx(path);
  const Bytes file = read_file(path, is_onnx ? FileKind::onnx : FileKind::text_graph, mmap);
  return with_context(path.string(), [&] {
    return is_onnx ? describe_onnx(file.text()) : describe_text_graph(file.text());
  });
}

}  // namespace turnout::tools

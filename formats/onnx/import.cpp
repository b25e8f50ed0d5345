#include "formats/onnx/import.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/suggest.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/order.h"

namespace turnout {
namespace onnx {
namespace {

int64_t opset_of(const ModelProto& model, std::string_view domain) {
  const auto found = model.opsets.find(domain);
  if (found != model.opsets.end()) return found->second;
  return 0;
}

std::string describe_unsupported(const ModelProto& model,
                                 const std::vector<const NodeProto*>& nodes) {
  constexpr std::size_t most_names = 3;
  const NodeProto& first = *nodes.front();
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(nodes.size(), most_names); ++i) {
    names.push_back(fmt::format("'{}'", nodes[i]->label()));
  }
  if (nodes.size() > most_names) names.push_back(fmt::format("{} more", nodes.size() - most_names));
  const int64_t opset = opset_of(model, first.domain);
  return fmt::format(
      "{} ({} {}) at {}", first.type, first.domain.empty() ? "ai.onnx" : first.domain,
      opset == 0 ? "without an opset" : fmt::format("opset {}", opset), fmt::join(names, ", "));
}

void check_operators(const ModelProto& model) {
  const bool too_old = opset_of(model, "") < oldest_opset;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const NodeProto*>> missing;
  for (const NodeProto& node : model.nodes) {
    if (!node.domain.empty() || too_old || !find_converter(node.type)) {
      missing[{node.domain, node.type}].push_back(&node);
    }
  }
  if (missing.empty()) return;
  std::vector<std::string> entries;
  for (const auto& entry : missing) entries.push_back(describe_unsupported(model, entry.second));
  fail(ErrorCode::unsupported, "unsupported operators{}: {}",
       too_old ? fmt::format(" (the oldest supported ai.onnx opset is {})", oldest_opset) : "",
       fmt::join(entries, "; "));
}

/// Makes the sizes of the model's inputs.
class Dimensions {
 public:
  Dimensions(const ModelProto& model, const ImportOptions& options) : options_(options) {
    for (const ValueInfoProto& input : model.inputs) {
      if (!input.shape) continue;
      for (const Dimension& dimension : *input.shape) taken_.emplace(dimension.name);
    }
  }

  Size size(const Dimension& dimension, std::string_view input, std::size_t axis) {
    if (dimension.value >= 0) return dimension.value;
    std::string name(dimension.name);
    if (name.empty() || name == "?") {
      name = fmt::format("{}_{}", input, axis);
      while (!taken_.insert(name).second) name += '_';
    }
    used_.insert(name);
    const auto given = options_.dims.find(name);
    const Interval bounds = given == options_.dims.end() ? Interval{} : given->second;
    if (bounds.low < 0 || bounds.low > bounds.high) {
      fail(ErrorCode::invalid_argument, "{}..{} is not a range of sizes for '{}'", bounds.low,
           bounds.high, name);
    }
    return bounds.low == bounds.high ? Size(bounds.low) : Size(Symbol{name, bounds});
  }

  void check_options() const {
    for (const auto& entry : options_.dims) {
      if (used_.contains(entry.first)) continue;
      fail(ErrorCode::invalid_argument, "the model has no size '{}'; its sizes are [{}]{}",
           entry.first, fmt::join(used_, ", "),
           did_you_mean(entry.first, std::vector(used_.begin(), used_.end())));
    }
  }

 private:
  const ImportOptions& options_;
  std::set<std::string> taken_, used_;
};

class Importer {
 public:
  Importer(const ModelProto& model, TensorLoader& tensors, Graph& graph)
      : model_(model), tensors_(tensors), builder_(graph) {
    for (const TensorProto& tensor : model.initializers) {
      expect(initializers_.emplace(tensor.name, &tensor).second, "'{}' is defined twice",
             tensor.name);
    }
    for (const NodeProto& node : model.nodes) read_.insert(node.inputs.begin(), node.inputs.end());
    for (const ValueInfoProto& output : model.outputs) read_.insert(output.name);
    read_.erase("");
  }

  void run(const ImportOptions& options) {
    Dimensions dimensions(model_, options);
    for (const ValueInfoProto& input : model_.inputs) {
      if (initializers_.contains(input.name)) continue;
      with_context(fmt::format("input '{}'", input.name), [&] { add_input(input, dimensions); });
    }
    dimensions.check_options();
    for (const NodeProto& node : model_.nodes) {
      with_context(fmt::format("node '{}' ({})", node.label(), node.type), [&] { add_node(node); });
    }
    std::set<std::string_view> listed;
    for (const ValueInfoProto& output : model_.outputs) {
      if (!listed.insert(output.name).second) continue;
      builder_.graph().add_output(std::string(output.name), find(output.name));
    }
  }

 private:
  void define(std::string_view name, Value value) {
    expect(!initializers_.contains(name) && values_.emplace(name, value).second,
           "'{}' is defined twice", name);
  }

  /// An initializer enters the graph when it is first read.
  Value find(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto tensor = initializers_.find(name);
    expect(tensor != initializers_.end(), "no node, input or initializer defines '{}'", name);
    builder_.set_name(std::string(name));
    return values_[name] = with_context(fmt::format("initializer '{}'", name), [&] {
             return builder_.constant(tensors_.load(*tensor->second));
           });
  }

  void add_input(const ValueInfoProto& input, Dimensions& dimensions) {
    if (input.element_type == 0) fail(ErrorCode::unsupported, "only tensors are supported");
    if (!input.shape) fail(ErrorCode::unsupported, "the model does not give its rank");
    TensorType type{to_dtype(input.element_type), {}};
    for (const Dimension& dimension : *input.shape) {
      type.shape.push_back(dimensions.size(dimension, input.name, type.shape.size()));
    }
    define(input.name, builder_.input(std::string(input.name), type));
  }

  void add_node(const NodeProto& node) {
    std::vector<std::optional<Value>> inputs;
    for (const std::string_view name : node.inputs) {
      inputs.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
    }
    std::vector<bool> wanted;
    for (const std::string_view name : node.outputs) wanted.push_back(read_.contains(name));

    builder_.set_name(std::string(node.label()));
    Call call(builder_, tensors_, node, opset_of(model_, ""), std::move(inputs), std::move(wanted));
    call.set_output(0, find_converter(node.type)(builder_, call));
    auto name = node.outputs.begin();
    for (const std::optional<Value>& output : call.finish()) {
      if (output && !name->empty()) define(*name, *output);
      ++name;
    }
  }

  const ModelProto& model_;
  TensorLoader& tensors_;
  GraphBuilder builder_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
  std::unordered_map<std::string_view, Value> values_;
  std::unordered_set<std::string_view> read_;
};

}  // namespace
}  // namespace onnx

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  const Bytes file = Bytes::map_file(path);
  try {
    onnx::ModelProto model = onnx::parse_model(file.text());
    onnx::check_operators(model);
    onnx::sort_nodes(model.nodes);
    onnx::TensorLoader tensors(file, path.parent_path());
    Graph graph;
    onnx::Importer(model, tensors, graph).run(options);
    return graph;
  } catch (const Error& error) {
    // Names come from the file, and may hold line breaks.
    std::string message = fmt::format("'{}': {}", path.string(), error.what());
    std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, '?');
    throw Error(error.code(), message);
  }
}

}  // namespace turnout

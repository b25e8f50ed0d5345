#include "formats/onnx/support.h"

#include <algorithm>
#include <array>
#include <set>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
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

}  // namespace

void expect_supported_operators(const ModelProto& model) { OperatorCheck(model).throw_if_any(); }

}  // namespace turnout::onnx

#pragma once

#include <optional>

#include "base/error.h"
#include "formats/onnx/model.h"
#include "formats/onnx/tensors.h"
#include "ir/builder.h"

namespace turnout::onnx {

/// A node as its converter sees it. Each getter checks what it returns and notes that it was read,
/// so that an input or attribute which no converter knows cannot go unnoticed.
class Call {
 public:
  /// `wanted` says for each output whether the model reads it.
  Call(GraphBuilder& builder, TensorLoader& tensors, const NodeProto& node, int64_t opset,
       std::vector<std::optional<Value>> inputs, std::vector<bool> wanted);

  int64_t opset() const { return opset_; }

  bool has_input(std::size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Value input(std::size_t index);
  /// An input that must have at least this rank.
  Value input_of_rank(std::size_t index, int64_t least_rank);
  /// At least one.
  Values all_inputs();
  /// The elements of an integer input, which may be symbolic and of unknown sign.
  Shape sizes(std::size_t index);
  /// The same for an input of one element.
  Size size(std::size_t index);
  /// The same as `sizes`, for elements that must not be negative.
  Shape shape(std::size_t index);
  /// The elements of an integer input that must be known when compiling.
  Extents constants(std::size_t index);
  /// The attribute `axes` before opset `input_since`, and the input at `index` from then on.
  std::optional<Extents> axes(std::size_t index, int64_t input_since);

  bool has(std::string_view name) const;
  // Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  Extents integers(std::string_view name, const std::optional<Extents>& fallback = {});
  double real(std::string_view name, std::optional<float> fallback = {});
  std::vector<double> reals(std::string_view name);
  std::string_view text(std::string_view name, std::string_view fallback);
  Array tensor(std::string_view name);
  bool flag(std::string_view name, bool fallback = false);
  /// For an attribute that has no bearing on any supported result.
  void ignore(std::string_view name);

  std::size_t output_count() const { return outputs_.size(); }
  bool wants(std::size_t index) const { return index < wanted_.size() && wanted_[index]; }
  void set_output(std::size_t index, Value value) { outputs_.at(index) = value; }

  /// Fails the import, or else the run, unless `zero` is 0. Each `{}` shows the next of `shown`.
  void require(const Size& zero, std::string_view message, Shape shown = {});

  /// Throws if anything was left unread, or if a wanted output was not made.
  std::vector<std::optional<Value>> finish();

 private:
  const AttributeProto& attribute(std::string_view name, AttributeProto::Kind kind,
                                  std::string_view expected);

  GraphBuilder& builder_;
  TensorLoader& tensors_;
  const NodeProto& node_;
  int64_t opset_;
  std::vector<std::optional<Value>> inputs_, outputs_;
  std::vector<bool> wanted_, inputs_read_, attributes_read_;
};

template <typename... Args>
void expect(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(ErrorCode::invalid_graph, format, std::forward<Args>(args)...);
}

}  // namespace turnout::onnx

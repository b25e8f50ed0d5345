#pragma once

#include <optional>

#include "base/error.h"
#include "formats/onnx/scope.h"
#include "lazy/building.h"

namespace turnout::onnx {

/// A node as its converter sees it. Each getter checks what it returns and notes that it was read,
/// so that an input or attribute which no converter knows cannot go unnoticed. While it lives,
/// operations on tensors go into the graph.
class Call {
 public:
  /// `wanted` says for each output whether the model reads it.
  Call(Scope& scope, const NodeProto& node, Items inputs, std::vector<bool> wanted);

  /// Of the node's own domain.
  int64_t opset() const { return opset_; }
  const Context& context() const { return scope_.context(); }

  std::size_t input_count() const { return inputs_.size(); }
  bool has_input(std::size_t index) const {
    return index < inputs_.size() && inputs_[index].kind != Item::Kind::absent;
  }
  /// Whether it is an input of the model that a session keeps between runs.
  bool is_state(std::size_t index) const {
    return has_input(index) && context().state &&
           context().state->contains(std::string(node_.inputs[index]));
  }
  /// One of a narrow type is refused, unless `element_type` is asked for it too or the operator
  /// only moves elements.
  Value input(std::size_t index);
  Tensor tensor(std::size_t index) { return building_.tensor_of(input(index)); }
  Tensor tensor(std::size_t index, int64_t rank);
  Tensor tensor_of_least_rank(std::size_t index, int64_t rank);
  /// One whose last size decides the structure of the result. Unless that size is fixed, the
  /// example inputs give it.
  Tensor tensor_of_fixed_width(std::size_t index, int64_t least_rank = 1);
  /// As `has_input`, for operators where an empty input stands for one that is left out.
  bool has_elements(std::size_t index);
  std::optional<Tensor> optional(std::size_t index);
  ElementType element_type(std::size_t index);
  /// An input of any kind; absent if it is left out.
  Item item(std::size_t index);
  /// At least one.
  Values all_inputs();
  Tensors tensors();
  /// The elements of an integer input, which may be symbolic and of unknown sign.
  Shape sizes(std::size_t index);
  /// The same for an input of one element.
  Size size(std::size_t index);
  /// The same as `sizes`, for elements that must not be negative.
  Shape shape(std::size_t index);
  /// The elements of an integer or boolean input that must be known when compiling. Unless it is
  /// a constant, the example inputs give them.
  Extents constants(std::size_t index);
  /// The same for any small value, which messages call `what`.
  Extents constants(Value value, std::string_view what);
  /// The attribute `axes` before opset `input_since`, and the input at `index` from then on.
  std::optional<Extents> axes(std::size_t index, int64_t input_since);

  bool has(std::string_view name) const;
  // Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  int64_t positive_integer(std::string_view name);
  Extents integers(std::string_view name, const std::optional<Extents>& fallback = {});
  double real(std::string_view name, std::optional<float> fallback = {});
  std::vector<double> reals(std::string_view name);
  std::string_view text(std::string_view name, std::string_view fallback);
  /// A string that must be one of `choices`. The first is its default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  std::vector<std::string_view> texts(std::string_view name);
  /// Dense or sparse.
  Array array(std::string_view name);
  ElementType tensor_type(std::string_view name);
  Closure graph(std::string_view name);
  bool flag(std::string_view name, bool fallback = false);
  /// For an attribute that has no bearing on any supported result.
  void ignore(std::string_view name);

  std::size_t output_count() const { return outputs_.size(); }
  bool wants(std::size_t index) const { return index < wanted_.size() && wanted_[index]; }
  /// An output that the node lacks is dropped.
  void set_output(std::size_t index, Value value) { set_output(index, Item::of(value)); }
  void set_output(std::size_t index, const Tensor& x) {
    if (index < outputs_.size()) set_output(index, building_.value_of(x));
  }
  void set_output(std::size_t index, Item item);
  /// Says that the first output holds the bytes of this type.
  void set_narrow(Narrow narrow) { narrow_ = narrow; }

  /// Fails the import, or else the run, unless `zero` is 0. Each `{}` shows the next of `shown`.
  void require(const Size& zero, std::string_view message, Shape shown = {});

  /// Throws if anything was left unread, or if a wanted output was not made.
  Items finish();

 private:
  const AttributeProto& attribute(std::string_view name, AttributeProto::Kind kind,
                                  std::string_view expected);

  Scope& scope_;
  GraphBuilder& builder_;
  lazy::Building building_;
  const NodeProto& node_;
  int64_t opset_;
  Items inputs_;
  std::vector<std::optional<Item>> outputs_;
  std::vector<bool> wanted_, inputs_read_, types_read_, attributes_read_;
  Narrow narrow_ = Narrow::none;
};

template <typename... Args>
void expect(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(ErrorCode::invalid_graph, format, std::forward<Args>(args)...);
}

}  // namespace turnout::onnx

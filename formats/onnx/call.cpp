#include "formats/onnx/call.h"

#include <algorithm>

#include "ir/constants.h"

namespace turnout::onnx {

using Kind = AttributeProto::Kind;

Call::Call(GraphBuilder& builder, TensorLoader& tensors, const NodeProto& node, int64_t opset,
           std::vector<std::optional<Value>> inputs, std::vector<bool> wanted)
    : builder_(builder),
      tensors_(tensors),
      node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      outputs_(node.outputs.size()),
      wanted_(std::move(wanted)),
      inputs_read_(inputs_.size()),
      attributes_read_(node.attributes.size()) {
  expect(!outputs_.empty(), "it has no output");
}

Value Call::input(std::size_t index) {
  const std::optional<Value> value = index < inputs_.size() ? inputs_[index] : std::nullopt;
  if (!value) fail(ErrorCode::invalid_graph, "input {} is missing", index);
  inputs_read_[index] = true;
  return *value;
}

Value Call::input_of_rank(std::size_t index, int64_t least_rank) {
  const Value value = input(index);
  expect(builder_.rank(value) >= least_rank, "'{}' needs rank {} or more, found rank {}",
         node_.inputs[index], least_rank, builder_.rank(value));
  return value;
}

Values Call::all_inputs() {
  Values values{input(0)};
  for (std::size_t i = 1; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

Shape Call::sizes(std::size_t index) { return builder_.read_sizes(input(index)); }

Size Call::size(std::size_t index) {
  const Shape list = sizes(index);
  expect(list.size() == 1, "'{}' needs one element, found {}", node_.inputs[index], list.size());
  return list[0];
}

Shape Call::shape(std::size_t index) {
  Shape list = sizes(index);
  for (Size& size : list) {
    require(min(size, 0), "a size is negative: {}", {size});
    size = max(size, 0);  // tells later arithmetic the sign
  }
  return list;
}

Extents Call::constants(std::size_t index) {
  const Value value = input(index);
  if (element_count(builder_.shape(value)) == 0) return {};
  const std::optional<Shape> known = known_sizes(builder_.graph(), value);
  if (!known || !is_static(*known)) {
    fail(ErrorCode::unsupported, "'{}' must be a short list of integers known when compiling",
         node_.inputs[index]);
  }
  return evaluate(*known);
}

std::optional<Extents> Call::axes(std::size_t index, int64_t input_since) {
  if (opset_ < input_since) return has("axes") ? std::optional(integers("axes")) : std::nullopt;
  return has_input(index) ? std::optional(constants(index)) : std::nullopt;
}

bool Call::has(std::string_view name) const {
  return std::ranges::find(node_.attributes, name, &AttributeProto::name) != node_.attributes.end();
}

const AttributeProto& Call::attribute(std::string_view name, Kind kind, std::string_view expected) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  expect(found != node_.attributes.end(), "attribute '{}' is missing", name);
  expect(found->kind == kind, "attribute '{}' must be {}", name, expected);
  attributes_read_[found - node_.attributes.begin()] = true;
  return *found;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, Kind::integer, "an integer").integer;
}

Extents Call::integers(std::string_view name, const std::optional<Extents>& fallback) {
  if (fallback && !has(name)) return *fallback;
  return attribute(name, Kind::integers, "a list of integers").integers;
}

double Call::real(std::string_view name, std::optional<float> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, Kind::real, "a float").real;
}

std::vector<double> Call::reals(std::string_view name) {
  return attribute(name, Kind::reals, "a list of floats").reals;
}

std::string_view Call::text(std::string_view name, std::string_view fallback) {
  return has(name) ? attribute(name, Kind::text, "a string").text : fallback;
}

Array Call::tensor(std::string_view name) {
  return tensors_.load(attribute(name, Kind::tensor, "a tensor").tensor);
}

bool Call::flag(std::string_view name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

void Call::ignore(std::string_view name) {
  for (std::size_t i = 0; i < node_.attributes.size(); ++i) {
    if (node_.attributes[i].name == name) attributes_read_[i] = true;
  }
}

void Call::require(const Size& zero, std::string_view message, Shape shown) {
  if (zero == 0) return;
  // The importer names the node in errors that it sees; a run has only the message.
  const std::string context =
      zero.is_constant() ? "" : fmt::format("node '{}' ({}): ", node_.label(), node_.type);
  builder_.graph().require({zero, context + std::string(message), std::move(shown)});
}

std::vector<std::optional<Value>> Call::finish() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    expect(inputs_read_[i] || !inputs_[i], "input {} ('{}') is not expected in opset {}", i,
           node_.inputs[i], opset_);
  }
  for (std::size_t i = 0; i < attributes_read_.size(); ++i) {
    if (attributes_read_[i]) continue;
    fail(ErrorCode::unsupported, "attribute '{}' is not supported in opset {}",
         node_.attributes[i].name, opset_);
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (!wanted_[i] || outputs_[i]) continue;
    fail(ErrorCode::unsupported, "output {} ('{}') is not supported", i, node_.outputs[i]);
  }
  return outputs_;
}

}  // namespace turnout::onnx

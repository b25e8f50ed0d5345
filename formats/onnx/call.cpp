#include "formats/onnx/call.h"

#include <algorithm>

#include "turnout/operations.h"

namespace turnout::onnx {

using Kind = AttributeProto::Kind;

namespace {

/// These give elements of their inputs as they are, whatever the type.
bool only_moves(std::string_view type) {
  constexpr auto types = std::to_array<std::string_view>(
      {"Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements",
       "GatherND", "Identity", "Pad", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze",
       "Tile", "Transpose", "Unsqueeze"});
  return std::ranges::find(types, type) != types.end();
}

}  // namespace

Call::Call(Scope& scope, const NodeProto& node, Items inputs, std::vector<bool> wanted)
    : scope_(scope),
      builder_(scope.builder()),
      building_(builder_),
      node_(node),
      opset_(scope.context().opsets.contains(node.domain) ? scope.context().opsets.at(node.domain)
                                                          : 1),
      inputs_(std::move(inputs)),
      outputs_(node.outputs.size()),
      wanted_(std::move(wanted)),
      inputs_read_(inputs_.size()),
      types_read_(inputs_.size()),
      attributes_read_(node.attributes.size()) {
  expect(!outputs_.empty(), "it has no output");
}

Value Call::input(std::size_t index) {
  if (!has_input(index)) fail(ErrorCode::invalid_graph, "input {} is missing", index);
  inputs_read_[index] = true;
  return with_context(fmt::format("'{}'", node_.inputs[index]),
                      [&] { return inputs_[index].tensor(); });
}

ElementType Call::element_type(std::size_t index) {
  const DType dtype = builder_.dtype(input(index));
  types_read_[index] = true;
  return {dtype, inputs_[index].narrow};
}

Item Call::item(std::size_t index) {
  if (index >= inputs_.size()) return {};
  inputs_read_[index] = types_read_[index] = true;
  return inputs_[index];
}

void Call::set_output(std::size_t index, Item item) {
  if (index < outputs_.size()) outputs_[index] = std::move(item);
}

Tensor Call::tensor(std::size_t index, int64_t rank) {
  const Tensor x = tensor(index);
  expect(x.ndim() == rank, "'{}' needs rank {}, found {}", node_.inputs[index], rank, x.shape());
  return x;
}

Tensor Call::tensor_of_least_rank(std::size_t index, int64_t rank) {
  const Tensor x = tensor(index);
  expect(x.ndim() >= rank, "'{}' needs rank {} or more, found rank {}", node_.inputs[index], rank,
         x.ndim());
  return x;
}

Tensor Call::tensor_of_fixed_width(std::size_t index, int64_t least_rank) {
  Tensor x = tensor_of_least_rank(index, least_rank);
  Integers shape = x.shape();
  if (shape.back().is_constant()) return x;
  shape.back() = constants(builder_.sizes({shape.back()}, {}),
                           fmt::format("the last size of input {}", index))[0];
  return reshape(x, shape);
}

bool Call::has_elements(std::size_t index) {
  return has_input(index) && !is_certain(tensor(index).size() == 0);
}

std::optional<Tensor> Call::optional(std::size_t index) {
  return has_input(index) ? std::optional(tensor(index)) : std::nullopt;
}

Tensors Call::tensors() {
  Tensors all;
  for (const Value value : all_inputs()) all.push_back(building_.tensor_of(value));
  return all;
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
  Shape list = builder_.read_sizes(input(index), 0);
  for (Size& size : list) {
    require(min(size, 0), "a size is negative: {}", {size});
    size = max(size, 0);  // tells later arithmetic the sign
  }
  return list;
}

Extents Call::constants(std::size_t index) {
  const Value value = input(index);
  return constants(value, fmt::format("'{}'", node_.inputs[index]));
}

Extents Call::constants(Value value, std::string_view what) {
  const DType dtype = builder_.dtype(value);
  expect(is_integer(dtype) || dtype == DType::boolean, "{} must hold integers, found {}", what,
         dtype);
  return scope_.context().assumptions.settle(builder_, value, what);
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

int64_t Call::positive_integer(std::string_view name) {
  const int64_t value = integer(name);
  expect(value > 0, "{} is {}, expected 1 or more", name, value);
  // So that sums and products of two such numbers need no check.
  expect(value <= INT32_MAX, "{} is {}, expected less than 2^31", name, value);
  return value;
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) {
  const std::string_view chosen = text(name, *choices.begin());
  expect(std::ranges::count(choices, chosen) > 0, "{} is '{}', expected one of '{}'", name, chosen,
         fmt::join(choices, "', '"));
  return chosen;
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

std::vector<std::string_view> Call::texts(std::string_view name) {
  return attribute(name, Kind::texts, "a list of strings").texts;
}

Array Call::array(std::string_view name) {
  TensorLoader& tensors = scope_.context().tensors;
  if (!name.starts_with("sparse"))
    return tensors.load(attribute(name, Kind::tensor, "a tensor").tensor);
  const auto& sparse = attribute(name, Kind::sparse, "a sparse tensor").sparse;
  expect(sparse != nullptr, "attribute '{}' is empty", name);
  return to_dense(tensors, *sparse);
}

ElementType Call::tensor_type(std::string_view name) {
  return to_element_type(attribute(name, Kind::tensor, "a tensor").tensor.element_type);
}

Closure Call::graph(std::string_view name) {
  const auto& graph = attribute(name, Kind::graph, "a graph").graph;
  expect(graph != nullptr, "attribute '{}' is empty", name);
  return {scope_, *graph};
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

Items Call::finish() {
  const bool moves = only_moves(node_.type);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    expect(inputs_read_[i] || !has_input(i), "input {} ('{}') is not expected in opset {}", i,
           node_.inputs[i], opset_);
    if (inputs_[i].narrow != Narrow::none && !types_read_[i] && !moves)
      fail(ErrorCode::unsupported, "'{}' is of ONNX element type {}, which it does not take",
           node_.inputs[i], static_cast<int>(inputs_[i].narrow));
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
  Items items;
  for (const std::optional<Item>& output : outputs_) {
    Item& item = items.emplace_back(output.value_or(Item{}));
    if (moves && !inputs_.empty()) item.narrow = inputs_[0].narrow;
  }
  if (narrow_ != Narrow::none) items[0].narrow = narrow_;
  return items;
}

}  // namespace turnout::onnx

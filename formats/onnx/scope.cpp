#include "formats/onnx/scope.h"

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "formats/onnx/draws.h"
#include "formats/onnx/operators.h"
#include "ir/views.h"

namespace turnout::onnx {
namespace {

bool is_made_from_nothing(const Graph& graph, Value value) {
  const Node& base = graph.node(view_base(graph, value));
  return base.inputs.empty() && base.op != Op::input;
}

Value make_again(Graph& inner, const Graph& outer, Value value) {
  Values chain = {value};
  while (!outer.node(chain.back()).inputs.empty())
    chain.push_back(outer.node(chain.back()).inputs[0]);
  for (const Value link : std::views::reverse(chain)) {
    Node node = outer.node(link);
    if (!node.inputs.empty()) node.inputs = {value};
    value = inner.add(std::move(node));
  }
  return value;
}

Context nested(Context context) {
  if (++context.depth > limits::nesting)
    fail(ErrorCode::unsupported, "functions and subgraphs nest deeper than {}", limits::nesting);
  return context;
}

}  // namespace

Scope::Scope(Context context, GraphBuilder& builder, const GraphProto& graph)
    : context_(std::move(context)), builder_(builder), graph_(graph) {
  for (const TensorProto& tensor : graph.initializers)
    expect(initializers_.emplace(tensor.name, &tensor).second, "'{}' is defined twice",
           tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers)
    expect(initializers_.emplace(tensor.values.name, &tensor).second, "'{}' is defined twice",
           tensor.values.name);
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : node.reads()) read_.insert(name);
  }
  for (const ValueInfoProto& output : graph.outputs) read_.insert(output.name);
  read_.erase("");
}

void Scope::add_draws(Value draws) { context_.streams = streams_in_run(builder_, draws); }

void Scope::define_input(std::string_view name, Item item) {
  expect(items_.emplace(name, std::move(item)).second, "'{}' is defined twice", name);
}

Item Scope::find(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  const auto found = initializers_.find(name);
  expect(found != initializers_.end(), "no node, input or initializer defines '{}'", name);
  const auto* const* sparse = std::get_if<const SparseTensorProto*>(&found->second);
  const TensorProto& tensor = sparse ? (*sparse)->values : *std::get<0>(found->second);
  return items_[name] = with_context(fmt::format("initializer '{}'", name), [&] {
           GraphBuilder named(builder_.graph());
           named.set_name(std::string(name));
           Item item = Item::of(named.constant(sparse ? to_dense(context_.tensors, **sparse)
                                                      : context_.tensors.load(tensor)));
           item.narrow = to_element_type(tensor.element_type).narrow;
           return item;
         });
}

Items Scope::run() {
  const uint64_t around = context_.place;
  for (const NodeProto& node : graph_.nodes) {
    context_.place = random_place(around, &node - graph_.nodes.data());
    with_context(fmt::format("node '{}' ({})", node.label(), node.type),
                 [&] { add_node(resolved(node)); });
  }
  Items outputs;
  for (const ValueInfoProto& output : graph_.outputs) outputs.push_back(find(output.name));
  return outputs;
}

NodeProto Scope::resolved(NodeProto node) const {
  for (AttributeProto& attribute : std::exchange(node.attributes, {})) {
    if (attribute.reference.empty()) {
      node.attributes.push_back(std::move(attribute));
    } else if (const auto given = std::ranges::find(context_.attributes, attribute.reference,
                                                    &AttributeProto::name);
               given != context_.attributes.end()) {
      node.attributes.emplace_back(*given).name = attribute.name;
    }
  }
  return node;
}

void Scope::add_node(const NodeProto& node) {
  if (--context_.operators_left < 0)
    fail(ErrorCode::unsupported, "its loops and branches nest too deeply to settle their sizes");
  Items inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(find(name));
  Items outputs;
  if (const FunctionProto* function = context_.model.function_for(node)) {
    outputs = call_function(*function, node, std::move(inputs));
  } else {
    std::vector<bool> wanted;
    for (const std::string_view name : node.outputs) wanted.push_back(read_.contains(name));
    builder_.set_name(context_.prefix + std::string(node.label()));
    Call call(*this, node, std::move(inputs), std::move(wanted));
    const Converter& converter = *find_converter(node.domain, node.type);
    if (const auto* formula = std::get_if<Formula>(&converter)) {
      call.set_output(0, (*formula)(call));
    } else if (const Value first = std::get<Translation>(converter)(builder_, call);
               first.node >= 0) {
      call.set_output(0, first);
    }
    outputs = call.finish();
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    expect(!initializers_.contains(node.outputs[i]), "'{}' is defined twice", node.outputs[i]);
    define_input(node.outputs[i], std::move(outputs[i]));
  }
}

Items Scope::call_function(const FunctionProto& function, const NodeProto& node, Items inputs) {
  const GraphProto& body = function.body;
  expect(inputs.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
         "the function has {} inputs and {} outputs", body.inputs.size(), body.outputs.size());
  Context context = nested(context_);
  for (const auto& [domain, version] : function.opsets) context.opsets[domain] = version;
  context.attributes = node.attributes;
  context.attributes.insert(context.attributes.end(), function.defaults.begin(),
                            function.defaults.end());
  context.prefix += fmt::format("{}/", node.label());
  Scope inner(std::move(context), builder_, body);
  inputs.resize(body.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inner.define_input(body.inputs[i].name, std::move(inputs[i]));
  return inner.run();
}

Closure::Closure(Scope& outer, const GraphProto& graph)
    : outer_(outer),
      graph_(graph),
      draws_(outer.context().streams && may_draw(outer.context().model, graph)) {
  for (const std::string_view name : graph.captured) captured_.push_back(outer.find(name));
  if (const std::optional<Value>& streams = outer.context().streams; streams && draws_)
    captured_.push_back(Item::of(*streams));
  for (const Value value : flatten(captured_)) {
    if (!is_made_from_nothing(outer.builder().graph(), value)) operands_.push_back(value);
  }
}

Items Closure::call(GraphBuilder& inner, std::span<const Value> passed, const Items& arguments,
                    std::optional<Value> pass) const {
  const Graph& outer = outer_.builder().graph();
  Values values = flatten(captured_);
  auto next = passed.begin();
  for (Value& value : values)
    value = is_made_from_nothing(outer, value) ? make_again(inner.graph(), outer, value) : *next++;
  inner.set_name(outer_.builder().name());
  return run(inner, unflatten(forms_of(outer, captured_), values), arguments, pass);
}

Items Closure::run(GraphBuilder& builder, const Items& captured, const Items& arguments,
                   std::optional<Value> pass) const {
  expect(arguments.size() == graph_.inputs.size(), "its subgraph has {} inputs, expected {}",
         graph_.inputs.size(), arguments.size());
  Context context = nested(outer_.context());
  context.streams.reset();
  if (draws_) {
    const Value streams = captured.back().tensor();
    context.streams = pass ? streams_in_pass(builder, streams, *pass) : streams;
  }
  Scope scope(std::move(context), builder, graph_);
  for (std::size_t i = 0; i < graph_.captured.size(); ++i)
    scope.define_input(graph_.captured[i], captured[i]);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    scope.define_input(graph_.inputs[i].name, arguments[i]);
  const std::string name = builder.name();
  Items outputs = scope.run();
  builder.set_name(name);
  return outputs;
}

}  // namespace turnout::onnx

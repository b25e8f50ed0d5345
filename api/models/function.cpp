#include "api/models/function.h"

#include <algorithm>
#include <atomic>

#include "base/suggest.h"
#include "executor/allocator.h"
#include "executor/draws.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "passes/transforms/compute.h"
#include "turnout/operations.h"
#include "turnout/random.h"

namespace turnout {
namespace {

/// The weights of a text graph are its float constants that have a name of their own.
FunctionOutline outline_of(const Graph& graph) {
  FunctionOutline outline{.draws = has_draws(graph.input_ports())};
  for (const auto& [name, type] : without_draws(graph.input_ports()))
    outline.inputs[name] = type.dtype;
  std::multiset<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::constant || node.op == Op::input) names.insert(node.name);
  }
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::constant && is_inexact(node.type().dtype) && !node.name.empty() &&
        names.count(node.name) == 1)
      outline.weights[node.name] = node.as<op::Constant>().value;
  }
  return outline;
}

/// As `add_onnx`. Each symbol of an input becomes the size that is given there.
std::vector<Output> add_text(GraphBuilder& builder, std::string_view text,
                             const NamedValues& given) {
  std::map<std::string, Size> sizes;
  for (const auto& [name, type] : parse_graph(text).input_ports()) {
    if (!given.contains(name)) fail(ErrorCode::invalid_argument, "input '{}' is missing", name);
    const Shape shape = builder.shape(given.at(name));
    if (shape.size() != type.shape.size())
      conform(builder, given.at(name), type, fmt::format("input '{}'", name));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const Symbol* symbol = type.shape[axis].as_symbol())
        sizes.emplace(symbol->name, shape[axis]);
    }
  }
  const Graph declared = parse_graph(text, [&](Symbol symbol) {
    if (sizes.contains(symbol.name)) return sizes.at(symbol.name);
    symbol.name += fmt::format("@{}", builder.graph().nodes().size());  // each call binds its own
    return Size(symbol);
  });
  const auto is_given = [&](const Node& node) {
    return node.op == Op::input || (node.op == Op::constant && given.contains(node.name));
  };
  const Graph graph = rewrite(declared, [&](GraphBuilder& b, const Node& node, int) {
    return is_given(node) ? std::optional(Values{b.input(node.name, node.type())}) : std::nullopt;
  });
  Values arguments;
  for (const auto& [name, type] : graph.input_ports())
    arguments.push_back(conform(builder, given.at(name), type, fmt::format("'{}'", name)));
  std::vector<Output> outputs;
  for (const Value value : inline_graph(builder.graph(), graph, arguments))
    outputs.push_back({graph.outputs()[outputs.size()].name, value});
  return outputs;
}

template <typename Known>
void expect_known(const NamedTensors& given, const Known& known, std::string_view role) {
  for (const auto& entry : given) {
    if (known.contains(entry.first)) continue;
    std::vector<std::string> names;
    for (const auto& other : known) names.push_back(other.first);
    fail(ErrorCode::invalid_argument, "the model has no {} '{}'{}", role, entry.first,
         did_you_mean(entry.first, names));
  }
}

/// Whether `x` becomes a `dtype` as an operand beside one would.
bool promotes_to(const Tensor& x, DType dtype) {
  return x.dtype() != dtype && result_type({Tensor(Array(dtype, {0})), x}) == dtype;
}

}  // namespace

ModelFunction::ModelFunction(std::shared_ptr<onnx::Files> files, const LoadOptions& options)
    : files_(std::move(files)), compute_(options.compute) {
  files_->keep_in_memory(true);
  outline_ = files_->kind() == FileKind::onnx ? outline_onnx(*files_)
                                              : outline_of(parse_graph(files_->main().text()));
  const bool is_pinned = options.device != "auto" && options.device.find(',') == std::string::npos;
  if (is_pinned) pin_ = &lazy::place_of(options.device);
  for (const auto& [name, array] : outline_.weights)
    weights_.emplace(name, is_pinned ? Tensor(array).to(options.device) : Tensor(array));
}

/// New tensors on the same memory, so that one which is donated takes nothing from the model.
NamedTensors ModelFunction::weights() const {
  NamedTensors shared;
  for (const auto& [name, weight] : weights_)
    shared.emplace(name, lazy::holding(lazy::value_of(weight), pin_));
  return shared;
}

NamedTensors ModelFunction::call(NamedTensors inputs, NamedTensors replaced) {
  expect_known(inputs, outline_.inputs, "input");
  expect_known(replaced, weights_, "weight");
  for (auto& [name, x] : inputs) {
    const DType dtype = outline_.inputs.at(name);
    if (promotes_to(x, dtype) || (is_float(dtype) && is_float(x.dtype()))) x = astype(x, dtype);
  }
  inputs.merge(replaced);
  if (!replaced.empty())
    fail(ErrorCode::invalid_argument, "'{}' is given as an input and as a weight",
         replaced.begin()->first);
  // A single number stays a constant unless it is replaced, so that norms and the like are found.
  for (const auto& [name, weight] : weights_) {
    if (outline_.weights.at(name).size() > 1) inputs.emplace(name, weight);
  }
  if (outline_.draws)
    inputs.emplace(Draws::port().name,
                   random::default_generator().bits_like(Tensor(Array(DType::u64, {2}))));

  std::vector<std::string> names;
  Tensors operands;
  for (const auto& [name, x] : inputs) {
    names.push_back(name);
    operands.push_back(x);
  }
  // Recipes outlive their uses in caches, so it is an empty operand that keeps the file in memory.
  operands.push_back(
      lazy::holding({Array(DType::u8, {0}, Bytes::borrow(this, 0, shared_from_this()))}, pin_));
  const Tensors results = lazy::record(recipe_for(names), std::move(operands));
  const std::scoped_lock lock(mutex_);
  NamedTensors named;
  for (const Tensor& result : results) named.emplace(outputs_[named.size()], result);
  return named;
}

lazy::RecipePointer ModelFunction::recipe_for(const std::vector<std::string>& names) {
  static std::atomic<int64_t> made;
  const std::scoped_lock lock(mutex_);
  lazy::RecipePointer& recipe = recipes_[names];
  const auto make = [&]() -> lazy::Recipe::Build {
    return [model = weak_from_this(), names](GraphBuilder& builder, const Values& operands,
                                             lazy::Sizes) {
      return std::shared_ptr(model)->build(builder, names, operands);
    };
  };
  if (!recipe)
    recipe = lazy::find_recipe("model", Extents{made++}, make, static_cast<int>(names.size()) + 1);
  return recipe;
}

Values ModelFunction::build(GraphBuilder& builder, const std::vector<std::string>& names,
                            const Values& operands) {
  std::vector<std::string> listed;
  const auto add = [&](GraphBuilder& b, const Values& in) {
    NamedValues given;
    std::set<std::string> known;
    for (const std::string& name : names) {
      const Value x = in[given.size()];
      for (const Size& size : b.shape(x))
        size.for_each_symbol([&](const Symbol& symbol) { known.insert(symbol.name); });
      const auto weight = outline_.weights.find(name);
      given[name] = weight == outline_.weights.end()
                        ? x
                        : conform(b, x, weight->second.type(), fmt::format("weight '{}'", name));
    }
    Values results;
    for (const Output& output : files_->kind() == FileKind::onnx
                                    ? add_onnx(b, *files_, given)
                                    : add_text(b, files_->main().text(), given)) {
      for (const Size& size : b.shape(output.value)) {
        size.for_each_symbol([&](const Symbol& symbol) {
          if (!known.contains(symbol.name))
            fail(ErrorCode::unsupported,
                 "the shape of output '{}' depends on values, so it cannot be lazy; use run",
                 output.name);
        });
      }
      listed.push_back(output.name);
      results.push_back(output.value);
    }
    return results;
  };
  Values results =
      compute_
          ? inline_graph(
                builder.graph(),
                round_products(*make_subgraph(types_of(builder.graph(), operands), add), *compute_),
                operands)
          : add(builder, operands);
  const std::scoped_lock lock(mutex_);
  if (!outputs_.empty() && outputs_ != listed)
    fail(ErrorCode::unsupported, "the number of outputs depends on the inputs; use run");
  outputs_ = std::move(listed);
  return results;
}

}  // namespace turnout

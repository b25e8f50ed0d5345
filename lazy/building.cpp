#include "lazy/building.h"

#include "base/cancellation.h"
#include "executor/draws.h"
#include "ir/constants.h"
#include "lazy/blame.h"
#include "lazy/function.h"
#include "lazy/naming.h"
#include "lazy/questions.h"
#include "lazy/ranks.h"
#include "lazy/trace.h"

namespace turnout::lazy {
namespace {

thread_local std::string node_name;

Building& active() {
  Building* building = Building::innermost();
  if (!building) fail(ErrorCode::internal, "no graph is being built");
  return *building;
}

}  // namespace

std::string exchange_node_name(std::string name) {
  return std::exchange(node_name, std::move(name));
}

Building::Building(GraphBuilder& builder, Author author)
    : builder_(builder), author_(author), name_(builder.name()), scope_("compile", nullptr, this) {}

Building* Building::innermost() {
  Building* building = Scope::building();
  return building && &building->scope_ == Scope::innermost() ? building : nullptr;
}

const std::string& Building::name_for(const Recipe& recipe) const {
  if (author_ == Author::library) return name_;
  return node_name.empty() ? recipe.name : node_name;
}

Tensor Building::tensor_of(Value value) const {
  const TensorType& type = builder_.graph().type(value);
  Tensor x = placeholder(std::make_shared<const ArrayType>(type.dtype, type.shape), scope_.level);
  x.state()->in_graph = value;
  return x;
}

Value Building::value_of(const Tensor& x) {
  const State& state = *x.state();
  if (state.in_graph && state.level == scope_.level) return *state.in_graph;
  if (state.number) return builder_.constant(x.array());
  if (const auto known = from_outside_.find(x.state()); known != from_outside_.end())
    return known->second;
  const Value value = add_from_outside(x);
  return from_outside_[x.state()] = value;
}

/// Work that was recorded since the graph began becomes part of it. What is older is computed now.
Value Building::add_from_outside(const Tensor& x) {
  if (const Sharding* const sharding = x.state()->sharding.get()) {
    const int64_t length = x.shape()[sharding->axis];
    return builder_.add(
        Op::shard, {value_of(sharding->part)},
        op::Shard{op::Becomes::assembled, sharding->axis, length, sharding->chunk, present_job()});
  }
  const auto is_leaf = [&](const State& state) {
    return state.born < scope_.level && !is_quantized(state.type->dtype);
  };
  Collected found;
  found.collect({x}, is_leaf);
  found.release();
  if (!found.trace.steps.empty()) {
    Values leaves;
    for (const Tensor& leaf : found.leaves) leaves.push_back(value_of(leaf));
    return found.trace.build(builder_, leaves, found.trace.integers)[0];
  }
  const Array array = x.array();
  return array.size() == 0 ? builder_.full(array.type(), 0) : builder_.constant(array);
}

Tensors Building::add(const Recipe& recipe, const Tensors& operands, Sizes integers) {
  if (builder_.graph().nodes().size() % 16 == 0) stop_if_cancelled();
  Values values;
  for (const Tensor& x : operands) values.push_back(value_of(x));
  builder_.set_name(name_for(recipe));
  const auto build = [&] { return recipe.build(builder_, values, integers); };
  Tensors results;
  for (const Value value : author_ == Author::user ? blaming(recipe, build) : build())
    results.push_back(tensor_of(value));
  return results;
}

void Building::require(Requirement requirement) const {
  if (!name_.empty() && !requirement.zero.is_constant())
    requirement.message = fmt::format("node '{}': {}", name_, requirement.message);
  builder_.graph().require(std::move(requirement));
}

Tensor Building::key_of_run(const Tensor& key, bool is_seeded) {
  if (!draws_) draws_ = builder_.input(Draws::port().name, Draws::port().type);
  const Value word = builder_.reshape(builder_.slice(*draws_, 0, is_seeded ? 0 : 1, 1), {});
  return tensor_of(derive_keys(builder_, value_of(key), word));
}

Value apply(GraphBuilder& builder, const Values& operands,
            const std::function<Tensor(const Tensors&)>& formula) {
  Building building(builder);
  Tensors tensors;
  for (const Value value : operands) tensors.push_back(building.tensor_of(value));
  return building.value_of(formula(tensors));
}

Tensor tensor_of(Value value) { return active().tensor_of(value); }
Value graph_value(const Tensor& x) { return active().value_of(x); }

std::optional<Array> known_array(const Tensor& x) {
  if (x.state()->level == 0) return x.array();
  Building* building = Building::innermost();
  if (!building) return std::nullopt;
  const Value value = building->value_of(x);
  const Graph& graph = building->builder().graph();
  return is_constant(graph, value) ? std::optional(constant_array(graph, value)) : std::nullopt;
}

Integers read_sizes(const Tensor& x, int64_t least) {
  return active().builder().read_sizes(graph_value(x), least);
}

std::optional<Integer> read_count(const Tensor& count) {
  if (count.state()->level == 0) return count.array().integer(0);
  return Building::innermost() ? std::optional(read_sizes(count, 0)[0]) : std::nullopt;
}

}  // namespace turnout::lazy

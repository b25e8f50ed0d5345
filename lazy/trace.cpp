#include "lazy/trace.h"

#include <unordered_map>

#include "lazy/building.h"

namespace turnout::lazy {

Extents Trace::key() const {
  Extents key = {std::ssize(steps)};
  for (const auto& [recipe, operands, count] : steps) {
    key.insert(key.end(), {static_cast<int64_t>(recipe->id), std::ssize(operands),
                           static_cast<int64_t>(count)});
    key.insert(key.end(), operands.begin(), operands.end());
  }
  key.push_back(std::ssize(outputs));
  key.insert(key.end(), outputs.begin(), outputs.end());
  return key;
}

Values Trace::build(GraphBuilder& builder, const Values& leaves, Sizes integers) const {
  const Building* building = Scope::building();
  Values results;
  const auto values_in = [&](const std::vector<int>& slots) {
    Values values;
    for (const int slot : slots) values.push_back(slot < 0 ? leaves[~slot] : results[slot]);
    return values;
  };
  for (const auto& [recipe, operands, count] : steps) {
    builder.set_name(building ? building->name_for(*recipe) : recipe->name);
    for (const Value result : recipe->build(builder, values_in(operands), integers.first(count)))
      results.push_back(result);
    integers = integers.subspan(count);
  }
  return values_in(outputs);
}

Collected collect(const Tensors& outputs, const std::function<bool(const State&)>& is_leaf,
                  const Tensors& first_leaves) {
  Collected found;
  std::unordered_map<const void*, int> slots;  // of each leaf, and of each call's first result
  slots.reserve(4 * outputs.size());
  const auto slot_of = [&](const Tensor& tensor) {
    const State& state = *tensor.state();
    if (!is_leaf(state)) return slots.at(state.call.get()) + state.result;
    const auto [entry, is_new] = slots.try_emplace(&state, ~static_cast<int>(found.leaves.size()));
    if (is_new) {
      found.leaves.push_back(tensor);
      found.leaf_uses.push_back(0);
    }
    return entry->second;
  };
  for (const Tensor& leaf : first_leaves) slot_of(leaf);

  std::vector<std::pair<const Call*, std::size_t>> stack;  // with the next operand to visit
  const auto visit = [&](const Tensor& tensor) {
    const State& state = *tensor.state();
    if (!is_leaf(state) && !slots.contains(state.call.get()))
      stack.emplace_back(state.call.get(), 0);
  };
  for (const Tensor& output : outputs) {
    for (visit(output); !stack.empty();) {
      const Call& call = *stack.back().first;
      if (stack.back().second < call.operands.size()) {
        visit(call.operands[stack.back().second++]);
        continue;
      }
      stack.pop_back();
      Trace::Step& step =
          found.trace.steps.emplace_back(Trace::Step{call.recipe, {}, call.integers.size()});
      std::ranges::copy(call.integers, std::back_inserter(found.trace.integers));
      for (const Tensor& operand : call.operands) {
        const int slot = step.operands.emplace_back(slot_of(operand));
        ++(slot >= 0 ? found.results[slot].second : found.leaf_uses[~slot]);
      }
      slots[&call] = static_cast<int>(found.results.size());
      for (const auto& result : call.results) found.results.emplace_back(result.lock(), 0);
    }
    found.trace.outputs.push_back(slot_of(output));
  }
  return found;
}

}  // namespace turnout::lazy

#include "lazy/function.h"

#include <algorithm>

#include "lazy/settings.h"
#include "lazy/trace.h"

namespace turnout::lazy {
namespace {

const Settings* settings_for_all(const Collected& found) {
  std::optional<const Settings*> all;
  for (const Collected::Result& result : found.results) {
    if (!result.state || is_quantized(result.state->type->dtype)) continue;
    all = strictest(all.value_or(result.state->settings), result.state->settings);
  }
  return all.value_or(recorded_part(current_settings()));
}

}  // namespace

Tensors Traced::hidden_operands() const {
  Tensors keys;
  for (const auto& [draw, seeded] : renewals) keys.push_back(renewed(draw, seeded));
  return joined(std::move(keys), captured);
}

Tensors Traced::record(const Tensors& arguments) const {
  return lazy::record(recipe, joined(arguments, hidden_operands()), integers, &provenance);
}

Extents Traced::signature() const {
  return {static_cast<int64_t>(recipe->id), std::ssize(renewals), std::ssize(captured),
          std::ssize(integers)};
}

Traced trace(const Function& function, const Tensors& arguments, const TraceOptions& options) {
  Scope scope(options.transform, options.guards);
  Tensors placeholders;
  for (const Tensor& argument : arguments) {
    const int hidden_axes = placeholders.size() >= options.first_row ? 1 : 0;
    const Integers shape(argument.shape().begin() + hidden_axes, argument.shape().end());
    placeholders.push_back(placeholder(type_of(argument.dtype(), shape), scope.level));
    placeholders.back().state()->pin = argument.state()->pin;
  }
  const Tensors outputs = function(placeholders);
  placeholders = joined(std::move(placeholders), scope.keys);
  const auto is_outside = [&](const State& state) {
    if (state.level == scope.level || is_quantized(state.type->dtype)) return false;
    return options.hoists || state.born < scope.level;
  };
  Collected found;
  found.collect(joined(scope.effects, outputs), is_outside, placeholders);
  found.release();
  std::vector<int>& slots = found.trace.outputs;
  slots.erase(slots.begin(), slots.end() - std::ssize(outputs));
  Provenance provenance{.settings = settings_for_all(found)};
  if (std::vector<Origin>& origins = found.trace.origins; !origins.empty())
    provenance.origin.inner =
        std::make_shared<const std::vector<Origin>>(std::exchange(origins, {}));
  Extents key;
  found.trace.write_key(key);
  Shape integers = std::exchange(found.trace.integers, {});
  const auto make = [&]() -> Recipe::Build { return std::bind_front(&Trace::build, found.trace); };
  int weight = 1;
  for (const Trace::Step& step : found.trace.steps) weight += step.recipe->weight;
  const auto is_hoisted = [&](const Tensor& x) {
    return x.state()->born >= scope.level && x.state()->depth != 0;
  };
  return {find_recipe("function", key, make, weight),
          scope.renewals,
          {found.leaves.begin() + std::ssize(placeholders), found.leaves.end()},
          std::move(integers),
          std::ssize(outputs),
          std::ranges::any_of(found.leaves, is_hoisted),
          std::move(provenance)};
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The step and the finalizer of SplitMix64.
Value derive_keys(GraphBuilder& builder, Value keys, Value numbers) {
  const auto times = [&](Value x, uint64_t factor) {
    return builder.apply(
        Op::multiply,
        {x, builder.constant(Array::of_integers(DType::u64, {}, {static_cast<int64_t>(factor)}))});
  };
  const auto fold = [&](Value x, int bits) {
    return builder.apply(Op::bitwise_xor, {x, builder.apply(Op::shift_right, x, bits)});
  };
  const Value steps = builder.apply(Op::add, builder.cast(numbers, DType::u64), 1);
  const Value start = builder.apply(Op::add, {fold(keys, 32), times(steps, 0x9e3779b97f4a7c15)});
  return fold(times(fold(times(fold(start, 30), 0xbf58476d1ce4e5b9), 27), 0x94d049bb133111eb), 31);
}

}  // namespace turnout::lazy

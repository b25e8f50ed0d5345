#include "lazy/batch.h"

#include "lazy/evaluation.h"
#include "lazy/residence.h"

namespace turnout::lazy {

int Batch::slot_of(const Tensor& hidden) {
  const auto [entry, is_new] =
      slots_.try_emplace(hidden.state().get(), ~static_cast<int>(hidden_.size()));
  if (is_new) hidden_.push_back(hidden);
  return entry->second;
}

Batch::Function Batch::define(Traced traced) {
  const Settings* const own = traced.provenance.settings;
  settings_ = strictest(settings_.value_or(own), own);
  std::vector<int> slots;
  for (const Tensor& operand : traced.captured) slots.push_back(slot_of(operand));
  return {std::move(traced), std::move(slots)};
}

void Batch::call(const Function& function, std::size_t count) {
  const auto& [traced, captured_slots] = function;
  const Origin& origin = traced.provenance.origin;
  trace_.add_step(traced.recipe, count + traced.renewals.size() + captured_slots.size(),
                  traced.integers, {.may_fail = origin.inner != nullptr}, origin);
  std::vector<int>& operands = trace_.operands;
  for (std::size_t i = arguments.size() - count; i < arguments.size(); ++i)
    operands.push_back(static_cast<int>(i));
  for (const auto& [draw, seeded] : traced.renewals)
    operands.push_back(slot_of(renewed(draw, seeded)));
  operands.insert(operands.end(), captured_slots.begin(), captured_slots.end());
  for (int64_t i = 0; i < traced.outputs; ++i)
    trace_.outputs.push_back(static_cast<int>(trace_.outputs.size()));
}

void Batch::follow(const DeviceArray& argument) {
  if (settings_.value_or(nullptr))
    followed_[argument.device] += byte_count(argument.array.dtype(), argument.array.extents());
}

Allocator& Batch::unpinned_place() const {
  const Settings* const settings = settings_.value_or(nullptr);
  if (!settings || settings->places.empty()) return host();
  return **std::ranges::max_element(settings->places, {}, [&](const Allocator* place) {
    const auto found = followed_.find(holder_of(*place));
    return found == followed_.end() ? 0 : found->second;
  });
}

std::vector<DeviceArray> Batch::run(Allocator* pin, bool overwrites) {
  evaluate(hidden_, Waiting::on_the_cpu);
  Allocator& place = pin ? *pin : unpinned_place();
  Inputs inputs;
  inputs.add_leaves(hidden_, place.device().get());
  std::vector<bool> donated(inputs.arrays.size());
  inputs.arrays.reserve(donated.size() + arguments.size());
  for (const DeviceArray& argument : arguments) {
    donated.push_back(overwrites && argument.is_sole_owner());
    inputs.add_leaf(argument, place.device().get());
  }
  Trace trace = std::exchange(trace_, {});
  for (int& operand : trace.operands) {
    if (operand >= 0) operand = ~(static_cast<int>(hidden_.size()) + operand);
  }
  return run_trace(trace, std::move(inputs), std::move(donated), place, settings_.value_or(nullptr),
                   !overwrites);
}

}  // namespace turnout::lazy

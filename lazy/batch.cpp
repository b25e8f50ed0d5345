#include "lazy/batch.h"

#include "lazy/evaluation.h"

namespace turnout::lazy {

int Batch::slot_of(const Tensor& hidden) {
  const auto [entry, is_new] =
      slots_.try_emplace(hidden.state().get(), ~static_cast<int>(hidden_.size()));
  if (is_new) hidden_.push_back(hidden);
  return entry->second;
}

Batch::Function Batch::define(Traced traced) {
  std::vector<int> slots;
  for (const Tensor& operand : traced.captured) slots.push_back(slot_of(operand));
  return {std::move(traced), std::move(slots)};
}

void Batch::call(const Function& function, std::size_t count) {
  const auto& [traced, captured_slots] = function;
  std::vector<int>& operands =
      trace_.steps.emplace_back(Trace::Step{traced.recipe, {}, traced.integers.size()}).operands;
  std::ranges::copy(traced.integers, std::back_inserter(trace_.integers));
  operands.reserve(count + traced.renewals.size() + captured_slots.size());
  for (std::size_t i = arguments.size() - count; i < arguments.size(); ++i)
    operands.push_back(static_cast<int>(i));
  for (const auto& [draw, seeded] : traced.renewals)
    operands.push_back(slot_of(renewed(draw, seeded)));
  operands.insert(operands.end(), captured_slots.begin(), captured_slots.end());
  for (int64_t i = 0; i < traced.outputs; ++i)
    trace_.outputs.push_back(static_cast<int>(trace_.outputs.size()));
}

std::vector<DeviceArray> Batch::run(Allocator& place, bool overwrites) {
  eval(hidden_);
  Inputs inputs(hidden_, place.device().get());
  std::vector<bool> donated(inputs.arrays.size());
  inputs.arrays.reserve(donated.size() + arguments.size());
  for (const DeviceArray& argument : arguments) {
    donated.push_back(overwrites && argument.is_sole_owner());
    inputs.add_leaf(argument, place.device().get());
  }
  Trace trace = std::exchange(trace_, {});
  for (Trace::Step& step : trace.steps) {
    for (int& operand : step.operands) {
      if (operand >= 0) operand = ~(static_cast<int>(hidden_.size()) + operand);
    }
  }
  return run_trace(trace, std::move(inputs), std::move(donated), place);
}

}  // namespace turnout::lazy

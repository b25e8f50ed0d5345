#include "api/lazy/batch.h"

#include "api/lazy/evaluation.h"

namespace turnout::lazy {

void Batch::call(const Traced& function, std::size_t count) {
  std::vector<int>& operands = trace_.steps.emplace_back(Trace::Step{function.recipe}).operands;
  for (std::size_t i = arguments.size() - count; i < arguments.size(); ++i)
    operands.push_back(static_cast<int>(i));
  for (const Tensor& operand : function.hidden_operands()) {
    const auto [entry, is_new] =
        slots_.try_emplace(operand.state().get(), ~static_cast<int>(hidden_.size()));
    if (is_new) hidden_.push_back(operand);
    operands.push_back(entry->second);
  }
  for (int64_t i = 0; i < function.outputs; ++i)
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
  return run_trace(trace, inputs, std::move(donated), place);
}

}  // namespace turnout::lazy

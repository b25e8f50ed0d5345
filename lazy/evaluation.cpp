#include "lazy/evaluation.h"

#include <algorithm>
#include <mutex>

#include "base/cancellation.h"
#include "base/mutex.h"

namespace turnout {
namespace {

struct Evaluator {
  SlowMutex mutex;
  lazy::PlanCache plans;
  Statistics statistics;
};

/// Never destroyed, like the devices that its plans are loaded on.
Evaluator& evaluator() {
  static auto* const only = new Evaluator;
  return *only;
}

std::unique_lock<SlowMutex> take_turn() { return std::unique_lock(evaluator().mutex); }

/// What an evaluation lets go of. It dies after the lock is released, since freeing borrowed memory
/// may take another lock, such as Python's.
struct Released {
  std::vector<lazy::Collected> traces;
  std::vector<std::shared_ptr<lazy::Call>> calls;
};

/// The leaves that nothing can read once the trace has run.
std::vector<std::size_t> find_dying(const lazy::Collected& found) {
  std::vector<std::size_t> dying;
  for (std::size_t i = 0; i < found.leaves.size(); ++i) {
    const std::shared_ptr<lazy::State>& state = found.leaves[i].state();
    if (state.use_count() == found.leaf_uses[i] + 1 && state->value &&
        state->value->is_sole_owner())
      dying.push_back(i);
  }
  return dying;
}

std::shared_ptr<const Program> program_to_run(const lazy::Trace& trace, lazy::Inputs& inputs,
                                              Allocator& place) {
  std::shared_ptr<const Program> program = evaluator().plans.program_for(trace, inputs, place);
  ++evaluator().statistics.runs;
  evaluator().statistics.launches +=
      std::ranges::count_if(program->plan().steps, &Plan::Step::launches);
  return program;
}

bool may_fail_half_way(const Plan& plan) {
  return !plan.checks.empty() || std::ranges::any_of(plan.steps, &Plan::Step::governs);
}

std::vector<DeviceArray> run(const lazy::Collected& found, Allocator& place) {
  std::vector<std::size_t> dying = find_dying(found);
  lazy::Inputs inputs(found.leaves, place.device().get());
  const std::shared_ptr<const Program> program = program_to_run(found.trace, inputs, place);

  // A run that may fail half-way must leave the trace able to run again, unless the user waived
  // that.
  const bool may_fail = may_fail_half_way(program->plan());
  if (may_fail)
    std::erase_if(dying, [&](std::size_t i) { return !found.leaves[i].state()->is_given_up; });
  RunOptions options{&place, std::vector<bool>(dying.empty() ? 0 : inputs.arrays.size())};
  for (const std::size_t i : dying) options.donated[inputs.sources[i].first] = true;
  try {
    return program->run(inputs.arrays, options);
  } catch (...) {
    for (const std::size_t i : dying) {
      if (may_fail) found.leaves[i].state()->value.reset();
    }
    throw;
  }
}

void evaluate_on(Allocator& place, const Tensors& wanted, Released& released) {
  lazy::Collected& found = released.traces.emplace_back(
      lazy::collect(wanted, [](const lazy::State& state) { return !state.call; }));
  // Whatever is held from outside the trace is kept too, or it would be computed again later.
  found.trace.outputs.clear();
  for (int slot = 0; slot < std::ssize(found.results); ++slot) {
    const auto& [state, uses] = found.results[slot];
    if (!state || !state->call || state.use_count() <= uses + 1) continue;
    // A view of blocks stays one, since they cannot be laid out anew.
    const bool stays_lazy = state->is_formula || is_quantized(state->type->dtype);
    if (!stays_lazy || std::ranges::count(wanted, state, &Tensor::state) != 0)
      found.trace.outputs.push_back(slot);
  }
  std::vector<DeviceArray> values = run(found, place);
  for (std::size_t i = 0; i < values.size(); ++i) {
    lazy::State& state = *found.results[found.trace.outputs[i]].first;
    state.value = std::move(values[i]);
    released.calls.push_back(std::move(state.call));
    state.depth = 0;
  }
}

}  // namespace

std::vector<DeviceArray> lazy::run_trace(const Trace& trace, Inputs inputs,
                                         std::vector<bool> donated, Allocator& place) {
  const std::unique_lock lock = take_turn();
  const std::shared_ptr<const Program> program = program_to_run(trace, inputs, place);
  donated.resize(may_fail_half_way(program->plan()) ? 0 : inputs.arrays.size());
  return program->run(inputs.arrays, {&place, std::move(donated)});
}

void eval(const Tensors& tensors) {
  if (std::ranges::any_of(tensors,
                          [](const Tensor& tensor) { return tensor.state()->level != 0; })) {
    fail(ErrorCode::invalid_argument,
         "a tensor that depends on the arguments of jit, grad, vmap or compile has no value to "
         "read");
  }
  static Allocator& host = lazy::place_of("cpu");
  Released released;
  const std::unique_lock lock = take_turn();
  for (const Tensor& first : tensors) {
    if (!first.state()->call) continue;
    Tensors alike;
    std::ranges::copy_if(tensors, std::back_inserter(alike), [&](const Tensor& tensor) {
      return tensor.state()->call && tensor.state()->pin == first.state()->pin;
    });
    evaluate_on(first.state()->pin ? *first.state()->pin : host, alike, released);
  }
}

Statistics statistics() {
  const std::unique_lock lock = take_turn();
  evaluator().statistics.compilations = evaluator().plans.compilations();
  return evaluator().statistics;
}

MemoryUse memory_use(std::string_view device) {
  const auto [in_use, cached] = lazy::place_of(device).use();
  return {in_use, cached};
}

void set_memory_limit(std::string_view device, int64_t bytes) {
  lazy::place_of(device).set_limit(bytes);
}

void release_memory() {
  const std::unique_lock lock = take_turn();
  evaluator().plans.clear();
  for (Allocator* place : lazy::open_places()) place->release_cached();
}

}  // namespace turnout

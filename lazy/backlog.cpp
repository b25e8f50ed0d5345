#include "lazy/backlog.h"

#include <algorithm>
#include <mutex>

#include "lazy/evaluation.h"
#include "lazy/trace.h"

namespace turnout::lazy {
namespace {

constexpr int64_t usual_budget = 256 << 20;

struct alignas(128) Backlog {
  std::atomic<int64_t> counted = 0;  // bytes
  std::atomic<int64_t> budget = usual_budget;
};
constinit Backlog backlog;

struct Summaries {
  std::vector<std::weak_ptr<State>> states;
  int64_t examined = 0;

  Tensors pending() {
    Tensors tensors;
    std::erase_if(states, [&](const std::weak_ptr<State>& weak) {
      std::shared_ptr<State> state = weak.lock();
      if (!state || state->depth == 0) return true;
      tensors.emplace_back(std::move(state));
      return false;
    });
    return tensors;
  }
};
thread_local Summaries summaries;

/// The bytes that only the calls of `found` keep alive, less those that their results take.
int64_t freed_by_evaluating(const Collected& found) {
  int64_t bytes = 0;
  for (std::size_t leaf = 0; leaf < found.leaves.size(); ++leaf) {
    const State& state = *found.leaves[leaf].state();
    if (!found.is_leaf_held(leaf) && state.value &&
        (!state.value->memory || state.value->is_sole_owner()))
      bytes += bytes_of(state);
  }
  for (const Collected::Result& result : found.results) {
    if (Collected::is_held(result) && !result.state->is_formula) bytes -= bytes_of(*result.state);
  }
  return bytes;
}

bool is_chain_over_budget(const Tensor& pending, int64_t counted) {
  Collected found;
  found.collect({pending}, [](const State&) { return false; });
  for (const Collected::Result& result : found.results) {
    if (result.state) result.state->examined.store(counted, std::memory_order_relaxed);
  }
  return freed_by_evaluating(found) >= backlog.budget;
}

/// Nobody has asked for them, so they must end, and an error waits until they are read.
void limit_summaries() {
  const Tensors pending = summaries.pending();
  Collected found;
  found.collect(pending, [](const State&) { return false; });
  if (freed_by_evaluating(found) < backlog.budget ||
      std::ranges::any_of(found.trace.steps, [](const auto& step) { return step.traits.branches; }))
    return;
  found.drop_tensors();
  summaries.states.clear();
  for (const Tensor& summary : pending) {
    try {
      // One by one, since they then share a plan however many they are.
      evaluate({summary}, Waiting::on_the_cpu);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
    }
  }
}

}  // namespace

int64_t limit_backlog(const Tensors& operands) {
  const int64_t counted = backlog.counted.load(std::memory_order_relaxed);
  const int64_t budget = backlog.budget.load(std::memory_order_relaxed);
  int64_t oldest = counted;
  for (const Tensor& operand : operands) {
    State& state = *operand.state();
    if (state.level != 0) continue;
    if (state.depth != 0) {
      const int64_t examined = state.examined.load(std::memory_order_relaxed);
      if (counted - examined <= budget / 4) {
        oldest = std::min(oldest, examined);
      } else if (!is_quantized(state.type->dtype) && is_chain_over_budget(operand, counted)) {
        evaluate({operand}, Waiting::on_the_cpu);
      }
    }
    if (state.depth == 0 && state.is_uncounted && state.is_uncounted.exchange(false))
      backlog.counted += bytes_of(state);
  }
  return oldest;
}

void note_summary(const Tensor& result) {
  Summaries& own = summaries;
  if (const int64_t counted = backlog.counted; counted - own.examined > backlog.budget / 4) {
    own.examined = counted;
    limit_summaries();
  }
  if (own.states.size() == own.states.capacity()) {
    own.pending();
    own.states.reserve(2 * own.states.size());
  }
  own.states.push_back(result.state());
}

void note_memory_limit(const Allocator& place, int64_t bytes) {
  static constinit Mutex mutex;
  static constinit std::map<const Allocator*, int64_t>* limits = nullptr;
  const std::scoped_lock lock(mutex);
  if (!limits) limits = new std::map<const Allocator*, int64_t>;
  (*limits)[&place] = bytes;
  int64_t budget = usual_budget;
  for (const auto& limit : *limits) budget = std::min(budget, limit.second / 4);
  backlog.budget = std::max(budget, least_counted_bytes);
}

}  // namespace turnout::lazy

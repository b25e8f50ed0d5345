#include "lazy/trace.h"

#include <mutex>
#include <thread>

#include "base/cancellation.h"
#include "lazy/building.h"

namespace turnout::lazy {
namespace {

// A claim is the process's generation, the thread, and a count that tells its collections apart.
constexpr int thread_shift = 16;
constexpr int generation_shift = 48;

uint64_t new_token() {
  static constinit std::atomic<uint32_t> threads = 0;
  static constinit thread_local uint32_t thread = 0;
  static constinit thread_local uint16_t count = 0;
  if (thread == 0) thread = ++threads;
  return (uint64_t{process_generation()} << generation_shift) | (uint64_t{thread} << thread_shift) |
         ++count;
}

/// The threads of a parent process will never let go.
bool is_claim(uint64_t token) {
  return token != 0 && token >> generation_shift == static_cast<uint16_t>(process_generation());
}

}  // namespace

void Trace::add_step(RecipePointer recipe, std::size_t operand_count, Sizes own_integers,
                     Traits traits, const Origin& origin) {
  steps.push_back({std::move(recipe), static_cast<int>(operand_count),
                   static_cast<int>(own_integers.size()), traits});
  integers.insert(integers.end(), own_integers.begin(), own_integers.end());
  if (!traits.may_fail) return;
  origins.resize(steps.size());
  origins.back() = origin;
}

void Trace::write_key(Extents& key) const {
  key.push_back(std::ssize(steps));
  for (const Step& step : steps) {
    key.push_back((static_cast<int64_t>(step.recipe->id) * 2) + (step.traits.may_fail ? 1 : 0));
    key.push_back((int64_t{step.operands} << 32) + step.integers);
  }
  key.insert(key.end(), operands.begin(), operands.end());
  key.push_back(std::ssize(outputs));
  key.insert(key.end(), outputs.begin(), outputs.end());
}

Values Trace::build(GraphBuilder& builder, const Values& leaves, Sizes integers) const {
  const Building* building = Scope::building();
  Values results;
  const auto values_in = [&](std::span<const int> slots) {
    Values values;
    for (const int slot : slots) values.push_back(slot < 0 ? leaves[~slot] : results[slot]);
    return values;
  };
  std::span<const int> slots = operands;
  for (int position = 0; const Step& step : steps) {
    if (position % 64 == 63) stop_if_cancelled();
    const Recipe& recipe = *step.recipe;
    const Within within(position++);
    builder.set_name(building ? building->name_for(recipe)
                              : recipe.name + (step.traits.may_fail ? within.mark() : ""));
    const Values given = values_in(slots.first(step.operands));
    for (const Value result : recipe.build(builder, given, integers.first(step.integers)))
      results.push_back(result);
    slots = slots.subspan(step.operands);
    integers = integers.subspan(step.integers);
  }
  return values_in(outputs);
}

void Collected::collect(const Tensors& outputs, const std::function<bool(const State&)>& is_leaf,
                        const Tensors& first_leaves) {
  for (;;) {
    drop_tensors();
    trace.steps.clear();
    trace.operands.clear();
    trace.outputs.clear();
    trace.integers.clear();
    trace.origins.clear();
    token_ = new_token();
    for (const Tensor& leaf : first_leaves) slot_of_leaf(leaf);
    const Tensor* const contested = walk(outputs, is_leaf);
    if (!contested) return;
    const std::shared_ptr<State> awaited = contested->state();
    drop_tensors();
    wait_for(*awaited);
  }
}

const Tensor* Collected::walk(const Tensors& outputs,
                              const std::function<bool(const State&)>& is_leaf) {
  const auto visit = [&](const Tensor& tensor) {
    const State& state = *tensor.state();
    if (state.depth != 0 && !is_leaf(state)) {
      const std::scoped_lock lock(state.mutex);
      if (Call* const call = state.call.get()) {
        uint64_t seen = call->claim;
        if (seen == token_) {
          slots_.push_back(call->first_slot + state.result);
          return true;
        }
        if (is_claim(seen) || !call->claim.compare_exchange_strong(seen, token_)) return false;
        visits_.push_back({call, state.result, 0});
        return true;
      }
    }
    slots_.push_back(slot_of_leaf(tensor));
    return true;
  };
  for (const Tensor& output : outputs) {
    if (!visit(output)) return &output;
    while (!visits_.empty()) {
      auto& [call, result, next] = visits_.back();
      if (next < call->operands.size()) {
        if (const Tensor& operand = call->operands[next++]; !visit(operand)) return &operand;
        continue;
      }
      const int slot = add_step(*call) + result;
      claimed_.push_back(call);
      visits_.pop_back();
      slots_.push_back(slot);
    }
    trace.outputs.push_back(slots_.back());
    slots_.pop_back();
  }
  return nullptr;
}

int Collected::slot_of_leaf(const Tensor& leaf) {
  constexpr int few = 16;
  const int count = static_cast<int>(leaves.size());
  for (int i = 0; i < std::min(count, few); ++i) {
    if (leaves[i].state() == leaf.state()) return ~i;
  }
  if (count >= few) {
    const auto [entry, is_new] = leaf_slots_.try_emplace(leaf.state().get(), ~count);
    if (!is_new) return entry->second;
  }
  leaves.push_back(leaf);
  leaf_uses.push_back(0);
  return ~count;
}

/// Gives the slot of its first result.
int Collected::add_step(Call& call) {
  const std::size_t count = call.operands.size();
  for (const int slot : std::span(slots_).last(count)) {
    trace.operands.push_back(slot);
    ++(slot >= 0 ? results[slot].uses : leaf_uses[~slot]);
  }
  slots_.resize(slots_.size() - count);
  call.first_slot = static_cast<int>(results.size());
  for (const auto& result : call.results)
    results.push_back({result.lock(), static_cast<int>(trace.steps.size())});
  trace.add_step(call.recipe, count, call.integers, call.traits, call.origin);
  return call.first_slot;
}

void Collected::wait_for(const State& state) const {
  constexpr int quick_turns = 100;
  for (int turn = 0;; turn = std::min(turn + 1, 1000)) {
    uint64_t claim = 0;
    if (const std::scoped_lock lock(state.mutex); state.call) claim = state.call->claim;
    if (!is_claim(claim)) return;
    if (claim >> thread_shift == token_ >> thread_shift)
      fail(ErrorCode::invalid_argument, "a tensor is used by code that interrupts its evaluation");
    if (turn < quick_turns) {
      std::this_thread::yield();
      continue;
    }
    // The other thread may never end, or may wait for an interpreter that this one holds.
    stop_if_cancelled();
    const Idle idle;
    std::this_thread::sleep_for(std::chrono::microseconds(turn - quick_turns));
  }
}

bool Collected::is_leaf_held(std::size_t leaf) const {
  // Letting go of a copy orders what follows after the last use by any other thread.
  return std::shared_ptr(leaves[leaf].state()).use_count() > leaf_uses[leaf] + 2;
}

void Collected::publish(int slot, DeviceArray value) {
  State& state = *results[slot].state;
  std::shared_ptr<Call>& finished = finished_.emplace_back();
  const std::scoped_lock lock(state.mutex);
  state.set_value(std::move(value));
  finished = std::move(state.call);
  state.depth.store(0, std::memory_order_release);
}

void Collected::release(int step) {
  if (Call* const call = std::exchange(claimed_[step], nullptr))
    call->claim.store(0, std::memory_order_release);
}

void Collected::release() {
  // A call lives on through those that read it, so each is released before they are.
  for (int step = 0; step < std::ssize(claimed_); ++step) release(step);
  claimed_.clear();
  for (; !visits_.empty(); visits_.pop_back())
    visits_.back().call->claim.store(0, std::memory_order_release);
  slots_.clear();
}

void Collected::drop_tensors() {
  release();
  if (leaves.empty() && results.empty()) return;
  const Idle idle;  // freeing borrowed memory may wait for an interpreter
  results.clear();
  finished_.clear();
  leaves.clear();
  leaf_uses.clear();
  if (!leaf_slots_.empty()) leaf_slots_ = {};
}

}  // namespace turnout::lazy

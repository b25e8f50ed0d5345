#include "lazy/donation.h"

#include <algorithm>

#include "lazy/residence.h"

namespace turnout::lazy {
namespace {

bool may_fail(const Trace::Step& step) { return step.traits.may_fail; }
bool branches(const Trace::Step& step) { return step.traits.branches; }

/// A view of blocks stays one, since they cannot be laid out anew.
bool prefers_to_stay_lazy(const State& state) {
  return state.is_formula || is_quantized(state.type->dtype);
}

}  // namespace

void Donation::mark_sources(const Collected& found, bool through_outputs) {
  std::span<const int> slots = found.trace.operands;
  for (std::size_t step = is_marked_.size(); step-- > 0;) {
    const std::size_t count = found.trace.steps[step].operands;
    for (const int slot : is_marked_[step] ? slots.last(count) : std::span<const int>()) {
      if (slot < 0) {
        is_read_[~slot] = true;
      } else if (through_outputs || !is_output_[slot]) {
        is_marked_[found.results[slot].step] = true;
      }
    }
    slots = slots.first(slots.size() - count);
  }
}

void Donation::choose_outputs(Collected& found, const Tensors& wanted) {
  std::vector<int>& outputs = found.trace.outputs;
  outputs.clear();
  is_output_.assign(found.results.size(), false);
  is_marked_.assign(found.trace.steps.size(), false);
  is_read_.assign(found.leaves.size(), false);
  bool any_stays = false;
  for (int slot = 0; slot < std::ssize(found.results); ++slot) {
    const Collected::Result& result = found.results[slot];
    if (!Collected::is_held(result) || result.state->depth == 0) continue;
    if (prefers_to_stay_lazy(*result.state) &&
        std::ranges::count(wanted, result.state, &Tensor::state) == 0) {
      is_marked_[result.step] = any_stays = true;
    } else {
      is_output_[slot] = true;
      outputs.push_back(slot);
    }
  }
  if (!any_stays) return;
  mark_sources(found, false);
  for (const int slot : outputs) is_marked_[found.results[slot].step] = false;
  for (int step = 0; step < std::ssize(is_marked_); ++step) {
    if (is_marked_[step]) found.release(step);
  }
}

void Donation::mark_survivors(const Collected& found) {
  const Trace& trace = found.trace;
  const bool any_branches = std::ranges::any_of(trace.steps, branches);
  // For each step, a bit for each of those that may fail which it depends on.
  const auto fallible = static_cast<std::size_t>(std::ranges::count_if(trace.steps, may_fail));
  const std::size_t words = any_branches ? 0 : (fallible + 63) / 64;
  std::vector<uint64_t> bits(trace.steps.size() * words);
  const auto bits_of = [&](std::size_t step) {
    return std::span(bits).subspan(step * words, words);
  };
  std::span<const int> slots = trace.operands;
  for (std::size_t step = 0, next_bit = 0; words != 0 && step < trace.steps.size(); ++step) {
    const std::span own = bits_of(step);
    for (const int slot : slots.first(trace.steps[step].operands)) {
      if (slot >= 0)
        std::ranges::transform(own, bits_of(found.results[slot].step), own.begin(), std::bit_or());
    }
    slots = slots.subspan(trace.steps[step].operands);
    if (!may_fail(trace.steps[step])) continue;
    own[next_bit / 64] |= uint64_t{1} << (next_bit % 64);
    ++next_bit;
  }
  is_marked_.assign(trace.steps.size(), false);
  for (const int slot : trace.outputs) {
    std::size_t count = 0;
    for (const uint64_t word : bits_of(found.results[slot].step)) count += std::popcount(word);
    // A loop may be cancelled, after which all of the trace can still succeed.
    is_marked_[found.results[slot].step] = any_branches || count < fallible;
  }
}

void Donation::find_dying(const Collected& found, const Allocator& place) {
  dying.clear();
  for (int leaf = 0; leaf < std::ssize(found.leaves); ++leaf) {
    const std::shared_ptr<State>& state = found.leaves[leaf].state();
    if (state->number || is_read_[leaf] || state.use_count() > found.leaf_uses[leaf] + 1) continue;
    if (!found.is_leaf_held(leaf) && owns_array_at(*state, place)) dying.push_back({leaf, false});
  }
  const auto is_risky = [](const Trace::Step& step) { return may_fail(step) || branches(step); };
  if (dying.empty() || std::ranges::none_of(found.trace.steps, is_risky)) return;
  mark_survivors(found);
  mark_sources(found, true);
  for (auto& [leaf, outlives_failure] : dying)
    outlives_failure = is_read_[leaf] && !found.leaves[leaf].state()->is_given_up;
}

Tensors Donation::needed_before_writes(const Collected& found) const {
  constexpr int64_t worth_a_run = 256 << 10;  // bytes
  if (std::ranges::none_of(dying, &Dying::outlives_failure)) return {};
  std::span<const int> rest = found.trace.operands;
  for (int step = 0; step < std::ssize(found.trace.steps); ++step) {
    const std::span slots = rest.first(found.trace.steps[step].operands);
    rest = rest.subspan(slots.size());
    if (!found.trace.steps[step].traits.writes) continue;
    const auto target = std::ranges::find(dying, ~slots[0], &Dying::leaf);
    if (target == dying.end() || !target->outlives_failure ||
        bytes_of(*found.leaves[target->leaf].state()) < worth_a_run)
      continue;
    // The write is taken out of what follows it, and then what it needs out of the write.
    const Collected::Result& written =
        *std::ranges::find(found.results, step, &Collected::Result::step);
    const bool is_last = std::ranges::all_of(
        found.trace.outputs, [&](int slot) { return found.results[slot].step <= step; });
    if (!is_last) return {Tensor(written.state)};
    Tensors first;
    for (const int slot : found.trace.outputs) {
      if (found.results[slot].step != step) first.emplace_back(found.results[slot].state);
    }
    for (const int slot : first.empty() ? slots : std::span<const int>()) {
      if (slot >= 0 && !prefers_to_stay_lazy(*found.results[slot].state))
        first.emplace_back(found.results[slot].state);
    }
    if (!first.empty()) return first;
  }
  return {};
}

}  // namespace turnout::lazy

#include "planner/plan/ordering.h"

#include <queue>

#include "backends/abi.h"

namespace turnout {
namespace {

using Steps = std::span<const Plan::Step>;
using Positions = std::vector<std::size_t>;

constexpr std::size_t fewest_members = 4;
constexpr int64_t most_temporary_bytes = 256 << 20;  // the members' buffers are all live together

/// By the buffer of an output, those of the inputs that it may take over.
using Donors = std::multimap<int, int>;

Donors find_donors(const Plan& plan) {
  std::map<std::pair<Plan::Storage, int>, int> ports;
  for (int i = 0; i < std::ssize(plan.buffers); ++i)
    ports[{plan.buffers[i].storage, plan.buffers[i].source}] = i;
  Donors donors;
  for (const auto [input, output] : plan.donations)
    donors.emplace(ports.at({Plan::Storage::output, output}),
                   ports.at({Plan::Storage::input, input}));
  return donors;
}

/// For each step, those that must come before it.
std::vector<Positions> find_dependencies(const Donors& donors, Steps steps) {
  std::vector<Positions> before(steps.size());
  std::map<int, std::size_t> writer;
  std::map<int, Positions> readers;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto touch = [&](int buffer, bool writes) {
      if (writer.contains(buffer)) before[i].push_back(writer.at(buffer));
      if (!writes) return readers[buffer].push_back(i);
      std::ranges::copy(std::exchange(readers[buffer], {}), std::back_inserter(before[i]));
      writer[buffer] = i;
    };
    for (const auto& [buffer, value, written] : steps[i].arguments) {
      if (buffer >= 0) touch(buffer, written);
      for (auto [donor, end] = donors.equal_range(buffer); written && donor != end; ++donor)
        touch(donor->second, true);
    }
    constexpr int other_ranks = -1;  // as if it were a buffer, so that collectives keep their order
    if (as_collective(steps[i].call)) touch(other_ranks, true);
    std::erase(before[i], i);
  }
  return before;
}

/// For each step, the first of its batch. Steps equally far from the start are independent.
Positions find_leaders(const Plan& plan, Steps steps, const std::vector<Positions>& before) {
  struct Batch {
    Positions members;
    int64_t bytes = 0;
  };
  Positions leaders(steps.size());
  const auto close = [&](const Batch& batch) {
    for (const std::size_t i : batch.members)
      leaders[i] = batch.members.size() < fewest_members ? i : batch.members[0];
  };
  std::map<std::pair<std::size_t, int>, Batch> open;
  Positions level(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    leaders[i] = i;
    for (const std::size_t earlier : before[i]) level[i] = std::max(level[i], level[earlier] + 1);
    if (steps[i].kind != Plan::Kind::kernel || steps[i].copies || !steps[i].members.empty())
      continue;
    int64_t bytes = 0;
    for (const Plan::Argument& argument : steps[i].arguments) {
      if (argument.buffer < 0 || plan.buffers[argument.buffer].storage != Plan::Storage::arena)
        continue;
      bytes += typical_value(plan.buffers[argument.buffer].bytes);
    }
    Batch& batch = open[{level[i], steps[i].code}];
    if (batch.members.size() == abi::most_batch_members ||
        batch.bytes + bytes > most_temporary_bytes)
      close(std::exchange(batch, {}));
    batch.members.push_back(i);
    batch.bytes += bytes;
  }
  for (const auto& entry : open) close(entry.second);
  return leaders;
}

Plan::Step join(Steps steps, const Positions& members, int code) {
  Plan::Step batch = steps[members[0]];
  batch.code = code;
  batch.node = fmt::format("{} and {} like it", batch.node, members.size() - 1);
  batch.members = {batch.tasks};
  for (const std::size_t i : std::span(members).subspan(1)) {
    std::ranges::copy(steps[i].arguments, std::back_inserter(batch.arguments));
    batch.members.push_back(steps[i].tasks);
    batch.tasks += steps[i].tasks;
    batch.work += steps[i].work;
    batch.bytes += steps[i].bytes;
    batch.nanoseconds += steps[i].nanoseconds;
  }
  return batch;
}

void add_together(Steps steps, const Positions& members, const BatchedCode& batched_code,
                  std::vector<Plan::Step>& result) {
  if (const auto code = members.size() > 1 ? batched_code(steps[members[0]].code) : std::nullopt) {
    result.push_back(join(steps, members, *code));
  } else {
    for (const std::size_t member : members) result.push_back(steps[member]);
  }
}

/// Stays with a device while it has work. There it keeps the order, except that a batch waits for
/// all that its members need, and that whatever needs no recent result of another device goes
/// first.
void add_batched(const Plan& plan, const Donors& donors, Steps steps,
                 const BatchedCode& batched_code, std::vector<Plan::Step>& result) {
  const std::vector<Positions> before = find_dependencies(donors, steps);
  const Positions leaders = find_leaders(plan, steps, before);
  std::vector<Positions> members(steps.size());
  std::vector<Positions> after(steps.size());
  Positions awaited(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    members[leaders[i]].push_back(i);
    awaited[leaders[i]] += before[i].size();
    for (const std::size_t earlier : before[i]) after[leaders[earlier]].push_back(leaders[i]);
  }
  using Ready = std::pair<std::size_t, std::size_t>;  // the turn that it waits for, and the step
  std::vector<std::priority_queue<Ready, std::vector<Ready>, std::greater<>>> ready(
      plan.devices.size());
  Positions turn_awaited(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (leaders[i] == i && awaited[i] == 0) ready[steps[i].device].emplace(0, i);
  }
  // The host is last, since it cannot hand out work while it computes.
  for (std::size_t turn = 1;; ++turn) {
    const auto queue = std::ranges::find_if(ready.rbegin(), ready.rend(),
                                            [](const auto& own) { return !own.empty(); });
    if (queue == ready.rend()) return;
    while (!queue->empty()) {
      const std::size_t leader = queue->top().second;
      queue->pop();
      add_together(steps, members[leader], batched_code, result);
      for (const std::size_t later : after[leader]) {
        turn_awaited[later] =
            std::max(turn_awaited[later],
                     steps[later].device == steps[leader].device ? turn_awaited[leader] : turn);
        if (--awaited[later] == 0) ready[steps[later].device].emplace(turn_awaited[later], later);
      }
    }
  }
}

void add_nested(const Plan& plan, const Donors& donors, Steps steps,
                const BatchedCode& batched_code, std::vector<Plan::Step>& result) {
  while (!steps.empty()) {
    const auto head = std::ranges::find_if(steps, &Plan::Step::governs);
    if (head != steps.begin())
      add_batched(plan, donors, {steps.begin(), head}, batched_code, result);
    if (head == steps.end()) return;
    const std::size_t position = result.size();
    result.push_back(*head);
    add_nested(plan, donors, {head + 1, head + 1 + head->span}, batched_code, result);
    result[position].span = static_cast<int>(result.size() - position - 1);
    steps = {head + 1 + head->span, steps.end()};
  }
}

}  // namespace

std::vector<Plan::Step> in_batches(Steps steps, const BatchedCode& batched_code) {
  std::vector<Plan::Step> result;
  std::map<int, Positions> by_code;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Positions& members = by_code[steps[i].code];
    if (members.size() == abi::most_batch_members)
      add_together(steps, std::exchange(members, {}), batched_code, result);
    members.push_back(i);
  }
  for (const auto& [code, members] : by_code) add_together(steps, members, batched_code, result);
  return result;
}

std::vector<Plan::Step> order_steps(const Plan& plan, const BatchedCode& batched_code) {
  std::vector<Plan::Step> result;
  add_nested(plan, find_donors(plan), plan.steps, batched_code, result);
  return result;
}

}  // namespace turnout

#include <algorithm>

#include "backends/abi.h"
#include "base/limits.h"
#include "executor/draws.h"
#include "executor/plan.h"

namespace turnout {
namespace {

using Storage = Plan::Storage;

void expect(bool condition, std::string_view problem) {
  if (!condition) fail(ErrorCode::invalid_file, "the plan is invalid: {}", problem);
}

template <typename List>
bool within(int position, const List& list) {
  return position >= 0 && position < std::ssize(list);
}

void check_buffer(const Plan& plan, const Plan::Buffer& buffer) {
  expect(within(buffer.device, plan.devices), "a buffer is on an unknown device");
  const auto holds_port = [&](const std::vector<Port>& ports) {
    return within(buffer.source, ports) && buffer.bytes == ports[buffer.source].type.bytes();
  };
  switch (buffer.storage) {
    case Storage::input: expect(holds_port(plan.inputs), "a buffer does not fit its input"); break;
    case Storage::output:
      expect(holds_port(plan.outputs), "a buffer does not fit its output");
      break;
    case Storage::constant:
      expect(within(buffer.source, plan.constants) &&
                 buffer.bytes == static_cast<int64_t>(plan.constants[buffer.source].size()),
             "a buffer does not fit its constant");
      break;
    case Storage::draws:
      expect(buffer.bytes == Draws::port().type.bytes() &&
                 std::ranges::count(plan.buffers, Storage::draws, &Plan::Buffer::storage) == 1,
             "it does not have one buffer of the right size for its random numbers");
      break;
    default: break;
  }
}

void check_code(const Plan& plan, const Plan::Code& code) {
  expect(within(code.device, plan.devices), "a kernel is for an unknown device");
  const Plan::DeviceNeeds& device = plan.devices[code.device];
  const KernelTraits& traits = code.traits;
  expect(descriptor_of(device.backend).code == CodeFormat::ptx || traits == KernelTraits{},
         "a kernel has traits that its backend does not know");
  expect(traits.shared_bytes >= 0 && traits.shared_bytes <= abi::most_launch_shared_bytes,
         "a kernel asks for more shared memory than a GPU has");
  expect(traits.architecture.empty() || traits.architecture == device.architecture + "a",
         "a kernel is for another architecture than its device");
  expect(!traits.waits_by_itself || capability_of(device.architecture) >= 90,
         "a kernel starts early on a device that cannot do that");
}

void check_call(const Plan& plan, const Plan::Step& step) {
  expect((step.kind == Plan::Kind::library) == (step.call != nullptr),
         "a step has a library's arguments, or a library call lacks them");
  if (!step.call) return;
  expect(std::ranges::all_of(step.arguments,
                             [](const Plan::Argument& argument) { return argument.buffer >= 0; }),
         "a library call has a number among its buffers");
  const std::string_view fault = fault_of_call(step.function, plan.devices[step.device].backend,
                                               *step.call, step.arguments.size());
  expect(fault.empty(), fault);
}

void check_step(const Plan& plan, const Plan::Step& step) {
  expect(within(step.device, plan.devices), "a step is on an unknown device");
  expect(step.kind <= Plan::Kind::bind, "a step is of an unknown kind");
  expect(step.members.empty() ||
             (step.kind == Plan::Kind::kernel && step.members.size() <= abi::most_batch_members &&
              step.arguments.size() % step.members.size() == 0),
         "a batch is malformed");
  expect(std::ranges::all_of(step.symbols,
                             [](const Size& size) { return size.as_symbol() != nullptr; }),
         "a step binds what is not a symbol");
  check_call(plan, step);
  const bool copies = step.kind == Plan::Kind::copy;
  expect(step.kind != Plan::Kind::kernel ||
             (within(step.code, plan.code) && plan.code[step.code].device == step.device),
         "a step has no kernel for its device");
  int elsewhere = 0;
  for (const Plan::Argument& argument : step.arguments) {
    if (argument.buffer < 0) continue;
    expect(within(argument.buffer, plan.buffers), "a step uses an unknown buffer");
    const Plan::Buffer& buffer = plan.buffers[argument.buffer];
    const Backend backend = plan.devices[step.device].backend;
    const bool is_peer = !argument.written && plan.devices[buffer.device].backend == backend &&
                         descriptor_of(backend).copies_between_peers;
    expect(buffer.device == step.device || (copies && (buffer.device == 0 || is_peer)),
           "a step reaches into another device without a copy");
    expect(!argument.written ||
               (buffer.storage != Storage::input && buffer.storage != Storage::constant &&
                buffer.storage != Storage::draws),
           "a step writes to an input or a constant");
    expect(!copies || (argument.value == 0 && buffer.bytes == step.arguments.back().value),
           "a copy's two sides differ in size");
    elsewhere += buffer.device != step.device ? 1 : 0;
  }
  expect(!copies || (step.arguments.size() == 3 && step.arguments[0].buffer >= 0 &&
                     step.arguments[1].buffer >= 0 && step.device != 0 && elsewhere == 1),
         "a copy does not run between its GPU and another device");
}

void check_nesting(const Plan& plan) {
  std::vector<int64_t> ends = {std::ssize(plan.steps)};
  for (int64_t i = 0; i < std::ssize(plan.steps); ++i) {
    while (ends.back() == i) ends.pop_back();
    const Plan::Step& step = plan.steps[i];
    const bool is_route = step.kind == Plan::Kind::route;
    expect(is_route == (ends.size() == 1 && plan.steps[0].kind == Plan::Kind::route),
           "a step lies outside the routes, or a route within another");
    expect(!is_route || (step.tasks.is_constant() && plan.donations.empty()),
           "a route is malformed");
    if (!step.governs()) continue;
    expect(step.span >= 0 && i + step.span < ends.back() && ends.size() <= limits::lowered_nesting,
           "branches and loops do not nest");
    ends.push_back(i + 1 + step.span);
    const bool binds = step.kind == Plan::Kind::bind;
    expect(!binds || (step.span == 0 && step.tasks == 1 && is_integer(step.element)),
           "a step binds no integers");
    expect(step.kind == Plan::Kind::repeat || is_route ||
               (step.device == 0 && step.arguments.size() == 1 && step.arguments[0].buffer >= 0 &&
                plan.buffers[step.arguments[0].buffer].bytes ==
                    (binds ? std::ssize(step.symbols) * byte_width(step.element) : 1)),
           "a condition or a size is not on the host");
  }
}

/// The steps that read a donated input must not come after the first that writes its heir.
void check_donations(const Plan& plan) {
  std::vector<int64_t> last_read(plan.inputs.size(), -1);
  std::vector<int64_t> first_written(plan.outputs.size(), INT64_MAX);
  for (int64_t i = 0; i < std::ssize(plan.steps); ++i) {
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (argument.buffer < 0) continue;
      const Plan::Buffer& buffer = plan.buffers[argument.buffer];
      if (buffer.storage == Storage::input) last_read[buffer.source] = i;
      if (buffer.storage == Storage::output)
        first_written[buffer.source] = std::min(first_written[buffer.source], i);
    }
  }
  for (const auto [input, output] : plan.donations) {
    expect(within(input, plan.inputs) && within(output, plan.outputs) &&
               plan.inputs[input].type.bytes() == plan.outputs[output].type.bytes(),
           "an output does not fit the input that it takes over");
    expect(last_read[input] <= first_written[output],
           "a donated input is read after it is overwritten");
  }
}

/// The arena buffers that are live, in the order of their placements. If each that comes is held
/// apart from its two neighbours in that order, all are held apart from each other.
class LiveBuffers {
 public:
  explicit LiveBuffers(const Plan& plan) : plan_(plan), ranks_(plan.buffers.size(), -1) {
    for (int rank = 0; rank < std::ssize(plan.placements); ++rank) {
      const auto& [buffer, above] = plan.placements[rank];
      expect(within(buffer, ranks_) && ranks_[buffer] < 0, "a buffer is unknown or placed twice");
      for (const int below : above) {
        expect(within(below, ranks_) && ranks_[below] >= 0,
               "a buffer lies above one not yet placed");
        apart_.emplace(below, buffer);
      }
      ranks_[buffer] = rank;
    }
  }

  void add(int buffer) {
    expect(ranks_[buffer] >= 0, "a buffer has no place in its arena");
    const auto [here, is_new] = live_.emplace(key_of(buffer), buffer);
    if (!is_new) return;
    if (here != live_.begin()) expect_apart(std::prev(here)->second, buffer);
    if (std::next(here) != live_.end()) expect_apart(buffer, std::next(here)->second);
  }

  void remove(int buffer) { live_.erase(key_of(buffer)); }

 private:
  std::pair<int, int> key_of(int buffer) const {
    return {plan_.buffers[buffer].device, ranks_[buffer]};
  }

  void expect_apart(int lower, int upper) const {
    if (plan_.buffers[lower].device == plan_.buffers[upper].device &&
        !apart_.contains({lower, upper}))
      expect(false, fmt::format("buffers {} and {} may overlap while both are live",
                                std::min(lower, upper), std::max(lower, upper)));
  }

  const Plan& plan_;
  std::vector<int> ranks_;
  std::set<std::pair<int, int>> apart_;
  std::map<std::pair<int, int>, int> live_;
};

void check_arenas(const Plan& plan) {
  const auto in_arena = [&](const Plan::Argument& argument) {
    return argument.buffer >= 0 && plan.buffers[argument.buffer].storage == Storage::arena;
  };
  // A buffer lives to its last use, or to the end of a loop around that use which found it live.
  std::vector<int64_t> births(plan.buffers.size(), INT64_MAX);
  std::vector<int64_t> deaths(plan.buffers.size(), -1);
  std::vector<int64_t> loops;
  for (int64_t i = 0; i < std::ssize(plan.steps); ++i) {
    const Plan::Step& step = plan.steps[i];
    while (!loops.empty() && loops.back() + plan.steps[loops.back()].span < i) loops.pop_back();
    if (step.kind == Plan::Kind::repeat || step.kind == Plan::Kind::loop) loops.push_back(i);
    for (const Plan::Argument& argument : step.arguments) {
      if (!in_arena(argument)) continue;
      births[argument.buffer] = std::min(births[argument.buffer], i);
      const auto loop = std::ranges::lower_bound(loops, births[argument.buffer]);
      deaths[argument.buffer] = loop == loops.end() ? i : *loop + plan.steps[*loop].span;
    }
  }
  std::multimap<int64_t, int> dying;
  for (int buffer = 0; buffer < std::ssize(deaths); ++buffer) dying.emplace(deaths[buffer], buffer);
  LiveBuffers live(plan);
  for (int64_t i = 0; i < std::ssize(plan.steps); ++i) {
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (in_arena(argument)) live.add(argument.buffer);
    }
    while (const auto dead = dying.extract(i)) live.remove(dead.mapped());
  }
}

}  // namespace

void validate(const Plan& plan) {
  expect(!plan.devices.empty() && plan.devices[0].backend == Backend::cpu,
         "device 0 is not the host");
  for (const auto& [input, symbols] : plan.value_bindings) {
    expect(within(input, plan.inputs) &&
               element_count(plan.inputs[input].type.shape) == std::ssize(symbols) &&
               std::ranges::all_of(symbols, [](const Size& s) { return s.as_symbol() != nullptr; }),
           "symbols do not fit the input that gives their values");
  }
  for (const Plan::DeviceNeeds& device : plan.devices)
    expect(device.memory_limit >= 0, "a memory limit is negative");
  for (const Plan::Code& code : plan.code) check_code(plan, code);
  for (const Plan::Buffer& buffer : plan.buffers) check_buffer(plan, buffer);
  for (const Plan::Step& step : plan.steps) check_step(plan, step);
  check_nesting(plan);
  check_donations(plan);
  check_arenas(plan);
}

}  // namespace turnout

#include <algorithm>

#include "backends/abi.h"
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
    default: break;
  }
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
  const bool copies = step.kind == Plan::Kind::copy;
  expect(step.kind != Plan::Kind::kernel ||
             (within(step.code, plan.code) && plan.code[step.code].device == step.device),
         "a step has no kernel for its device");
  int on_host = 0;
  for (const Plan::Argument& argument : step.arguments) {
    if (argument.buffer < 0) continue;
    expect(within(argument.buffer, plan.buffers), "a step uses an unknown buffer");
    const Plan::Buffer& buffer = plan.buffers[argument.buffer];
    expect(buffer.device == step.device || (copies && buffer.device == 0),
           "a step reaches into another device without a copy");
    expect(!argument.written ||
               (buffer.storage != Storage::input && buffer.storage != Storage::constant),
           "a step writes to an input or a constant");
    expect(!copies || (argument.value == 0 && buffer.bytes == step.arguments.back().value),
           "a copy's two sides differ in size");
    on_host += buffer.device == 0 ? 1 : 0;
  }
  expect(!copies || (step.arguments.size() == 3 && step.arguments[0].buffer >= 0 &&
                     step.arguments[1].buffer >= 0 && on_host == 1),
         "a copy does not run between the host and another device");
}

void check_nesting(const Plan& plan) {
  constexpr std::size_t deepest = 64;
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
    expect(step.span >= 0 && i + step.span < ends.back() && ends.size() <= deepest,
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
void check_donation(const Plan& plan, const Plan::Donation& donation) {
  expect(within(donation.input, plan.inputs) && within(donation.output, plan.outputs) &&
             plan.inputs[donation.input].type.bytes() == plan.outputs[donation.output].type.bytes(),
         "an output does not fit the input that it takes over");
  const auto touches = [&](const Plan::Step& step, Storage storage, int source) {
    return std::ranges::any_of(step.arguments, [&](const Plan::Argument& argument) {
      return argument.buffer >= 0 && plan.buffers[argument.buffer].storage == storage &&
             plan.buffers[argument.buffer].source == source;
    });
  };
  bool overwritten = false;
  for (const Plan::Step& step : plan.steps) {
    expect(!overwritten || !touches(step, Storage::input, donation.input),
           "a donated input is read after it is overwritten");
    overwritten = overwritten || touches(step, Storage::output, donation.output);
  }
}

/// Walks the steps, and asks of each arena buffer as it comes to life that the placements hold it
/// apart from every buffer that is live on its device.
void check_arenas(const Plan& plan) {
  std::vector<bool> placed(plan.buffers.size());
  std::set<std::pair<int, int>> apart;
  for (const auto& [buffer, above] : plan.placements) {
    expect(within(buffer, placed) && !placed[buffer], "a buffer is unknown or placed twice");
    for (const int below : above) {
      expect(within(below, placed) && placed[below], "a buffer lies above one not yet placed");
      apart.insert(std::minmax(buffer, below));
    }
    placed[buffer] = true;
  }

  const auto in_arena = [&](const Plan::Argument& argument) {
    return argument.buffer >= 0 && plan.buffers[argument.buffer].storage == Storage::arena;
  };
  std::vector<int> uses_left(plan.buffers.size());
  for (const Plan::Step& step : plan.steps) {
    for (const Plan::Argument& argument : step.arguments) {
      if (in_arena(argument)) ++uses_left[argument.buffer];
    }
  }
  std::set<int> live;
  std::multimap<const Plan::Step*, int> kept_until;  // what a loop finds live, each pass needs
  const auto release = [&](int buffer) {
    if (--uses_left[buffer] == 0) live.erase(buffer);
  };
  for (const Plan::Step& step : plan.steps) {
    for (const Plan::Argument& argument : step.arguments) {
      if (!in_arena(argument) || live.contains(argument.buffer)) continue;
      expect(placed[argument.buffer], "a buffer has no place in its arena");
      for (const int other : live) {
        if (plan.buffers[other].device == plan.buffers[argument.buffer].device &&
            !apart.contains(std::minmax(argument.buffer, other))) {
          expect(false, fmt::format("buffers {} and {} may overlap while both are live", other,
                                    argument.buffer));
        }
      }
      live.insert(argument.buffer);
    }
    if (step.kind == Plan::Kind::repeat || step.kind == Plan::Kind::loop) {
      for (const int buffer : live) {
        ++uses_left[buffer];
        kept_until.emplace(&step + step.span, buffer);
      }
    }
    for (const Plan::Argument& argument : step.arguments) {
      if (in_arena(argument)) release(argument.buffer);
    }
    while (const auto kept = kept_until.extract(&step)) release(kept.mapped());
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
  for (const Plan::Code& code : plan.code) {
    expect(within(code.device, plan.devices), "a kernel is for an unknown device");
  }
  for (const Plan::Buffer& buffer : plan.buffers) check_buffer(plan, buffer);
  for (const Plan::Step& step : plan.steps) check_step(plan, step);
  check_nesting(plan);
  for (const Plan::Donation& donation : plan.donations) check_donation(plan, donation);
  check_arenas(plan);
}

}  // namespace turnout

#include <algorithm>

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
  const bool copies = step.kind == CommandKind::copy;
  expect(step.kind != CommandKind::kernel ||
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
    for (const Plan::Argument& argument : step.arguments) {
      if (in_arena(argument) && --uses_left[argument.buffer] == 0) live.erase(argument.buffer);
    }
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
  for (const Plan::Code& code : plan.code) {
    expect(within(code.device, plan.devices), "a kernel is for an unknown device");
  }
  for (const Plan::Buffer& buffer : plan.buffers) check_buffer(plan, buffer);
  for (const Plan::Step& step : plan.steps) check_step(plan, step);
  check_arenas(plan);
}

}  // namespace turnout

#include "executor/route.h"

#include <fmt/ranges.h>

#include <map>

namespace turnout {
namespace {

using Kind = Plan::Kind;

std::vector<const Plan::Step*> find_binders(const Plan& plan, std::span<const Plan::Step> steps) {
  std::vector<const Plan::Step*> binders(plan.buffers.size());
  std::map<std::string, const Plan::Step*> latest;  // by symbol
  const auto note = [&](std::size_t buffer, const Size& size) {
    size.for_each_symbol([&](const Symbol& symbol) {
      const auto binder = latest.find(symbol.name);
      if (binder != latest.end() && (!binders[buffer] || binders[buffer] < binder->second))
        binders[buffer] = binder->second;
    });
  };
  std::vector<bool> seen(plan.buffers.size());
  for (const Plan::Step& step : steps) {
    for (const Plan::Argument& argument : step.arguments) {
      if (argument.buffer < 0 || seen[argument.buffer]) continue;
      seen[argument.buffer] = true;
      if (!latest.empty()) note(argument.buffer, plan.buffers[argument.buffer].bytes);
    }
    for (const Size& size : step.symbols) latest[size.as_symbol()->name] = &step;
  }
  // An empty output has a shape too.
  for (std::size_t i = 0; i < binders.size(); ++i) {
    if (plan.buffers[i].storage != Plan::Storage::output) continue;
    for (const Size& size : plan.outputs[plan.buffers[i].source].type.shape) note(i, size);
  }
  return binders;
}

/// Finds the ports that are only copied, to or from a buffer that could be the caller's.
void find_copied_ports(const Plan& plan, Route& route) {
  std::vector<int> uses(plan.buffers.size());
  std::vector<int> writes(plan.buffers.size());
  for (const Plan::Step& step : route.steps) {
    for (const Plan::Argument& argument : step.arguments) {
      if (argument.buffer < 0) continue;
      ++uses[argument.buffer];
      writes[argument.buffer] += argument.written ? 1 : 0;
    }
  }
  for (const Plan::Step& step : route.steps) {
    if (step.kind != Kind::copy) continue;
    const bool is_upload = plan.buffers[step.arguments[0].buffer].device == 0;
    const Plan::Argument& host = step.arguments[is_upload ? 0 : 1];
    const Plan::Argument& gpu = step.arguments[is_upload ? 1 : 0];
    const Plan::Buffer& port = plan.buffers[host.buffer];
    const Plan::Buffer& copy = plan.buffers[gpu.buffer];
    if (port.device != 0 || uses[host.buffer] != 1 || copy.storage != Plan::Storage::arena ||
        copy.bytes != port.bytes || host.value != 0 || gpu.value != 0 ||
        route.binders[host.buffer] || route.binders[gpu.buffer] ||
        route.copied_ports[gpu.buffer] != Route::no_port)
      continue;
    if (is_upload && port.storage == Plan::Storage::input && writes[gpu.buffer] == 1) {
      route.uploads[port.source] = &step;
      route.copied_ports[gpu.buffer] = port.source;
    } else if (!is_upload && port.storage == Plan::Storage::output) {
      route.downloads[port.source] = &step;
      route.copied_ports[gpu.buffer] = ~port.source;
    }
  }
}

int find_sole_gpu(const Plan& plan, const Route& route) {
  const int gpu = route.devices.size() == 1 ? *route.devices.begin() : 0;
  for (const Plan::Step& step : route.steps) {
    if (step.governs() && step.kind != Kind::repeat) return 0;
    for (const Plan::Argument& argument : step.arguments) {
      if (argument.buffer < 0) continue;
      const auto& [storage, device, bytes, source] = plan.buffers[argument.buffer];
      const bool is_copied = (storage == Plan::Storage::input && route.uploads[source]) ||
                             (storage == Plan::Storage::output && route.downloads[source]);
      if (storage == Plan::Storage::draws || (device != gpu && !is_copied)) return 0;
    }
  }
  return gpu;
}

Route describe(const Plan& plan, std::span<const Plan::Step> steps) {
  Route route{.steps = steps,
              .buffers = std::vector<bool>(plan.buffers.size()),
              .uploads = std::vector<const Plan::Step*>(plan.inputs.size()),
              .downloads = std::vector<const Plan::Step*>(plan.outputs.size()),
              .copied_ports = std::vector<int>(plan.buffers.size(), Route::no_port),
              .binders = find_binders(plan, steps)};
  for (const Plan::Step& step : steps) {
    if (!step.governs()) route.devices.insert(step.device);
    for (const Plan::Argument& argument : step.arguments) {
      if (argument.buffer >= 0) route.buffers[argument.buffer] = true;
    }
  }
  find_copied_ports(plan, route);
  route.sole_gpu = find_sole_gpu(plan, route);
  std::vector<std::string> names;
  for (const int device : route.devices) names.push_back(plan.devices[device].name);
  route.name = names.empty() ? "cpu" : fmt::format("{}", fmt::join(names, "+"));
  return route;
}

}  // namespace

std::vector<Route> routes_of(const Plan& plan) {
  if (plan.steps.empty() || plan.steps[0].kind != Kind::route) return {describe(plan, plan.steps)};
  std::vector<Route> routes;
  for (auto head = plan.steps.begin(); head != plan.steps.end(); head += 1 + head->span) {
    Route& route = routes.emplace_back(describe(plan, {head + 1, head + 1 + head->span}));
    route.requirements = head->requirements;
    route.is_allowed = head->tasks != 0;
  }
  return routes;
}

double predict_nanoseconds(const Plan& plan, std::span<const Plan::Step> steps,
                           const SymbolValues& symbols) {
  constexpr double guessed_passes = 8;
  double total = 0;
  int device = 0;
  for (auto step = steps.begin(); step != steps.end();
       step += 1 + (step->governs() ? step->span : 0)) {
    const auto tasks = static_cast<double>(step->tasks.evaluate(symbols));
    if (tasks <= 0) continue;
    if (step->governs()) {
      const double passes =
          step->kind == Kind::repeat ? tasks : (step->kind == Kind::loop ? guessed_passes : 0.5);
      total += passes * predict_nanoseconds(plan, {step + 1, step + 1 + step->span}, symbols);
    } else {
      total += static_cast<double>(step->nanoseconds.evaluate(symbols));
      if (step->device != device)
        total += static_cast<double>(plan.devices[step->device].submission_nanoseconds);
    }
    device = step->device;
  }
  return total;
}

}  // namespace turnout

#include "planner/measure/probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/stopwatch.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "planner/compile.h"
#include "planner/plan/plan_builder.h"

namespace turnout {
namespace {

Graph with_inputs_on(const Graph& graph, const std::string& device) {
  return rewrite(graph, [&](GraphBuilder& builder, Node node, int) -> std::optional<Values> {
    if (node.op != Op::input) return std::nullopt;
    node.plan().device = device;
    return Values{builder.graph().add(std::move(node))};
  });
}

}  // namespace

Probe::Probe(const Graph& graph, const Destination& destination, CompileOptions options,
             Side inputs, Side outputs)
    : allocator_(std::make_shared<Allocator>(destination.device)),
      uploads_(inputs == Side::device && destination.target.backend != Backend::cpu),
      outputs_(outputs) {
  options.resident_outputs = outputs == Side::device;
  auto [plan, compiled_kernels] = compile(
      uploads_ ? with_inputs_on(graph, destination.name) : graph, {&destination, 1}, options);
  compiled_kernels_ = compiled_kernels;
  std::vector<std::shared_ptr<Device>> devices = {destination.device};
  if (plan.devices.size() > 1) devices.insert(devices.begin(), open_device("cpu"));
  program_ = std::make_unique<Program>(std::move(plan), std::move(devices));
}

bool Probe::uses(std::string_view contract) const {
  return std::ranges::count(program_->plan().steps, contract, &Plan::Step::contract) != 0;
}

DeviceArray Probe::place(const Array& array) const {
  return uploads_ ? allocator_->upload(array) : DeviceArray{array};
}

DeviceArray Probe::filler(DType dtype, const Extents& extents) const {
  return place(filler_array(dtype, extents));
}

std::vector<DeviceArray> Probe::run(std::span<const DeviceArray> inputs) const {
  return program_->run(inputs,
                       {.allocator = outputs_ == Side::device ? allocator_.get() : nullptr});
}

double Probe::seconds(std::span<const DeviceArray> inputs, double budget_seconds) const {
  return least_seconds([&] { run(inputs); }, budget_seconds);
}

double Probe::step_seconds(std::span<const DeviceArray> inputs) const {
  double microseconds = 0;
  for (const StepTime& step : program_->time_steps(inputs, 4)) microseconds += step.microseconds;
  return 1e-6 * microseconds;
}

std::vector<std::string> candidate_schedules(const Graph& graph, const Contract& contract,
                                             const Destination& destination,
                                             CompileOptions options) {
  options.lists_schedules = true;
  const RoutedGraph routed = optimize_and_route(graph, {&destination, 1}, options);
  return draft_plan(routed.routes, routed.machine, options).candidates[contract.name];
}

Array filler_array(DType dtype, const Extents& extents) {
  Array array(dtype, extents);
  const Bytes& bytes = array.bytes();
  if (is_quantized(dtype)) {
    std::memset(bytes.data(), 0x11, bytes.size());  // as an f16, a small scale
    return array;
  }
  constexpr int64_t period = 251;
  const int64_t first = std::min(array.size(), period);
  for (int64_t i = 0; i < first; ++i)
    array.set_real(i, is_inexact(dtype) ? std::sin(static_cast<double>(i + 1)) : 0);
  for (std::size_t done = first * byte_width(dtype); done < bytes.size(); done *= 2)
    std::memcpy(bytes.data() + done, bytes.data(), std::min(done, bytes.size() - done));
  return array;
}

double least_seconds(const std::function<void()>& action, double budget_seconds) {
  action();  // the first run allocates and records
  double least = INFINITY;
  const Stopwatch total;
  for (int runs = 0; runs < 2 || total.milliseconds() < budget_seconds * 1e3; ++runs) {
    const Stopwatch one;
    action();
    least = std::min(least, one.milliseconds() / 1e3);
  }
  return least;
}

Destination forcing(Destination destination, const Contract& contract,
                    const BindingTable& bindings) {
  for (const Contract& rival : bindings.contracts()) {
    if (rival.operation == contract.operation || rival.user_kernel)
      destination.barred[rival.name] = fmt::format("{} is being measured", contract.name);
  }
  destination.barred.erase(contract.name);
  return destination;
}

CompileOptions favouring(const Contract& contract, CompileOptions options) {
  options.max_ulps = std::max(options.error_bound(), contract.error_ulps);
  options.precision = Options().precision;
  if (!contract.user_kernel) return options;
  Contract favourite = contract;
  favourite.launches = -1e9;
  options.bindings.add({favourite});
  return options;
}

}  // namespace turnout

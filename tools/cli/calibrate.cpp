#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/required.h"
#include "ir/control.h"
#include "ir/planning.h"
#include "kernels/cache.h"
#include "planner/compile.h"
#include "planner/measure/calibration.h"
#include "planner/measure/probe.h"
#include "planner/plan/routines.h"
#include "planner/selection/binder.h"
#include "planner/selection/cost.h"
#include "tools/cli/commands.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

Json to_json(const Curve& curve) {
  Json samples = Json::array();
  for (const auto& [bytes, seconds] : curve)
    samples.push_back({{"bytes", bytes}, {"seconds", seconds}});
  return samples;
}

Json to_json(const Device& device, const Rates& rates) {
  return {{"device", device.info().name},
          {"description", device.info().description},
          {"driver", device.info().driver},
          {"f32_operations_per_second", rates.operations_per_second},
          {"f64_operations_per_second", rates.operations_per_second * rates.wide_share},
          {"matrix_operations_per_second", rates.operations_per_second * rates.matrix_share},
          {"bytes_per_second", rates.bytes_per_second},
          {"launch_seconds", rates.launch_seconds},
          {"submission_seconds", rates.link_seconds},

          {"memory", to_json(rates.memory)},
          {"upload", to_json(rates.upload)},
          {"download", to_json(rates.download)}};
}

double gigabytes_per_second(const Sample& sample) {
  return static_cast<double>(sample.bytes) / sample.seconds / 1e9;
}

void print_rates(const Device& device, const Rates& rates) {
  const DeviceInfo& info = device.info();
  fmt::print("{}: {}{}{}\n", info.name, info.description, info.driver.empty() ? "" : "; ",
             info.driver);
  fmt::print("  arithmetic  {:.1f} GFLOP/s in f32, {:.1f} in f64\n",
             rates.operations_per_second / 1e9,
             rates.operations_per_second * rates.wide_share / 1e9);
  if (device.target().has(matrix_feature(DType::f16, device.target().limits.matrices)))
    fmt::print("  matrices    {:.1f} GFLOP/s in f16\n",
               rates.operations_per_second * rates.matrix_share / 1e9);
  fmt::print("  memory      {:.1f} GB/s", rates.bytes_per_second / 1e9);
  if (info.backend == Backend::cpu) {
    fmt::print(", {:.1f} in cache",
               gigabytes_per_second(std::ranges::max(rates.memory, {}, gigabytes_per_second)));
  }
  fmt::print("\n  launch      {:.2f} us\n  submission  {:.2f} us\n", rates.launch_seconds * 1e6,
             rates.link_seconds * 1e6);
  for (const auto& [name, curve] :
       {std::pair("upload", rates.upload), {"download", rates.download}}) {
    if (curve.empty()) continue;
    fmt::print("  {:<11} {:.2f} us, {:.1f} GB/s\n", name, curve.front().seconds * 1e6,
               gigabytes_per_second(curve.back()));
  }
}

double microseconds(const Size& nanoseconds) {
  return static_cast<double>(typical_value(nanoseconds)) / 1e3;
}

Json check_model(const std::string& path, const std::shared_ptr<Device>& device,
                 const BindingTable& bindings) {
  const Graph graph = read_graph(path, {});
  CompileOptions options = compile_options({});
  options.bindings = bindings;
  const Destination destination = destination_of(device, bindings, options.cache_folder);
  const Graph routed = optimize_and_route(graph, {&destination, 1}, options).routes[0];
  Json nodes = Json::array();
  Size predicted = price_submission(destination);
  for (int32_t i = 0; i < std::ssize(routed.nodes()); ++i) {
    const Node& node = routed.nodes()[i];
    if (is_control(node))
      fail(ErrorCode::unsupported, "{}: the time of a branch or loop depends on the data", path);
    if (node.op == Op::copy) {
      predicted += price_transfer(
          node.type().bytes(), destination,
          node.as<op::Copy>().to == "cpu" ? Direction::to_host : Direction::to_device);
    }
    if (node.planning().kernel.empty()) continue;
    const Size own = required(node.planning().nanoseconds);
    predicted += own;
    Json entry = {
        {"node", node.name}, {"kernel", node.planning().kernel}, {"us", microseconds(own)}};
    for (const auto& [name, value] : Problem(*body_of(routed, {i}), destination.target).facts)
      entry[name] = typical_value(value);
    nodes.push_back(std::move(entry));
  }

  const Probe probe(graph, destination, options, Probe::Side::host, Probe::Side::host);
  std::vector<Array> inputs;
  for (const auto& [name, type] : probe.program().plan().inputs)
    inputs.push_back(filler_array(type.dtype, typical_extents(type.shape)));
  const double measured = least_seconds([&] { probe.program().run(inputs); }, 0.25) * 1e6;
  return {{"model", path},
          {"device", destination.name},
          {"predicted_us", microseconds(predicted)},
          {"measured_us", measured},
          {"ratio", microseconds(predicted) / measured},
          {"nodes", nodes}};
}

}  // namespace

std::vector<std::shared_ptr<Device>> devices_to_measure(const Options& flags) {
  std::vector<std::shared_ptr<Device>> devices;
  if (flags.device != "auto") {
    for (const std::string& name : split_at_commas(flags.device))
      devices.push_back(open_device(name, flags.threads));
    if (devices.empty()) fail(ErrorCode::invalid_argument, "--device names no device");
    return devices;
  }
  for (const Backend backend : all_backends()) {
    try {
      for (const DeviceInfo& info : list_devices(backend)) {
        try {
          devices.push_back(open_device(info.name, flags.threads));
        } catch (const Error& error) {
          log(LogLevel::warning, "{} is left out: {}", info.name, error.what());
        }
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_unavailable) throw;
      log(LogLevel::info, "no {} device: {}", name_of(backend), error.what());
    }
  }
  return devices;
}

void run_calibration(const MeasureFlags& flags) {
  const BindingTable bindings = compile_options(flags).bindings;
  Json report = Json::array();
  for (const std::shared_ptr<Device>& device : devices_to_measure(flags)) {
    if (flags.models.empty()) {
      const Rates rates = calibrate(*device, kernels::Cache::default_folder());
      report.push_back(to_json(*device, rates));
      if (!flags.json) print_rates(*device, rates);
    }
    for (const std::string& model : flags.models) {
      const Json& check = report.emplace_back(check_model(model, device, bindings));
      if (flags.json) continue;
      fmt::print("{} on {}: predicted {:.1f} us, measured {:.1f} us, ratio {:.2f}\n", model,
                 device->info().name, check["predicted_us"].get<double>(),
                 check["measured_us"].get<double>(), check["ratio"].get<double>());
    }
  }
  if (flags.json) fmt::print("{}\n", to_text(report));
}

}  // namespace turnout::tools

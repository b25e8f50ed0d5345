#include "executor/program.h"

#include <oneapi/tbb/parallel_for.h>

#include <charconv>

#include "backends/abi.h"
#include "executor/lane.h"

namespace turnout {
namespace {

int capability(std::string_view architecture) {
  int number = 0;
  if (architecture.starts_with("sm_")) {
    std::from_chars(architecture.begin() + 3, architecture.end(), number);
  }
  return number;
}

void check_fit(const Plan::DeviceNeeds& needs, const Device& device) {
  const Target& target = device.target();
  if (target.backend != needs.backend ||
      capability(target.architecture) < capability(needs.architecture)) {
    fail(ErrorCode::device_unavailable, "the plan is for {} {}, but device '{}' is {}",
         name_of(needs.backend), needs.architecture, device.info().name, target.architecture);
  }
  for (const std::string& feature : needs.features) {
    if (!target.has(feature)) {
      fail(ErrorCode::device_unavailable, "the plan needs {}, which device '{}' lacks", feature,
           device.info().name);
    }
  }
}

/// Puts the constants of one GPU into few blocks: drivers limit both their number and their size.
void upload_constants(LoadedPlan& loaded, int device) {
  constexpr int64_t block_bytes = 256 << 20;
  const Plan& plan = loaded.plan;
  std::vector<std::size_t> pending;
  int64_t bytes = 0;
  const auto flush = [&] {
    if (pending.empty()) return;
    const Memory& block =
        *loaded.blocks.emplace_back(loaded.devices[device]->allocate(bytes, Access::device_only));
    for (const std::size_t buffer : std::exchange(pending, {})) {
      loaded.constants[buffer].memory = &block;
      loaded.devices[device]->upload(block, loaded.constants[buffer].value,
                                     plan.constants[plan.buffers[buffer].source]);
    }
    bytes = 0;
  };
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (buffer.storage != Plan::Storage::constant || buffer.device != device) continue;
    if (bytes + buffer.bytes.value() > block_bytes) flush();
    pending.push_back(i);
    loaded.constants[i].value = bytes;
    bytes += round_up(max(buffer.bytes, 1), abi::buffer_alignment).value();
  }
  flush();
}

std::vector<DeviceArray> on_host(std::span<const Array> arrays) {
  std::vector<DeviceArray> wrapped;
  for (const Array& array : arrays) wrapped.push_back({array});
  return wrapped;
}

}  // namespace

LoadedPlan::LoadedPlan(Plan plan_to_load, std::vector<std::shared_ptr<Device>> open_devices)
    : plan(std::move(plan_to_load)),
      devices(std::move(open_devices)),
      modules(plan.code.size()),
      constants(plan.buffers.size()) {
  validate(plan);
  if (devices.size() != plan.devices.size()) {
    fail(ErrorCode::invalid_argument, "the plan needs {} devices, found {}", plan.devices.size(),
         devices.size());
  }
  for (std::size_t i = 0; i < devices.size(); ++i) check_fit(plan.devices[i], *devices[i]);
  // A GPU driver compiles each kernel again as it loads it.
  tbb::parallel_for(std::size_t{0}, modules.size(), [&](std::size_t i) {
    modules[i] = devices[plan.code[i].device]->load(plan.code[i].bytes);
  });
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (buffer.storage != Plan::Storage::constant || buffer.device != 0) continue;
    blocks.emplace_back(std::make_unique<Memory>())->point_to(plan.constants[buffer.source]);
    constants[i].memory = blocks.back().get();
  }
  for (int device = 1; device < std::ssize(devices); ++device) upload_constants(*this, device);
}

Program::Program(Plan plan, std::vector<std::shared_ptr<Device>> devices)
    : loaded_(std::move(plan), std::move(devices)) {}

Program::~Program() = default;

std::vector<Array> Program::run(std::span<const Array> inputs) const {
  std::vector<Array> outputs;
  for (const DeviceArray& output : run(on_host(inputs), {})) outputs.push_back(output.array);
  return outputs;
}

std::vector<DeviceArray> Program::run(std::span<const DeviceArray> inputs,
                                      const RunOptions& options) const {
  std::unique_ptr<Lane> lane;
  if (const std::scoped_lock lock(mutex_); !idle_lanes_.empty()) {
    lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
  }
  if (!lane) lane = std::make_unique<Lane>(loaded_);
  const auto give_back = [&](Lane* used) {
    const std::scoped_lock lock(mutex_);
    idle_lanes_.emplace_back(used);
  };
  return std::unique_ptr<Lane, decltype(give_back)>(lane.release(), give_back)
      ->run(inputs, options);
}

std::vector<StepTime> Program::time_steps(std::span<const Array> inputs) const {
  return Lane(loaded_).time_steps(on_host(inputs));
}

std::vector<std::shared_ptr<Device>> open_devices_for(const Plan& plan, std::string_view device,
                                                      int threads) {
  std::vector<std::shared_ptr<Device>> devices;
  for (const Plan::DeviceNeeds& needs : plan.devices) {
    const bool replaced = &needs == &plan.devices.back() && device != "auto";
    devices.push_back(open_device(replaced ? device : needs.name, threads));
  }
  return devices;
}

}  // namespace turnout

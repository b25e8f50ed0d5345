#include "executor/loaded_plan.h"

#include "backends/abi.h"
#include "base/cancellation.h"
#include "base/log.h"
#include "base/parallel.h"
#include "executor/devices.h"

namespace turnout {
namespace {

Plan validated(Plan plan) {
  validate(plan);
  return plan;
}

}  // namespace

LoadedPlan::LoadedPlan(Plan plan_to_load, std::vector<std::shared_ptr<Device>> open_devices)
    : plan(validated(std::move(plan_to_load))),
      devices(std::move(open_devices)),
      routes(routes_of(plan)),
      checks(std::make_shared<const std::vector<Plan::Check>>(plan.checks)),
      recorder(plan),
      modules(plan.code.size()),
      constants(plan.buffers.size()),
      results_(std::make_shared<Allocator>(open_device("cpu", 1))) {
  if (devices.size() != plan.devices.size()) {
    fail(ErrorCode::invalid_argument, "the plan needs {} devices, found {}", plan.devices.size(),
         devices.size());
  }
  const auto is_used = [&](int device) {
    return std::ranges::any_of(routes, [&](const Route& route) {
      return route.is_allowed && route.devices.contains(device);
    });
  };
  for (int device = 0; device < std::ssize(devices); ++device) {
    if (!is_used(device)) continue;
    if (!devices[device])
      fail(ErrorCode::invalid_argument, "the plan needs {}", plan.devices[device].name);
    if (const auto reason = misfit(plan.devices[device], *devices[device]))
      throw Error(ErrorCode::device_unavailable, *reason);
  }
  // A GPU driver compiles each kernel again as it loads it.
  const auto load_kernels = [&](int device) {
    parallel_for(modules.size(), [&](std::size_t i) {
      stop_if_cancelled();
      if (plan.code[i].device == device && is_used(device))
        modules[i] = devices[device]->load(plan.code[i].bytes, plan.code[i].traits);
    });
  };
  for (int device = 1; device < std::ssize(devices); ++device) {
    const std::size_t blocks_before = blocks.size();
    try {
      upload_constants(device);
      load_kernels(device);
    } catch (const Error& error) {
      for (Route& route : routes)
        route.is_allowed = route.is_allowed && !route.devices.contains(device);
      if (error.code() != ErrorCode::out_of_memory ||
          std::ranges::none_of(routes, &Route::is_allowed))
        throw;
      log(LogLevel::warning, "{} is left out: {}", plan.devices[device].name, error.what());
      blocks.resize(blocks_before);
    }
  }
  point_to_constants();
  load_kernels(0);
}

void LoadedPlan::drop_uploaded_constants() {
  std::vector<Bytes> on_host(plan.constants.size());
  for (const std::size_t buffer : constants_on(0))
    on_host[plan.buffers[buffer].source] = plan.constants[plan.buffers[buffer].source];
  plan.constants = std::move(on_host);
}

Array LoadedPlan::make_result(DType dtype, const Extents& extents) const {
  constexpr int64_t many_elements = 1 << 13;
  if (element_count(extents) < many_elements) return {dtype, extents};
  return results_->allocate(dtype, extents).array;
}

std::shared_ptr<Memory> LoadedPlan::allocate(int device, int64_t bytes) const {
  recorder.reserve(device, bytes);
  // The pointer is set afterwards, so that the bytes are given back if allocating fails too.
  const std::shared_ptr<std::unique_ptr<Memory>> owner(
      new std::unique_ptr<Memory>, [=, this](const std::unique_ptr<Memory>* memory) {
        delete memory;
        recorder.reserve(device, -bytes);
      });
  *owner = devices[device]->allocate(bytes, Access::device_only);
  return {owner, owner->get()};
}

std::vector<std::size_t> LoadedPlan::constants_on(int device) const {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    if (plan.buffers[i].storage == Plan::Storage::constant && plan.buffers[i].device == device &&
        std::ranges::any_of(
            routes, [&](const Route& route) { return route.is_allowed && route.buffers[i]; })) {
      found.push_back(i);
    }
  }
  return found;
}

/// In few blocks: drivers limit both their number and their size.
void LoadedPlan::upload_constants(int device) {
  constexpr int64_t block_bytes = 256 << 20;
  std::vector<std::pair<std::vector<std::size_t>, int64_t>> groups;
  int64_t total = 0;
  for (const std::size_t buffer : constants_on(device)) {
    const int64_t bytes =
        round_up(max(plan.buffers[buffer].bytes, 1), abi::buffer_alignment).value();
    if (groups.empty() || groups.back().second + bytes > block_bytes) groups.emplace_back();
    groups.back().first.push_back(buffer);
    constants[buffer].value = std::exchange(groups.back().second, groups.back().second + bytes);
    total += bytes;
  }
  with_context(fmt::format("loading {} bytes of constants on {}", total, plan.devices[device].name),
               [&] {
                 for (const auto& group : groups) {
                   const Memory& block = *blocks.emplace_back(allocate(device, group.second));
                   for (const std::size_t buffer : group.first) {
                     constants[buffer].memory = &block;
                     devices[device]->upload(block, constants[buffer].value,
                                             plan.constants[plan.buffers[buffer].source]);
                   }
                 }
               });
}

void LoadedPlan::point_to_constants() {
  for (const std::size_t buffer : constants_on(0)) {
    recorder.reserve(0, plan.buffers[buffer].bytes.value());
    blocks.emplace_back(std::make_shared<Memory>())
        ->point_to(plan.constants[plan.buffers[buffer].source]);
    constants[buffer].memory = blocks.back().get();
  }
}

}  // namespace turnout

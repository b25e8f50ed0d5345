#pragma once

// From what a user names to the devices of a plan.

#include <functional>
#include <map>

#include "executor/plan.h"

namespace turnout {

/// `cuda` is `cuda:0`, and `cpu:x86-64-v3` is `cpu`.
std::string full_device_name(std::string_view name);

std::vector<std::string> split_at_commas(std::string_view list);

/// Bytes by device.
using MemoryLimits = std::map<std::string, int64_t>;

/// Throws if a limit is for a device that the plan lacks.
void set_memory_limits(Plan& plan, const MemoryLimits& limits);

/// Why `device` cannot run the kernels that were compiled for `needs`.
std::optional<std::string> misfit(const Plan::DeviceNeeds& needs, const Device& device);

/// What `auto` chooses from: CUDA's devices, then Vulkan's. Vulkan is no way to a GPU that
/// CUDA_VISIBLE_DEVICES hides beside others.
std::vector<DeviceInfo> visible_gpus();

/// Offers `take` the GPUs that `auto` considers, in order: each real one, through one backend. A
/// device fault in `take` leaves that device out. It returns whether it wants more.
void offer_gpus(const std::function<bool(const DeviceInfo&)>& take);

/// Whether `error` tells that a device is absent, busy or full, so that another may serve.
bool is_device_fault(const Error& error);

/// Whether two names lead to one GPU, through different backends or drivers.
bool is_same_gpu(const DeviceInfo& a, const DeviceInfo& b);

/// Those of `open` that a plan which was compiled for them uses, after a host if they have none.
std::vector<std::shared_ptr<Device>> devices_for(const Plan& plan,
                                                 std::span<const std::shared_ptr<Device>> open);

}  // namespace turnout

#pragma once

#include <mutex>

#include "executor/device_array.h"
#include "executor/plan.h"

namespace turnout {

class Lane;

/// A Plan with its kernels and constants on their devices. It does not change after loading.
struct LoadedPlan {
  /// `devices` match the plan's by position. Throws if one lacks what the plan needs.
  LoadedPlan(Plan plan, std::vector<std::shared_ptr<Device>> devices);

  Plan plan;
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::unique_ptr<Module>> modules;
  std::vector<std::unique_ptr<Memory>> blocks;
  std::vector<Word> constants;  // by buffer
};

struct RunOptions {
  /// Gives the outputs their memory. A plan that leaves them on its device needs one.
  Allocator* allocator = nullptr;
  /// By input, whether it may be overwritten to hold an output. Empty for none.
  std::vector<bool> donated;
};

struct StepTime {
  const Plan::Step* step;
  double microseconds;
  int64_t work;
};

/// Runs a Plan. Several threads may call `run` at once. A run with sizes that were seen before
/// allocates no device memory and replays what was recorded then.
class Program {
 public:
  Program(Plan plan, std::vector<std::shared_ptr<Device>> devices);
  ~Program();

  const Plan& plan() const { return loaded_.plan; }
  const std::vector<std::shared_ptr<Device>>& devices() const { return loaded_.devices; }

  /// Inputs and outputs are in the order of the plan's ports.
  std::vector<Array> run(std::span<const Array> inputs) const;
  /// For a plan that takes or leaves values on its device.
  std::vector<DeviceArray> run(std::span<const DeviceArray> inputs,
                               const RunOptions& options) const;
  /// Runs once, then times each step that has work to do by itself.
  std::vector<StepTime> time_steps(std::span<const Array> inputs) const;

 private:
  LoadedPlan loaded_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Lane>> idle_lanes_;
};

/// Opens the devices that `plan` names, or for its backend the one called `device` if that is
/// given.
std::vector<std::shared_ptr<Device>> open_devices_for(const Plan& plan, std::string_view device,
                                                      int threads);

}  // namespace turnout

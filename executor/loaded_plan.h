#pragma once

#include <memory>

#include "executor/allocator.h"
#include "executor/recorder.h"

namespace turnout {

/// A Plan with its kernels and constants on their devices. Only its counts change after loading.
struct LoadedPlan {
  /// `devices` match the plan's by position; one that no allowed route uses may be null. Throws if
  /// one lacks what the plan needs. If one cannot hold its constants, the routes that avoid it
  /// remain.
  LoadedPlan(Plan plan, std::vector<std::shared_ptr<Device>> devices);

  void drop_uploaded_constants();

  bool is_limited(int device) const { return plan.devices[device].memory_limit != INT64_MAX; }
  /// Memory that counts toward the device's limit.
  std::shared_ptr<Memory> allocate(int device, int64_t bytes) const;

  /// For a result on the host. A large one gets the pages of an earlier one that has died, since
  /// the system takes longer to map new ones than a kernel does to fill them.
  Array make_result(DType dtype, const Extents& extents) const;

  Plan plan;
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<Route> routes;
  std::shared_ptr<const std::vector<Plan::Check>> checks;  // for verdicts, which outlive the plan
  mutable Recorder recorder;
  std::vector<std::unique_ptr<Module>> modules;
  std::vector<std::shared_ptr<Memory>> blocks;
  std::vector<Word> constants;  // by buffer

 private:
  /// Those that an allowed route reads on `device`.
  std::vector<std::size_t> constants_on(int device) const;
  void upload_constants(int device);
  void point_to_constants();

  std::shared_ptr<Allocator> results_;  // on a device of its own, so that no limit counts them
};

}  // namespace turnout

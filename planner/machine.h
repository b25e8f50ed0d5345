#pragma once

#include <algorithm>
#include <span>

#include "executor/devices.h"
#include "planner/options.h"

namespace turnout {

/// The devices of one compilation. The host is first, whether or not it may compute.
class Machine {
 public:
  Machine(std::span<const Destination> candidates, const CompileOptions& options) {
    const auto is_cpu = [](const Destination& candidate) {
      return candidate.target.backend == Backend::cpu;
    };
    const auto cpu = std::ranges::find_if(candidates, is_cpu);
    host_computes_ = cpu != candidates.end();
    // The rates of a host that may not compute price only its calls into MPI.
    const Target idle{.rates = {.operations_per_second = 1e10, .bytes_per_second = 1e10}};
    devices_.push_back(host_computes_ ? *cpu : Destination{"cpu", idle});
    for (const Destination& candidate : candidates) {
      if (!is_cpu(candidate) && !find(candidate.name)) devices_.push_back(candidate);
    }
    limits_.resize(devices_.size(), INT64_MAX);
    for (const auto& [name, bytes] : options.memory_limits) {
      if (bytes < 0)
        fail(ErrorCode::invalid_argument, "the memory limit for '{}' is negative", name);
      limits_[index_of(name)] = bytes;
    }
  }

  int size() const { return static_cast<int>(devices_.size()); }
  const Destination& operator[](int device) const { return devices_[device]; }
  bool computes(int device) const { return device != 0 || host_computes_; }
  int64_t memory_limit(int device) const { return limits_[device]; }
  /// Where a resident output goes.
  int last() const { return size() - 1; }

  int index_of(std::string_view name) const {
    if (const std::optional<int> found = find(name)) return *found;
    fail(ErrorCode::invalid_argument, "'{}' is not among the devices that are allowed", name);
  }

 private:
  std::optional<int> find(std::string_view name) const {
    for (int device = 0; device < size(); ++device) {
      if (full_device_name(devices_[device].name) == full_device_name(name)) return device;
    }
    return std::nullopt;
  }

  std::vector<Destination> devices_;
  std::vector<int64_t> limits_;
  bool host_computes_;
};

}  // namespace turnout

#pragma once

#include <mutex>
#include <optional>

#include "base/mutex.h"
#include "executor/program.h"

namespace turnout {

/// Whether the input, or the output, at this position is a part of the plan's state: one of a pair
/// in which the output takes over the input's buffer.
bool is_state_input(const Plan& plan, std::size_t input);
bool is_state_output(const Plan& plan, std::size_t output);

/// The state of one sequence of runs. It stays on its device, where each run updates it in place.
/// Nothing else refers to its memory. The program must outlive it.
class KeptState {
 public:
  explicit KeptState(const Program& program);

  /// Copies `value`. What is never set begins as zeros.
  void set(std::size_t input, const Array& value);

  /// A copy, on the host.
  Array get(std::size_t input);

  /// Both lists are in the order of the plan's ports. The entries of the state are not read, and
  /// are empty in the result. A run that fails half-way may have changed a part of the state.
  std::vector<DeviceArray> run(std::vector<DeviceArray> inputs, RunOptions options = {});

 private:
  DeviceArray placed(std::size_t input, const Array& value) const;
  const DeviceArray& current(std::size_t input);

  const Program& program_;
  std::vector<bool> donated_;
  SlowMutex mutex_;
  bool is_running_ = false;  // under the lock, it is true only in a child that was forked meanwhile
  std::vector<std::optional<DeviceArray>> values_;  // by input
};

}  // namespace turnout

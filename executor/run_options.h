#pragma once

#include "executor/allocator.h"
#include "executor/checks.h"
#include "executor/draws.h"

namespace turnout {

struct RunOptions {
  /// With one, the run is a part of each device's own queue. It takes its outputs and its working
  /// memory from this allocator, and on other devices from theirs. Without one the outputs come to
  /// the host, unless they are donated or given.
  Allocator* allocator = nullptr;
  /// By input, whether it may be overwritten to hold an output. Empty for none.
  std::vector<bool> donated;
  /// For a plan with random numbers. If absent, the run is the next of the program's own count.
  std::optional<Draws> draws;
  /// If false, a run that is all on the allocator's GPU returns once it is queued. Its results then
  /// carry its errors, and those of its inputs.
  bool waits = true;
  /// Whether the outputs that the plan gives to the host are wanted on the allocator's device.
  bool keeps_outputs = false;
  /// By output, an array of the caller's to fill, on any device. It must overlap no other argument.
  /// Empty for none.
  std::vector<std::optional<DeviceArray>> outputs;
  /// By output, whether it depends on no check and on no input that may fail. Those of a queued run
  /// then carry no error. Empty for none.
  std::vector<bool> independent;
  CheckOrigins origin_of;
};

/// By output: the input among `donated` whose buffer it takes over, or -1.
void choose_donors(const Plan& plan, const std::vector<bool>& donated, std::vector<int>& donors);

}  // namespace turnout

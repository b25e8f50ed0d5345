#pragma once

#include <list>

#include "executor/program.h"

namespace turnout {

/// The working memory and the recordings that one run at a time uses.
class Lane {
 public:
  explicit Lane(const LoadedPlan& loaded);

  std::vector<DeviceArray> run(std::span<const DeviceArray> inputs, Allocator* allocator);
  std::vector<StepTime> time_steps(std::span<const DeviceArray> inputs);

 private:
  /// A host buffer and the memory that stands in for it in a recorded copy.
  struct Staged {
    Word host;
    std::unique_ptr<Memory> staging;
    int64_t bytes;
    bool to_device;
  };

  /// Consecutive steps on one device.
  struct Segment {
    int device;
    std::vector<const Plan::Step*> steps;
    std::vector<Command> commands;
    std::vector<Staged> staged;
    std::unique_ptr<Recording> recording;
  };

  /// The plan, made ready for one set of sizes.
  struct Instance {
    SymbolValues symbols;
    std::vector<int64_t> addresses;  // of the inputs and outputs on a GPU, which recordings hold
    std::vector<Segment> segments;
  };

  /// Points `slot` at `array`, which must be on the device at that position of the plan.
  void attach(Memory& slot, const DeviceArray& array, int device, const Port& port);
  Instance& instance_for(const SymbolValues& symbols);
  Instance instantiate(const SymbolValues& symbols);
  Word locate(int buffer, const ArenaLayout& layout) const;
  void throw_failed_check(const SymbolValues& symbols) const;

  const LoadedPlan& loaded_;
  const Plan& plan_;
  std::vector<Memory> inputs_;  // pointed at the caller's arrays for each run
  std::vector<Memory> outputs_;
  std::vector<int64_t> addresses_;
  std::vector<std::unique_ptr<Memory>> arenas_;  // by device
  std::vector<std::unique_ptr<Memory>> checks_;  // by device
  std::list<Instance> instances_;                // the most recently used first
};

}  // namespace turnout

#pragma once

#include "executor/frame.h"
#include "executor/hazards.h"
#include "executor/mirror.h"

namespace turnout {

/// Consecutive steps on one device, recorded once and replayed.
class Segment {
 public:
  explicit Segment(Device& device) : device_(&device) {}

  Device& device() const { return *device_; }
  const std::vector<const Plan::Step*>& steps() const { return steps_; }
  const std::vector<Command>& commands() const { return commands_; }

  void add(const Plan::Step& step, const Frame& frame);
  /// Whether `step`, of another device, must wait for this segment. That is so if it touches host
  /// memory that this segment writes, or writes a peer's memory that this segment copies.
  bool holds_up(const Plan::Step& step, const Frame& frame) const;

  void start(const Frame& frame);
  /// Does nothing unless it has been started. It waits, unless the run is only to be queued.
  void finish(const Frame& frame);
  /// Waits without delivering or throwing, so that the memory that the device uses may be freed.
  void abandon() noexcept;

 private:
  /// A host buffer and the memory that stands in for it in a recorded copy.
  struct Staged {
    Word host;
    const Memory* staging;
    int64_t bytes;
    bool to_device;
  };

  /// The table of a batch, as backends/abi.h describes it.
  struct Table {
    Mirror mirror;
    std::vector<Word> words;
  };

  void order(Command& command, Ranges ranges);
  void join_members(Command& command, const Extents& tasks);
  Recording& recording_for(bool is_timed);

  Device* device_;
  std::vector<const Plan::Step*> steps_;
  std::vector<Command> commands_;
  std::vector<Staged> staged_;
  std::vector<std::unique_ptr<Memory>> owned_;
  std::vector<Table> tables_;
  Dependencies dependencies_;
  Ranges of_peers_;
  std::vector<std::pair<int, Ranges>> collectives_;  // on a CPU, those that may still be under way
  std::unique_ptr<Recording> recording_, timed_recording_;
  Recording* started_ = nullptr;
  double started_us_ = 0;
  std::vector<int64_t> bytes_;  // by command
  Awaited last_;                // last, so that the rest outlives the work
};

}  // namespace turnout

#pragma once

#include "executor/hazards.h"
#include "executor/loaded_plan.h"

namespace turnout {

struct Frame;

/// Gives memory to the buffers whose sizes a `bind` step settles.
class LateMemory {
 public:
  /// Makes those that are outputs, for this run. Returns what tells their blocks from others.
  virtual Extents add_outputs(const Plan::Step& binder, const SymbolValues& symbols) = 0;
  /// `frame` with all of them.
  virtual Frame extend(Frame frame, const Plan::Step* binder) = 0;
  /// As RunOptions has it for this run.
  virtual std::string origin_of(std::size_t check) const = 0;

 protected:
  ~LateMemory() = default;
};

/// What the steps of a plan refer to in one run.
struct Frame {
  const LoadedPlan& loaded;
  LateMemory& memory;
  SymbolValues symbols;
  std::vector<Word> buffers;
  std::vector<const Memory*> checks;
  std::vector<std::shared_ptr<Memory>> arenas;  // that `buffers` point into
  int bindings = 0;                             // the `bind` steps that led to it

  /// Throws if a kernel has met an index out of range.
  void throw_failed_check() const;
};

/// Consecutive steps on one device, recorded once and replayed.
class Segment {
 public:
  explicit Segment(Device& device) : device_(&device) {}

  Device& device() const { return *device_; }
  const std::vector<const Plan::Step*>& steps() const { return steps_; }
  const std::vector<Command>& commands() const { return commands_; }

  void add(const Plan::Step& step, const Frame& frame);
  /// Whether `step` touches host memory that this segment writes when it finishes.
  bool delivers_to(const Plan::Step& step, const Frame& frame) const;

  void start(Recorder& recorder);
  /// Does nothing unless it has been started.
  void finish(Recorder& recorder);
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

  void join_members(Command& command, const Extents& tasks);
  Recording& recording_for(bool is_timed);

  Device* device_;
  std::vector<const Plan::Step*> steps_;
  std::vector<Command> commands_;
  std::vector<Staged> staged_;
  std::vector<std::unique_ptr<Memory>> owned_;
  Hazards hazards_;
  Dependencies dependencies_;
  std::unique_ptr<Recording> recording_, timed_recording_;
  Recording* started_ = nullptr;
  double started_us_ = 0;
  std::vector<int64_t> bytes_;  // by command
};

}  // namespace turnout

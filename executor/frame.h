#pragma once

#include "executor/loaded_plan.h"

namespace turnout {

struct Frame;

/// What steps need from the run in progress.
class RunContext {
 public:
  /// Makes the outputs whose sizes `binder` settles.
  virtual void add_outputs(const Plan::Step& binder, const SymbolValues& symbols) = 0;
  /// `frame` with all the buffers whose sizes `binder` settles.
  virtual Frame extend(Frame frame, const Plan::Step* binder) = 0;
  /// Gives the arenas of `frame` their memory.
  virtual void provide(const Frame& frame) = 0;

  virtual Event submit(int device, Recording& recording) = 0;
  virtual Queue& queue_on(int device) = 0;
  /// Whether the host leaves the work to a GPU, and needs nothing back.
  virtual bool is_queued() const = 0;
  /// Throws if a kernel has met an index out of range.
  virtual void throw_failed_check(const SymbolValues& symbols) const = 0;

 protected:
  ~RunContext() = default;
};

/// An arena, or one of its blocks where a driver limits their size.
struct ArenaSlot {
  int device = 0;
  Memory view;  // what commands refer to
  std::shared_ptr<Memory> block;
  bool is_borrowed = false;
};

/// What the steps of a plan refer to at one set of sizes. The addresses differ from run to run.
struct Frame {
  const LoadedPlan& loaded;
  RunContext& run;
  SymbolValues symbols;
  std::vector<Word> buffers;
  std::vector<std::pair<ArenaSlot*, int64_t>> arenas;  // with their bytes, since the last binding
  int bindings = 0;                                    // the `bind` steps that led to it

  void throw_failed_check() const { run.throw_failed_check(symbols); }
};

}  // namespace turnout

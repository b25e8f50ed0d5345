#pragma once

#include <list>

#include "executor/arenas.h"
#include "executor/block.h"
#include "executor/ports.h"
#include "executor/program.h"
#include "executor/verdict.h"

namespace turnout {

/// The working memory and the recordings that one run at a time uses. A run that is queued is done
/// with it, since the next one comes later in the same queue.
class Lane final : private RunContext {
 public:
  explicit Lane(const LoadedPlan& loaded);

  /// Checks the types of `inputs`. It remembers its last answer, since there may be hundreds.
  const SymbolValues& symbols_of(std::span<const DeviceArray> inputs);
  /// `waits` holds in place of that of `options`.
  std::vector<DeviceArray> run(const Route& route, const SymbolValues& symbols,
                               std::span<const DeviceArray> inputs, const RunOptions& options,
                               bool waits);
  std::vector<StepTime> time_steps(const Route& route, const SymbolValues& symbols, int rounds,
                                   std::span<const DeviceArray> inputs);

 private:
  /// The plan, made ready for one set of sizes.
  struct Instance {
    Ports::Whereabouts whereabouts;
    Frame frame;
    Block block;
    bool has_run = false;
  };
  /// What it has on one of the plan's devices.
  struct Station {
    std::unique_ptr<Queue> queue;                     // for runs without an allocator
    std::vector<std::shared_ptr<Memory>> workspaces;  // for runs without a lender
    std::shared_ptr<Allocator> check_blocks;
    std::optional<DeviceArray> check_block;  // of the last run
    Memory checks;                           // what commands refer to
  };

  std::vector<Verdict::Pointer> await(std::span<const DeviceArray> inputs,
                                      const Route& route) const;
  /// Where working memory comes from, or null if the lane keeps its own.
  Allocator* lender_on(int device) const;
  std::shared_ptr<Memory> workspace_on(int device, int64_t bytes);
  void clear_checks(const Route& route);
  Instance& instance_for(const SymbolValues& symbols);
  /// Gives the results of a queued run their event and their verdict.
  void hand_over(std::vector<DeviceArray>& results, std::span<const DeviceArray> inputs,
                 std::vector<Verdict::Pointer> causes, const SymbolValues& symbols);

  void add_outputs(const Plan::Step& binder, const SymbolValues& symbols) override {
    ports_.make_outputs(&binder, symbols, true);
  }
  Frame extend(Frame frame, const Plan::Step* binder) override;
  void provide(const Frame& frame) override;
  Event submit(int device, Recording& recording) override;
  Queue& queue_on(int device) override;
  bool is_queued() const override { return is_queued_; }
  void throw_failed_check(const SymbolValues& symbols) const override;

  const LoadedPlan& loaded_;
  const Plan& plan_;
  std::vector<Station> stations_;  // by device
  std::vector<int> check_buffers_;
  std::unique_ptr<Memory> draws_;
  bool communicates_;
  Ports ports_;
  Arenas arenas_;
  std::list<Instance> instances_;  // the most recently used first

  // Of the last run, since the next most often has the same sizes.
  std::vector<Array> input_types_;
  std::optional<SymbolValues> input_symbols_, checked_symbols_;

  // Of the run in progress.
  const RunOptions* options_ = nullptr;
  bool is_queued_ = false;
  std::vector<int64_t> borrowed_bytes_;  // by device

  Awaited last_;  // the end of the last queued run; last, so that it is waited for first
};

}  // namespace turnout

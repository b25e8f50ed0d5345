#pragma once

#include <list>

#include "executor/block.h"
#include "executor/program.h"

namespace turnout {

/// The working memory and the recordings that one run at a time uses.
class Lane final : private LateMemory {
 public:
  explicit Lane(const LoadedPlan& loaded);

  std::vector<DeviceArray> run(const Route& route, const SymbolValues& symbols,
                               std::span<const DeviceArray> inputs, const RunOptions& options);
  std::vector<StepTime> time_steps(const Route& route, const SymbolValues& symbols,
                                   std::span<const DeviceArray> inputs);

 private:
  /// The caller's array for one run.
  struct Slot {
    Memory on_host;
    const Memory* memory = &on_host;
  };

  /// All that recordings depend on, besides the sizes.
  struct Whereabouts {
    const Route* route = nullptr;
    std::vector<int64_t> blocks;  // the serial of each input and output, or 0 on the host
    std::vector<int> donors;      // by output: the input whose buffer it takes over, or -1

    bool operator==(const Whereabouts&) const = default;
  };

  /// The plan, made ready for one set of sizes.
  struct Instance {
    Whereabouts whereabouts;
    Frame frame;
    Block block;
    bool has_run = false;
  };

  void choose_donors(const std::vector<bool>& donated);
  /// Points `slot` at `array`, which must be on the device at that position of the plan.
  void attach(Slot& slot, const DeviceArray& array, int device, const Port& port);
  /// The same, where the array may be elsewhere. `fetched` keeps any copy alive.
  void attach_input(int buffer, const DeviceArray& array, std::vector<DeviceArray>& fetched);
  /// Memory on the device of `buffer`, for a state that the caller has on the host.
  const DeviceArray& stand_in(int buffer, DType dtype, const Extents& extents);

  Instance& instance_for(const SymbolValues& symbols);
  Frame make_frame(const SymbolValues& symbols);
  Word locate(int buffer) const;
  /// Makes the outputs whose sizes `binder` settles, or without one those that the inputs do.
  Extents make_outputs(const Plan::Step* binder, const SymbolValues& symbols);
  Extents add_outputs(const Plan::Step& binder, const SymbolValues& symbols) override {
    return make_outputs(&binder, symbols);
  }
  Frame extend(Frame frame, const Plan::Step* binder) override;
  std::string origin_of(std::size_t check) const override {
    return options_->origin_of ? options_->origin_of(check) : "";
  }

  const LoadedPlan& loaded_;
  const Plan& plan_;
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  std::vector<int> input_buffers_, output_buffers_;
  std::map<int, DeviceArray> stand_ins_;  // by buffer
  Whereabouts whereabouts_;
  // Of the last run, since the next most often has the same sizes.
  std::optional<SymbolValues> checked_symbols_;
  std::vector<std::optional<Extents>> output_extents_;
  // Of the run in progress.
  std::span<const DeviceArray> arguments_;
  std::vector<DeviceArray> results_;
  Allocator* allocator_ = nullptr;
  const RunOptions* options_ = nullptr;
  /// An arena takes several where a driver limits their size.
  struct ArenaBlock {
    const Plan::Step* binder;
    int device;
    int64_t number;
    auto operator<=>(const ArenaBlock&) const = default;
  };
  std::map<ArenaBlock, std::shared_ptr<Memory>> arenas_;
  std::vector<std::unique_ptr<Memory>> checks_;  // by device
  std::unique_ptr<Memory> draws_;
  std::list<Instance> instances_;  // the most recently used first
};

}  // namespace turnout

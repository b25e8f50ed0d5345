#pragma once

#include <list>

#include "executor/block.h"
#include "executor/program.h"

namespace turnout {

/// The working memory and the recordings that one run at a time uses.
class Lane {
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
  void attach_input(int input, const DeviceArray& array, int device,
                    std::vector<DeviceArray>& fetched);
  Instance& instance_for(const SymbolValues& symbols);
  Frame make_frame(const SymbolValues& symbols);
  Word locate(int buffer, const ArenaLayout& layout) const;

  const LoadedPlan& loaded_;
  const Plan& plan_;
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  Whereabouts whereabouts_;
  std::vector<std::shared_ptr<Memory>> arenas_;  // by device
  std::vector<std::unique_ptr<Memory>> checks_;  // by device
  std::list<Instance> instances_;                // the most recently used first
};

}  // namespace turnout

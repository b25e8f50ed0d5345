#pragma once

#include <list>

#include "executor/frame.h"
#include "executor/mirror.h"
#include "executor/run_options.h"

namespace turnout {

/// The inputs and outputs of one lane: where the caller has them, and what stands in for those that
/// the plan expects elsewhere.
class Ports {
 public:
  /// All that recordings depend on, besides the sizes.
  struct Whereabouts {
    const Route* route = nullptr;
    /// By input and by output: whether it takes the place of its copy on a GPU.
    std::vector<bool> resident_inputs, resident_outputs;
    std::vector<int> donors;  // by output: the input whose buffer it takes over, or -1
    bool operator==(const Whereabouts&) const = default;
  };

  explicit Ports(const LoadedPlan& loaded);

  /// Whether all outputs of such a run would end on its GPU with no help from the host.
  bool stay_on_gpu(const Route& route, const RunOptions& options) const;
  /// The arguments must live until `close`.
  void open(const Route& route, std::span<const DeviceArray> inputs, const RunOptions& options);
  /// Makes the outputs whose sizes `binder` settles, or without one those that the inputs do.
  void make_outputs(const Plan::Step* binder, const SymbolValues& symbols, bool sizes_are_new);
  /// Once the steps have been queued, and those that the host needs have ended.
  std::vector<DeviceArray> take_results();
  void close();

  const Whereabouts& whereabouts() const { return whereabouts_; }
  /// For an input or an output, and for a buffer whose place one takes. Otherwise null.
  const Memory* memory_of(int buffer) const;
  /// The allocator that the run may use on the device at this position of the plan, or null.
  Allocator* allocator_on(int device) const;

 private:
  Device* gpu(int device) const { return device == 0 ? nullptr : loaded_.devices[device].get(); }
  void attach_input(int buffer, const DeviceArray& array);
  void attach_upload(int input, int device, const Array& array);
  const DeviceArray& moved(int buffer, int device, const DeviceArray& array);
  DeviceArray room_for(int buffer, int device, DType dtype, const Extents& extents);
  void make_output(int buffer, Extents extents);
  void deliver(const DeviceArray& computed, DeviceArray& result) const;

  const LoadedPlan& loaded_;
  const Plan& plan_;
  std::vector<int> input_buffers_, output_buffers_;
  std::vector<Memory> inputs_, outputs_;                // what commands refer to
  std::map<int, DeviceArray> stand_ins_;                // by buffer, for runs without an allocator
  std::map<std::pair<int, int>, Mirror> mirrors_;       // by input and device
  std::vector<std::optional<Extents>> output_extents_;  // of the last run
  Whereabouts whereabouts_;

  // Of the run in progress.
  std::span<const DeviceArray> arguments_;
  const RunOptions* options_ = nullptr;
  std::vector<DeviceArray> results_;
  std::list<DeviceArray> temporaries_;
  /// Outputs that are computed elsewhere than they are wanted, by position.
  std::vector<std::pair<int, DeviceArray>> undelivered_;
};

}  // namespace turnout

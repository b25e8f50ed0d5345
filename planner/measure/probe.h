// What calibrating, auditing and tuning share: running a graph on one device, and timing it.
#pragma once

#include <functional>

#include "executor/program.h"
#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// A graph compiled for one device, whose operands and results may stay there.
class Probe {
 public:
  enum class Side : std::uint8_t { device, host };

  /// `destination` must have its device.
  Probe(const Graph& graph, const Destination& destination, CompileOptions options,
        Side inputs = Side::device, Side outputs = Side::device);

  const Program& program() const { return *program_; }
  /// Those that were not in the cache.
  int compiled_kernels() const { return compiled_kernels_; }
  bool uses(std::string_view contract) const;

  /// `array` where the graph takes its inputs.
  DeviceArray place(const Array& array) const;
  /// An input for timing. Its floats are ordinary numbers, and all else is zero.
  DeviceArray filler(DType dtype, const Extents& extents) const;
  std::vector<DeviceArray> run(std::span<const DeviceArray> inputs) const;
  void release_results() const { allocator_->release_cached(); }
  /// The least time of a run.
  double seconds(std::span<const DeviceArray> inputs, double budget_seconds) const;
  /// The same for its steps alone, without what it takes to start a run.
  double step_seconds(std::span<const DeviceArray> inputs) const;

 private:
  std::shared_ptr<Allocator> allocator_;
  std::unique_ptr<Program> program_;
  bool uploads_;
  Side outputs_;
  int compiled_kernels_ = 0;
};

/// Its floats are ordinary numbers, and all else is zero, which is valid as an index.
Array filler_array(DType dtype, const Extents& extents);

/// The least time of `action`, which runs for as long as the budget lasts. Other work on
/// the machine can only add to a time, so the least is the steadiest.
double least_seconds(const std::function<void()>& action, double budget_seconds);

/// `destination` with the rivals of `contract` barred, and `contract` itself not.
Destination forcing(Destination destination, const Contract& contract,
                    const BindingTable& bindings);

/// The schedules that the kernels of `contract` could have in `graph`, the preferred first.
std::vector<std::string> candidate_schedules(const Graph& graph, const Contract& contract,
                                             const Destination& destination,
                                             CompileOptions options);

/// `options` that admit `contract`. A user's kernel costs less than nothing under them, since the
/// generated loops that rival it cannot be barred: changes of layout need them.
CompileOptions favouring(const Contract& contract, CompileOptions options);

}  // namespace turnout

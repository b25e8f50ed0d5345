#pragma once

#include <unordered_map>

#include "lazy/function.h"
#include "lazy/trace.h"

namespace turnout::lazy {

/// Calls of traced functions that run as one plan. They take and give bare arrays, since making a
/// tensor of each takes longer than a GPU does to update a model's parameters.
class Batch {
 public:
  struct Function {
    Traced traced;
    std::vector<int> captured_slots;
  };
  /// Readies `traced` for any number of calls in this batch.
  Function define(Traced traced);
  /// Adds a call on the last `count` of `arguments`.
  void call(const Function& function, std::size_t count);
  /// An update is less work than moving its operands. So where the options leave a choice of
  /// devices, the batch runs on the one that holds most of what it `follow`s.
  void follow(const DeviceArray& argument);
  /// The results of all calls in a row. If it `overwrites`, they may take over the arguments that
  /// nothing else holds. It then only queues a GPU's work. An error leaves those as they were.
  /// `pin` is null if no operand is pinned.
  std::vector<DeviceArray> run(Allocator* pin, bool overwrites);

  std::vector<DeviceArray> arguments;

 private:
  int slot_of(const Tensor& hidden);
  Allocator& unpinned_place() const;

  std::optional<const Settings*> settings_;
  std::map<const Device*, int64_t> followed_;  // bytes
  Trace trace_;                                // until it runs, an operand from 0 on is an argument
  Tensors hidden_;
  std::unordered_map<const State*, int> slots_;  // of the hidden operands
};

}  // namespace turnout::lazy

#pragma once

#include <list>

#include "api/lazy/trace.h"
#include "executor/program.h"

namespace turnout::lazy {

/// Compiled traces by their structure. A trace is first compiled for its exact sizes, which gives
/// the best kernels. When it comes again with others, the sizes that changed become symbols.
class PlanCache {
 public:
  /// Gives the values of the trace's outputs, on the device of `place`.
  std::vector<DeviceArray> run(const Trace& trace, const Tensors& leaves, Allocator& place);
  void clear() { entries_.clear(); }
  const Statistics& statistics() const { return statistics_; }

 private:
  /// The sizes of all inputs in a row. A negative entry is a symbol, the same wherever it is equal.
  using Pattern = Extents;

  struct Variant {
    Pattern pattern;
    std::unique_ptr<Program> program;
  };

  struct Entry {
    std::list<Variant> variants;  // the newest first
    uint64_t last_use = 0;
  };

  Entry& entry_for(Extents key);

  std::map<Extents, Entry> entries_;
  uint64_t clock_ = 0;
  Statistics statistics_;
};

}  // namespace turnout::lazy

#pragma once

#include <list>
#include <map>

#include "executor/program.h"
#include "lazy/pattern.h"
#include "lazy/trace.h"

namespace turnout::lazy {

/// The leaves of a trace as a plan takes them: the tensors, then one host array of numbers for each
/// type.
struct Inputs {
  Inputs(const Tensors& leaves, const Device* device);
  /// A further leaf, after all the others.
  void add_leaf(DeviceArray value, const Device* device, uint64_t symbolic_axes = 0);
  /// The integer arguments of the trace, after all leaves. Each gives two sizes, for its positive
  /// and its negative part, raised so that a symbol covers 0 and 1 too.
  void add_integers(Sizes integers);
  /// An empty array for each of those sizes that `pattern` has as a symbol. They follow `arrays`.
  std::vector<DeviceArray> integer_arrays(const Pattern& pattern) const;

  std::vector<DeviceArray> arrays;
  std::vector<std::pair<int, int64_t>> sources;  // by leaf: its array, and its element or -1
  Extents sizes;                                 // of all the arrays in a row
  std::vector<Guess> guesses;                    // for each of them
  std::size_t first_integer = 0;                 // among the sizes

 private:
  void add_array(DeviceArray value, bool may_be_batch, uint64_t symbolic_axes);
};

/// Compiled traces by their structure. The first plan of a trace has symbols for what looks like a
/// batch. When the trace comes with other sizes changed, those become symbols too. A plan
/// is tuned for the sizes that it was made at, so far larger ones get another.
class PlanCache {
 public:
  /// Its outputs stay on the device of `place`. Adds to `inputs` what it takes for the integers.
  std::shared_ptr<const Program> program_for(const Trace& trace, Inputs& inputs, Allocator& place);

  void clear() { entries_.clear(); }
  int64_t compilations() const { return compilations_; }

 private:
  struct Variant {
    Pattern pattern;
    std::shared_ptr<const Program> program;
    Extents last_sizes;
    Extents largest_sizes;   // at which its effort was within bounds
    double most_effort = 0;  // beyond which it is worth planning again; 0 until its first use

    bool accepts(const Inputs& inputs);
    bool is_outgrown(const Inputs& inputs, const SymbolValues& symbols);
  };

  struct Entry {
    std::list<Variant> variants;  // the newest first
    uint64_t last_use = 0;
  };

  Entry& entry_for(Extents key);
  const Variant& variant_for(const Trace& trace, const Inputs& inputs, Allocator& place);

  std::map<Extents, Entry> entries_;
  uint64_t clock_ = 0;
  int64_t compilations_ = 0;
};

}  // namespace turnout::lazy

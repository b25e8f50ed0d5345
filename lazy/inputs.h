#pragma once

#include "lazy/pattern.h"
#include "lazy/state.h"

namespace turnout::lazy {

/// The leaves of a trace as a plan takes them: the tensors, then one host array of numbers for each
/// type.
struct Inputs {
  using ValueOf = std::function<DeviceArray(const Tensor&)>;

  /// The first leaves, for a plan on `device`.
  void add_leaves(const Tensors& leaves, const Device* device, const ValueOf& value = value_of);
  /// A further leaf, after all the others.
  void add_leaf(DeviceArray value, const Device* device, uint64_t symbolic_axes = 0);
  /// The integer arguments of the trace, after all leaves. Each gives two sizes, for its positive
  /// and its negative part, raised so that a symbol covers 0 and 1 too.
  void add_integers(Sizes integers);
  /// Adds to `passed` an empty array for each of those sizes that `pattern` has as a symbol. A plan
  /// takes them after `arrays`.
  void add_integer_arrays(const Pattern& pattern, std::vector<DeviceArray>& passed) const;
  /// Keeps its memory for the next trace.
  void clear();

  std::vector<DeviceArray> arrays;
  std::vector<std::pair<int, int64_t>> sources;  // by leaf: its array, and its element or -1
  Extents sizes;                                 // of all the arrays in a row
  std::vector<Guess> guesses;                    // for each of them
  std::size_t first_integer = 0;                 // among the sizes

 private:
  void add_array(DeviceArray value, bool may_be_batch, uint64_t symbolic_axes);
};

}  // namespace turnout::lazy

// Which results an evaluation stores, and which operands those may overwrite.
#pragma once

#include "lazy/trace.h"

namespace turnout::lazy {

class Donation {
 public:
  /// A leaf that nothing can read once the trace has run.
  struct Dying {
    int leaf;
    bool outlives_failure;  // whether a result that a failed run leaves computable reads it
  };

  /// Makes outputs of all results that are held from outside the trace, or they would be computed
  /// again later. Formulas that are not `wanted` stay lazy, and are released to other threads.
  void choose_outputs(Collected& found, const Tensors& wanted);
  /// After that, and before anything copies the values of the leaves.
  void find_dying(const Collected& found, const Allocator& place);

  /// A large write cannot be in place beside unrelated work that may fail, since the old value
  /// would be lost with it. This gives what to evaluate first so that it can; nothing if all is
  /// well.
  Tensors needed_before_writes(const Collected& found) const;

  std::vector<Dying> dying;

 private:
  /// Marks the steps that the marked ones read, and with `through_outputs` false stops at outputs.
  /// The leaves that they read are then marked in `is_read_`.
  void mark_sources(const Collected& found, bool through_outputs);
  /// Marks the steps with an output that does not depend on everything that may fail.
  void mark_survivors(const Collected& found);

  std::vector<bool> is_output_;  // by slot
  std::vector<bool> is_marked_;  // by step
  std::vector<bool> is_read_;    // by leaf
};

}  // namespace turnout::lazy

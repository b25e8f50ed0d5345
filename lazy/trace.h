#pragma once

#include <unordered_map>

#include "lazy/state.h"

namespace turnout::lazy {

/// Calls in order, without the tensors that they were made on. A slot from 0 on is a result of a
/// step, and the slot ~i is leaf i.
struct Trace {
  struct Step {
    RecipePointer recipe;
    int operands = 0;  // how many
    int integers = 0;  // how many
    Traits traits;
  };

  std::vector<Step> steps;
  std::vector<int> operands;  // the slots of all steps in a row
  std::vector<int> outputs;
  Shape integers;               // of all steps in a row
  std::vector<Origin> origins;  // by step, up to the last that may fail

  void add_step(RecipePointer recipe, std::size_t operand_count, Sizes own_integers, Traits traits,
                const Origin& origin);
  /// Adds what is equal for traces of the same structure, whatever their integers and origins.
  void write_key(Extents& key) const;
  Values build(GraphBuilder& builder, const Values& leaves, Sizes integers) const;
};

/// The pending calls that lead to some tensors. It claims them, and until it lets go no other
/// thread computes them or reaches their operands through them. So nothing is computed twice, and
/// an operand that only these calls hold may be overwritten.
class Collected {
 public:
  struct Result {
    std::shared_ptr<State> state;  // null if it is no longer alive
    int step;
    int uses = 0;  // how many operands of the trace are it
  };

  Collected() = default;
  Collected(const Collected&) = delete;
  Collected& operator=(const Collected&) = delete;
  ~Collected() { release(); }

  /// Follows `outputs` back to the tensors that are not pending, or for which `is_leaf` holds.
  /// `first_leaves` keep their positions, whether or not they are used. If another thread has
  /// claimed a call, this waits with no claim of its own, and begins again.
  void collect(const Tensors& outputs, const std::function<bool(const State&)>& is_leaf,
               const Tensors& first_leaves = {});

  /// Whether anything but the calls of the trace refers to it.
  static bool is_held(const Result& result) {
    return result.state && result.state.use_count() > result.uses + 1;
  }
  bool is_leaf_held(std::size_t leaf) const;

  /// Gives a result its value.
  void publish(int slot, DeviceArray value);
  void release(int step);
  void release();
  /// Releases the calls, and lets go of all tensors. The trace stays.
  void drop_tensors();

  Trace trace;
  Tensors leaves;
  std::vector<int> leaf_uses;   // how many operands of the trace are each
  std::vector<Result> results;  // by slot

 private:
  struct Visit {
    Call* call;
    int result;        // which of its results was asked for
    std::size_t next;  // operand
  };

  /// Gives the tensor whose call another thread has claimed, if it meets one.
  const Tensor* walk(const Tensors& outputs, const std::function<bool(const State&)>& is_leaf);
  int slot_of_leaf(const Tensor& leaf);
  int add_step(Call& call);
  void wait_for(const State& state) const;

  uint64_t token_ = 0;
  std::vector<Call*> claimed_;                        // by step; null once released
  std::vector<Visit> visits_;                         // claimed too
  std::vector<int> slots_;                            // of the operands that `visits_` have passed
  std::unordered_map<const State*, int> leaf_slots_;  // only once there are many
  std::vector<std::shared_ptr<Call>> finished_;
};

}  // namespace turnout::lazy

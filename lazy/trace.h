#pragma once

#include "lazy/state.h"

namespace turnout::lazy {

/// Calls in order, without the tensors that they were made on. A slot from 0 on is a result of a
/// step, and the slot ~i is leaf i.
struct Trace {
  struct Step {
    RecipePointer recipe;
    std::vector<int> operands;
    std::size_t integers = 0;  // how many
  };

  std::vector<Step> steps;
  std::vector<int> outputs;
  Shape integers;  // of all steps in a row

  /// Equal for traces of the same structure, whatever their integers.
  Extents key() const;
  Values build(GraphBuilder& builder, const Values& leaves, Sizes integers) const;
};

struct Collected {
  Trace trace;
  Tensors leaves;
  std::vector<int> leaf_uses;  // how many operands of the trace are each
  /// By slot: the result, if it is still alive, and how many operands of the trace are it.
  std::vector<std::pair<std::shared_ptr<State>, int>> results;
};

/// The calls that lead from tensors for which `is_leaf` holds to `outputs`. `first_leaves` keep
/// their positions, whether or not they are used.
Collected collect(const Tensors& outputs, const std::function<bool(const State&)>& is_leaf,
                  const Tensors& first_leaves = {});

}  // namespace turnout::lazy

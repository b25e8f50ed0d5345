#pragma once

#include <cmath>
#include <functional>

#include "contracts/contract.h"
#include "ir/builder.h"

namespace turnout::audit {

/// How an operand lies in the array that holds it.
enum class View : std::uint8_t {
  dense,
  transposed,
  sliced,
  reversed,
  broadcast,
  regrouped,
  constant,  // blocks, transposed, that the graph holds too so that they can be packed
};

/// One operation on operands of fixed types.
struct Case {
  Op op;
  /// Of a reduction, scan, scatter or pool. A contraction adds.
  std::optional<Op> combine;
  /// What the contract lists. The result or an operand has this type.
  DType dtype;
  std::vector<TensorType> operands;
  std::function<Value(GraphBuilder&, const Values&)> build;
  /// How many terms make one element of the result.
  int64_t terms = 1;
  /// By operand; dense beyond the last.
  std::vector<View> views;
  /// Where not 0, the last operand holds indices below this.
  int64_t index_extent = 0;
  /// What `build` must equal, where the reference cannot compute that itself.
  std::function<Value(GraphBuilder&, const Values&)> expected;

  /// From the arrays that hold the operands to the result.
  Graph graph() const;
  /// From the same arrays to the operands.
  Graph operand_graph() const;
  /// The operation alone, on dense operands of these types.
  Graph graph_on(std::span<const Array> dense) const;
  std::string describe() const;
};

/// Of the products in the cases of attention.
inline double attention_scale(int64_t width) {
  return 0.25 / std::sqrt(static_cast<double>(width));
}

/// All that an audit tries on `contract`. The contract's conditions may rule out any of them.
std::vector<Case> cases_for(const Contract& contract, bool quick);

/// A case for timing, in which each of the main axes has the length `side`.
std::optional<Case> growing_case(const Contract& contract, int64_t side);

}  // namespace turnout::audit

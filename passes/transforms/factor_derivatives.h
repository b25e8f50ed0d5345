// The derivatives of the factorizations that have several float results.
#pragma once

#include "passes/transforms/control.h"

namespace turnout {

inline bool is_factorization(Op op) {
  return op == Op::lu || op == Op::qr || op == Op::eigh || op == Op::svd;
}

/// The tangents of the float `results` of `node`, which come first.
Values push_through_factors(GraphBuilder& b, const Node& node, const Values& results,
                            Value tangent);

/// The cotangent of its operand.
Value pull_through_factors(GraphBuilder& b, const Node& node, const Values& results,
                           const Changes& cotangents);

}  // namespace turnout

// The rules of differentiation. `node` is a copy of the node that gave `y`.
#pragma once

#include "ir/builder.h"

namespace turnout {

/// `change` times the partial derivative of a scalar operation by its operand `i`. Empty where that
/// is zero. Being elementwise, it serves both directions.
std::optional<Value> scale_by_partial(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                      Value change);

/// The part of the result's tangent that comes from the tangent of operand `i`.
std::optional<Value> push_forward(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                  Value tangent);

/// The part of operand `i`'s cotangent that comes from the result's.
std::optional<Value> pull_back(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                               Value cotangent);

/// The same for an operation between real and complex values, where the directions differ.
Value through_parts(GraphBuilder& b, const Node& node, Value y, std::size_t i, Value change,
                    bool forward);
/// A real `x` stays as it is.
Value conjugate(GraphBuilder& b, Value x);

/// The same values, through which no derivative passes.
Value frozen(GraphBuilder& b, Value x);

/// The transpose of an operation that is linear in operand `i`.
Value transpose(GraphBuilder& b, const Node& node, std::size_t i, Value cotangent);
/// For a gather or a slice, `sum` plus its transpose. Only the elements that it picks are touched.
Value add_where_picked(GraphBuilder& b, const Node& node, Value sum, Value cotangent);

}  // namespace turnout

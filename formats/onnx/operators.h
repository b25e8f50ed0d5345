#pragma once

#include <span>
#include <string_view>

#include "formats/onnx/call.h"

namespace turnout::onnx {

constexpr int64_t oldest_opset = 7;

/// Adds a node's operations to the graph, and returns its first output.
using Converter = Value (*)(GraphBuilder& builder, Call& call);

struct Operator {
  std::string_view type;
  Converter convert;
};

// One table a file.
std::span<const Operator> activation_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> source_operators();
std::span<const Operator> window_operators();

/// The converter for an operator of the default domain, or null.
Converter find_converter(std::string_view type);

// What several families share.

/// `first`, `first` + 1, ... up to but not including `end`.
Extents axis_range(int64_t first, int64_t end);
/// An i64 scalar.
Value size_value(GraphBuilder& builder, const Size& size);
/// A vector, reshaped to run along `axis` when it is broadcast with a value of rank `rank`.
Value along_axis(GraphBuilder& builder, Value vector, int64_t axis, int64_t rank);
/// Half floats as f32, for operators that take several steps and must round once.
Value widen(GraphBuilder& builder, Value x);
Value is_nan(GraphBuilder& builder, Value x);

}  // namespace turnout::onnx

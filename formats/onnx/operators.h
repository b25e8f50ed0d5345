#pragma once

#include <span>
#include <string_view>

#include "formats/onnx/call.h"

namespace turnout::onnx {

constexpr int64_t oldest_opset = 7;

/// Adds a node's operations to the graph, and returns its first output. One that gives a
/// sequence or an optional sets that itself, and returns `{}`.
using Converter = Value (*)(GraphBuilder& builder, Call& call);

struct Operator {
  std::string_view type;  // as in `Add` or `com.microsoft.FastGelu`
  Converter convert;
};

// One list a folder.
using Families = std::vector<std::span<const Operator>>;
Families array_families();
Families control_families();
Families network_families();

/// Null if there is none.
Converter find_converter(std::string_view domain, std::string_view type);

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
/// With the attributes of Conv, on floats or on i16 by i8. The operands have their channels first,
/// and the result has them last.
Value convolve(GraphBuilder& builder, Call& call, Value x, Value weights);

}  // namespace turnout::onnx

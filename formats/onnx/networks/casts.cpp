// Changes of element type.
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Value cast_to(GraphBuilder& builder, Call& call, DType dtype) {
  // These only bear on 8-bit floats.
  call.ignore("saturate");
  call.ignore("round_mode");
  return builder.cast(call.input(0), dtype);
}

Value cast(GraphBuilder& builder, Call& call) {
  return cast_to(builder, call, to_dtype(call.integer("to")));
}

Value cast_like(GraphBuilder& builder, Call& call) {
  return cast_to(builder, call, builder.dtype(call.input(1)));
}

constexpr auto operators = std::to_array<Operator>({
    {"Cast", cast},
    {"CastLike", cast_like},
});

}  // namespace

std::span<const Operator> cast_operators() { return operators; }

}  // namespace turnout::onnx

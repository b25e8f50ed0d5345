// Operators that make a value from attributes or sizes alone.
#include <algorithm>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Array constant_value(Call& call) {
  if (call.has("value_float")) return Array::of_reals(DType::f32, {}, {call.real("value_float")});
  if (call.has("value_int")) return Array::of_integers(DType::i64, {}, {call.integer("value_int")});
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return Array::of_reals(DType::f32, {std::ssize(values)}, values);
  }
  if (call.has("value_ints")) {
    const Extents values = call.integers("value_ints");
    return Array::of_integers(DType::i64, {std::ssize(values)}, values);
  }
  if (call.has("sparse_value")) return call.array("sparse_value");
  if (call.has("value_string") || call.has("value_strings"))
    fail(ErrorCode::unsupported, "strings are not supported");
  call.set_narrow(call.tensor_type("value").narrow);
  return call.array("value");
}

Value constant(GraphBuilder& builder, Call& call) { return builder.constant(constant_value(call)); }

Tensor constant_of_shape(Call& call) {
  if (call.has("value")) call.set_narrow(call.tensor_type("value").narrow);
  const Tensor fill = call.has("value") ? Tensor(call.array("value")) : astype(0, DType::f32);
  return broadcast_to(reshape(fill, {}), call.shape(0));
}

Value shape(GraphBuilder& builder, Call& call) {
  const Shape all = builder.shape(call.item(0).tensor());
  const int64_t rank = std::ssize(all);
  const auto resolve = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = resolve(call.integer("start", 0));
  const int64_t end = std::max(start, resolve(call.integer("end", rank)));
  return builder.sizes({all.begin() + start, all.begin() + end}, {end - start});
}

Value size(GraphBuilder& builder, Call& call) {
  return size_value(builder, element_count(builder.shape(call.item(0).tensor())));
}

Size range_length(Call& call, const Tensor& start, const Tensor& delta) {
  if (is_integer(start.dtype())) {
    const Size step = call.size(2);
    call.require(1 - is_positive(max(step, -step)), "delta is 0");
    const Size first = call.size(0);
    const Size limit = call.size(1);
    if (!is_static(Shape{first, limit, step})) return ceil_divide(limit - first, step);
    // The distance may need all 64 bits.
    const bool rises = step.value() > 0;
    const int64_t low = (rises ? first : limit).value();
    const int64_t high = (rises ? limit : first).value();
    if (high <= low) return 0;
    const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
    const uint64_t last = (distance - 1) / std::abs(step.value());
    return Size(static_cast<int64_t>(std::min<uint64_t>(last, INT64_MAX))) + 1;
  }
  // In f64, as ONNX Runtime counts: 1.1f / 0.1f is above 11, but rounds to it in f32.
  const auto exact = [&](const Tensor& x) { return astype(reshape(x, {}), DType::f64); };
  const Tensor steps = ceil((exact(call.tensor(1)) - exact(start)) / exact(delta));
  const Tensor count = astype(where(abs(steps) < INFINITY, maximum(steps, 0), -1), DType::i64);
  const Size length = lazy::read_sizes(count)[0];
  call.require(min(length, 0), "delta is 0, or the range is not finite");
  return length;
}

Tensor range(Call& call) {
  const DType dtype = call.tensor(0).dtype();
  const DType stash = to_dtype(call.integer("stash_type", 1));
  if (compute_type(dtype) != dtype && stash != DType::f32) {
    fail(ErrorCode::unsupported, "stash_type {} is not supported for {}", stash, dtype);
  }
  const Tensor start = widen(reshape(call.tensor(0), {}));
  const Tensor delta = widen(reshape(call.tensor(2), {}));
  const Size length = max(range_length(call, start, delta), 0);
  const Tensor steps = astype(count_to(length), start.dtype());
  return astype(steps * delta + start, dtype);
}

Tensor eye_like(Call& call) {
  const Tensor x = call.tensor(0, 2);
  const DType dtype = call.has("dtype") ? to_dtype(call.integer("dtype")) : x.dtype();
  return eye(x.extent(0), x.extent(1), call.integer("k", 0), dtype);
}

const Family family{
    {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},  {"Range", range},
    {"Shape", shape},       {"Size", size},
};

}  // namespace

}  // namespace turnout::onnx

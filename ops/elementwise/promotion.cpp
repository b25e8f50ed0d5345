#include "ops/elementwise/promotion.h"

#include <algorithm>
#include <cmath>

#include "lazy/questions.h"
#include "passes/transforms/derivatives.h"

namespace turnout {
namespace {

int category(DType dtype) {
  if (dtype == DType::boolean) return 0;
  if (is_complex(dtype)) return 3;
  return is_integer(part_type(dtype)) ? 1 : 2;
}

DType narrowest(DTypeKind kind, int bytes) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.kind == kind && type.bytes >= bytes) return type.dtype;
  }
  return DType::f64;
}

/// NumPy's rule: the narrowest type that holds every value of both, or else f64.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  require(info(a).kind != DTypeKind::storage && info(b).kind != DTypeKind::storage,
          ErrorCode::unsupported, "{} and {} have no common type", a, b);
  if (is_complex(a) || is_complex(b)) return pair_type(common_type(part_type(a), part_type(b)));
  if (info(a).kind > info(b).kind) std::swap(a, b);
  if (a == DType::boolean) return b;
  if (info(a).kind == info(b).kind) {
    if (byte_width(a) == byte_width(b)) return DType::f32;  // the two half types
    return byte_width(a) > byte_width(b) ? a : b;
  }
  if (is_float(b))
    return 2 * byte_width(a) <= byte_width(b) ? b
                                              : narrowest(DTypeKind::floating, 2 * byte_width(a));
  return narrowest(DTypeKind::signed_integer, std::max(byte_width(a), 2 * byte_width(b)));
}

/// A number stays one, so that no cast has to run.
Tensor retyped(lazy::Number number, DType from, DType to) {
  if (is_quantized(to)) fail(ErrorCode::unsupported, "a number cannot be {}", to);
  if (to == DType::boolean && number.imaginary != 0) number.real = 1;
  if (const DType part = part_type(to); part == DType::boolean || is_integer(part)) {
    Array stored(part, {});
    is_inexact(from) ? stored.set_real(0, number.real) : stored.set_integer(0, number.integer);
    require(
        !number.is_weak || !is_integer(from) || !is_integer(part) || stored.real(0) == number.real,
        ErrorCode::out_of_range, "the number {} does not fit {}", number.real, to);
    number.real = stored.real(0);
    number.integer = stored.integer(0);
  }
  auto state = std::make_shared<lazy::State>();
  state->type = lazy::type_of(to, Extents{});
  state->number = {number.real, number.integer, false, is_pair(to) ? number.imaginary : 0};
  return Tensor(std::move(state));
}

/// What a half type is compared with: the number in that type, as in NumPy and PyTorch, so that
/// `x == 0.1` can hold. One beyond its range stays as it is, or it would equal 0 or infinity.
Tensor as_comparand(const Tensor& number, DType half) {
  if (const std::optional<lazy::Number>& known = number.state()->number) {
    const double rounded = Array::of_reals(half, {}, {known->real}).real(0);
    return astype(rounded == 0 || std::isinf(rounded) ? known->real : rounded, DType::f32);
  }
  const Tensor rounded = astype(astype(number, half), DType::f32);
  return where(logical_or(rounded == 0, isinf(rounded)), astype(number, DType::f32), rounded);
}

Tensor as_weak(const Tensor& wide) {
  const DType dtype = get_default_dtype();
  // A tensor of its own, even if the type is the same.
  Tensor result =
      lazy::operation("astype", {static_cast<int64_t>(dtype)}, {wide},
                      [=](GraphBuilder& b, const Values& in) { return b.cast(in[0], dtype); });
  result.state()->stands_for_number = true;
  result.state()->in_f64 = wide;
  return result;
}

Tensor compare_across_signs(Op op, const Tensor& x, const Tensor& y) {
  const Tensor as_unsigned = elementwise(op, {astype(x, DType::u64), astype(y, DType::u64)});
  const Tensor is_negative = (is_signed(x.dtype()) ? x : y) < 0;
  return where(is_negative, op != Op::equal && is_signed(x.dtype()), as_unsigned);
}

}  // namespace

bool is_weak(const Tensor& x) {
  const std::optional<lazy::Number>& number = x.state()->number;
  return number ? number->is_weak : x.state()->stands_for_number;
}

DType result_type(const Tensors& operands) {
  std::optional<DType> strong;
  DType weak = DType::boolean;
  for (const Tensor& x : operands) {
    if (is_weak(x)) {
      weak = std::max(weak, x.dtype());
    } else {
      strong = common_type(strong.value_or(x.dtype()), x.dtype());
    }
  }
  if (!strong) return weak;
  if (category(*strong) >= category(weak)) return *strong;
  // A float keeps its precision beside a complex number, and a storage type is refused.
  if (*strong == DType::boolean || is_integer(*strong)) return weak;
  return common_type(*strong, is_complex(weak) ? DType::complex64 : weak);
}

Tensor astype(const Tensor& x, DType dtype) {
  if (const std::optional<lazy::Number>& number = x.state()->number; number && number->is_weak) {
    return retyped(*number, x.dtype(), dtype);
  }
  if (const std::optional<Tensor>& wide = x.state()->in_f64; wide && part_type(dtype) == DType::f64)
    return astype(*wide, dtype);
  if (x.dtype() == dtype && !x.state()->stands_for_number) return x;
  if (is_quantized(x.dtype()) && dtype != DType::f32) return astype(astype(x, DType::f32), dtype);
  return lazy::operation("astype", {static_cast<int64_t>(dtype)}, {x},
                         [=](GraphBuilder& b, const Values& in) { return b.cast(in[0], dtype); });
}

Tensor bitcast(const Tensor& x, DType dtype) {
  return lazy::operation("bitcast", {static_cast<int64_t>(dtype)}, {x},
                         [=](GraphBuilder& b, const Values& in) {
                           return b.add(Op::bitcast, {in[0]}, {}, {{dtype, b.shape(in[0])}});
                         });
}

Tensor narrowed(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return lazy::operation("narrowed", {static_cast<int64_t>(dtype)}, {x},
                         [=](GraphBuilder& b, const Values& in) { return b.narrow(in[0], dtype); });
}

Tensor frozen(const Tensor& x) {
  return lazy::operation("frozen", {}, {x},
                         [](GraphBuilder& b, const Values& in) { return frozen(b, in[0]); });
}

Tensors promote(Tensors operands, bool floats) {
  const DType dtype = floats ? as_float(result_type(operands)) : result_type(operands);
  for (Tensor& x : operands) {
    if (x.dtype() != dtype) x = astype(x, dtype);
  }
  return operands;
}

Tensors promote_to_compute_type(Tensors operands, bool floats) {
  if (!is_half(result_type(operands))) return promote(std::move(operands), floats);
  for (Tensor& x : operands) x = astype(x, DType::f32);
  return operands;
}

Tensor promoted_elementwise(Op op, Tensors operands, bool floats) {
  const DType dtype = result_type(operands);
  const bool compares = info(op).compares;
  if (compares && mixes_signs(operands[0], operands[1]))
    return compare_across_signs(op, operands[0], operands[1]);
  if (!is_half(dtype) || std::ranges::none_of(operands, is_weak))
    return elementwise(op, promote(std::move(operands), floats));

  for (Tensor& x : operands) {
    if (is_weak(x)) x = compares ? as_comparand(x, dtype) : astype(x, DType::f32);
  }
  return lazy::operation(info(op).name, {INT64_MIN, static_cast<int64_t>(dtype)},
                         std::move(operands), [=](GraphBuilder& b, Values in) {
                           for (Value& x : in) x = b.widen(x);
                           return b.narrow(b.apply(op, in), compares ? DType::boolean : dtype);
                         });
}

Tensor elementwise(Op op, Tensors operands) {
  thread_local const std::vector<lazy::RecipePointer> recipes = [] {
    std::vector<lazy::RecipePointer> all;
    for (const OpInfo& each : all_ops()) {
      all.push_back(lazy::find_recipe(each.name, std::array{INT64_MIN}, [&] {
        return [op = each.op](GraphBuilder& b, const Values& in, lazy::Sizes) {
          return Values{b.apply(op, in)};
        };
      }));
    }
    return all;
  }();
  const lazy::RecipePointer& recipe = recipes[static_cast<std::size_t>(op)];
  const auto has_f64 = [](const Tensor& x) { return x.state()->in_f64.has_value(); };
  const auto is_number = [&](const Tensor& x) {
    return has_f64(x) || (x.state()->number && x.dtype() == get_default_dtype());
  };
  if (std::ranges::none_of(operands, has_f64) || !std::ranges::all_of(operands, is_number))
    return lazy::record_one(recipe, std::move(operands));

  // Outside `jit` the language itself would do this arithmetic, in f64.
  for (Tensor& x : operands) {
    const lazy::State& state = *x.state();
    x = state.in_f64 ? Tensor(*state.in_f64)
                     : retyped(state.number.value_or(lazy::Number{}), DType::f32, DType::f64);
  }
  Tensor wide = lazy::record_one(recipe, std::move(operands));
  return wide.dtype() == DType::f64 ? as_weak(wide) : wide;
}

Tensor weak_float(const Integer& integer) { return as_weak(astype(integer, DType::f64)); }

}  // namespace turnout

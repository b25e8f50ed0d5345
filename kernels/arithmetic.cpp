#include "kernels/arithmetic.h"

#include <numeric>

namespace turnout::kernels {
namespace {

std::string_view by_kind(const Register& a, std::string_view floating, std::string_view with_sign,
                         std::string_view without) {
  if (is_float(a.dtype())) return floating;
  return is_signed(a.dtype()) ? with_sign : without;
}

Register binary(std::string_view name, const Register& a, const Register& b,
                bool compares = false) {
  const int lanes = std::max(a.lanes(), b.lanes());
  const Register x = splat(a, lanes);
  const Register y = splat(b, lanes);
  return a.builder->pure({compares ? DType::boolean : a.dtype(), lanes},
                         fmt::format("arith.{} {}, {} : {}", name, x, y, x.type), {x, y});
}

Register change_type(std::string_view name, const Register& a, DType to) {
  const Type type{to, a.lanes()};
  if (is_integer(to) && is_integer(a.dtype()) && byte_width(to) == byte_width(a.dtype())) {
    return {a.builder, a.name, type, a.depth};
  }
  return a.builder->pure(type, fmt::format("arith.{} {} : {} to {}", name, a, a.type, type), {a});
}

std::vector<int> numbers_from(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

Register operator+(const Register& a, const Register& b) {
  return binary(by_kind(a, "addf", "addi", "addi"), a, b);
}
Register operator-(const Register& a, const Register& b) {
  return binary(by_kind(a, "subf", "subi", "subi"), a, b);
}
Register operator*(const Register& a, const Register& b) {
  return binary(by_kind(a, "mulf", "muli", "muli"), a, b);
}
Register operator/(const Register& a, const Register& b) {
  return binary(by_kind(a, "divf", "divsi", "divui"), a, b.builder->as_divisor(b));
}
Register operator&(const Register& a, const Register& b) { return binary("andi", a, b); }
Register operator|(const Register& a, const Register& b) { return binary("ori", a, b); }
Register operator^(const Register& a, const Register& b) { return binary("xori", a, b); }

Register operator<(const Register& a, const Register& b) {
  return binary(by_kind(a, "cmpf olt,", "cmpi slt,", "cmpi ult,"), a, b, true);
}

Register operator<=(const Register& a, const Register& b) {
  return binary(by_kind(a, "cmpf ole,", "cmpi sle,", "cmpi ule,"), a, b, true);
}

Register equal(const Register& a, const Register& b) {
  return binary(by_kind(a, "cmpf oeq,", "cmpi eq,", "cmpi eq,"), a, b, true);
}

Register operator-(const Register& a) {
  if (!is_float(a.dtype())) return 0 - a;
  return a.builder->negate(a);
}

Register operator~(const Register& a) { return a ^ like(a, -1); }
Register operator<<(const Register& a, const Register& bits) { return binary("shli", a, bits); }
Register operator>>(const Register& a, const Register& bits) {
  return binary(is_signed(a.dtype()) ? "shrsi" : "shrui", a, bits);
}
Register operator<<(const Register& a, int bits) { return a << like(a, bits); }
Register operator>>(const Register& a, int bits) { return a >> like(a, bits); }

Register divide_natural(const Register& a, const Register& b) {
  return binary("divui", a, b.builder->as_divisor(b));
}

Register fma(const Register& a, const Register& b, const Register& c) {
  if (!is_float(a.dtype())) return a * b + c;
  const int lanes = std::max({a.lanes(), b.lanes(), c.lanes()});
  return a.builder->math("fma", {splat(a, lanes), splat(b, lanes), splat(c, lanes)});
}

Register select(const Register& condition, const Register& a, const Register& b) {
  const int lanes = std::max({condition.lanes(), a.lanes(), b.lanes()});
  const Registers operands = {splat(condition, lanes), splat(a, lanes), splat(b, lanes)};
  const std::string condition_type = lanes == 1 ? "" : fmt::format("{}, ", operands[0].type);
  return a.builder->pure(operands[1].type,
                         fmt::format("arith.select {} : {}{}", fmt::join(operands, ", "),
                                     condition_type, operands[1].type),
                         operands);
}

Register minimum(const Register& a, const Register& b) {
  if (a.dtype() == DType::boolean) return a & b;
  if (const auto native = a.builder->native_extreme(false, a, b)) return *native;
  const Register smaller = select(b < a, b, a);
  return is_float(a.dtype()) ? select(is_nan(b), b, smaller) : smaller;
}

Register maximum(const Register& a, const Register& b) {
  if (a.dtype() == DType::boolean) return a | b;
  if (const auto native = a.builder->native_extreme(true, a, b)) return *native;
  const Register larger = select(a < b, b, a);
  return is_float(a.dtype()) ? select(is_nan(b), b, larger) : larger;
}

Register is_nan(const Register& a) { return a.builder->test_nan(a); }

Register convert(const Register& a, DType to) {
  const DType from = a.dtype();
  if (from == to) return a;
  if (to == DType::boolean) return ~equal(a, 0);
  if (from == DType::boolean) return select(a, a.builder->real(to, 1), a.builder->real(to, 0));
  const bool widens = byte_width(to) > byte_width(from);
  if (is_float(from) && is_float(to)) return change_type(widens ? "extf" : "truncf", a, to);
  if (is_float(from)) return change_type(is_signed(to) ? "fptosi" : "fptoui", a, to);
  if (is_float(to)) return change_type(is_signed(from) ? "sitofp" : "uitofp", a, to);
  if (!widens) return change_type("trunci", a, to);
  return change_type(is_signed(from) ? "extsi" : "extui", a, to);
}

Register bitcast(const Register& a, DType to) { return change_type("bitcast", a, to); }

Register splat(const Register& a, int lanes) {
  if (a.lanes() == lanes) return a;
  const Type type{a.dtype(), lanes};
  return a.builder->pure(type, fmt::format("vector.broadcast {} : {} to {}", a, a.type, type), {a});
}

Register extract(const Register& vector, int lane) {
  if (vector.lanes() == 1) return vector;
  const Type type{vector.dtype()};
  return vector.builder->pure(
      type, fmt::format("vector.extract {}[{}] : {} from {}", vector, lane, type, vector.type),
      {vector});
}

Register assemble(const Registers& lanes) {
  if (lanes.size() == 1) return lanes[0];
  const Type type{lanes[0].dtype(), static_cast<int>(lanes.size())};
  return lanes[0].builder->pure(
      type, fmt::format("vector.from_elements {} : {}", fmt::join(lanes, ", "), type), lanes);
}

Register pick_lanes(const Register& a, const Register& b, const std::vector<int>& lanes) {
  return a.builder->pure(
      {a.dtype(), static_cast<int>(lanes.size())},
      fmt::format("vector.shuffle {0}, {1} [{2}] : {3}, {3}", a, b, fmt::join(lanes, ", "), a.type),
      {a, b});
}

std::pair<Register, Register> halves_of(const Register& vector) {
  const int half = vector.lanes() / 2;
  return {pick_lanes(vector, vector, numbers_from(0, half)),
          pick_lanes(vector, vector, numbers_from(half, half))};
}

Register joined(const Register& low, const Register& high) {
  return pick_lanes(low, high, numbers_from(0, 2 * low.lanes()));
}

Register lane_numbers(Builder& builder, DType dtype, int lanes) {
  const Type type{dtype, lanes};
  return builder.pure(
      type,
      fmt::format("arith.constant dense<[{}]> : {}", fmt::join(numbers_from(0, lanes), ", "), type),
      {});
}

Register fold_lanes(Register vector,
                    const std::function<Register(const Register&, const Register&)>& combine) {
  while (vector.lanes() > 2) {
    const auto [low, high] = halves_of(vector);
    vector = combine(low, high);
  }
  if (vector.lanes() == 1) return vector;
  const Register first = extract(vector, 0);
  return combine(first, extract(vector, 1));
}

}  // namespace turnout::kernels

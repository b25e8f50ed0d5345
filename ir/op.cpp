#include "ir/op.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/suggest.h"

namespace turnout {
namespace {

using enum OpClass;
using enum Operands;
constexpr int variadic = OpInfo::variadic;

constexpr auto ops = std::to_array<OpInfo>({
    {Op::input, "input", source, 0},
    {Op::constant, "constant", source, 0},
    {Op::sizes, "sizes", source, 0},
    {Op::iota, "iota", source, 0},
    {Op::bind, "bind", primitive, 1, integers},

    {Op::negative, "negative", scalar, 1, numbers, 1},
    {Op::abs, "abs", scalar, 1, numbers, 1},
    {Op::floor, "floor", scalar, 1, floats, 1},
    {Op::ceil, "ceil", scalar, 1, floats, 1},
    {Op::round, "round", scalar, 1, floats, 1},
    {Op::sqrt, "sqrt", scalar, 1, floats, 6},
    {Op::exp, "exp", scalar, 1, floats, 16},
    {Op::log, "log", scalar, 1, floats, 30},
    {Op::tanh, "tanh", scalar, 1, floats, 24},
    {Op::erf, "erf", scalar, 1, floats, 36},
    {Op::sigmoid, "sigmoid", scalar, 1, floats, 24},
    {Op::gelu, "gelu", scalar, 1, floats, 36},
    {Op::logical_not, "logical_not", scalar, 1, booleans, 1},
    {Op::trunc, "trunc", scalar, 1, floats, 1},
    {Op::exp2, "exp2", scalar, 1, floats, 16},
    {Op::expm1, "expm1", scalar, 1, floats, 24},
    {Op::log2, "log2", scalar, 1, floats, 34},
    {Op::log10, "log10", scalar, 1, floats, 34},
    {Op::log1p, "log1p", scalar, 1, floats, 40},
    {Op::sinh, "sinh", scalar, 1, floats, 36},
    {Op::cosh, "cosh", scalar, 1, floats, 28},
    {Op::asinh, "asinh", scalar, 1, floats, 64},
    {Op::acosh, "acosh", scalar, 1, floats, 60},
    {Op::atanh, "atanh", scalar, 1, floats, 50},
    {Op::erfc, "erfc", scalar, 1, floats, 44},
    {Op::sin, "sin", scalar, 1, floats, 32},
    {Op::cos, "cos", scalar, 1, floats, 32},
    {Op::tan, "tan", scalar, 1, floats, 38},
    {Op::asin, "asin", scalar, 1, floats, 26},
    {Op::acos, "acos", scalar, 1, floats, 26},
    {Op::atan, "atan", scalar, 1, floats, 28},
    {Op::lgamma, "lgamma", scalar, 1, floats, 200},
    {Op::gamma, "gamma", scalar, 1, floats, 200},
    {Op::digamma, "digamma", scalar, 1, floats, 160},
    {Op::bitwise_not, "bitwise_not", scalar, 1, integers, 1},
    {Op::add, "add", scalar, 2, numbers, 1},
    {Op::subtract, "subtract", scalar, 2, numbers, 1},
    {Op::multiply, "multiply", scalar, 2, numbers, 1},
    {Op::divide, "divide", scalar, 2, numbers, 6},
    {Op::remainder, "remainder", scalar, 2, numbers, 20},
    {Op::pow, "pow", scalar, 2, numbers, 100},
    {Op::minimum, "minimum", scalar, 2, real, 2},
    {Op::maximum, "maximum", scalar, 2, real, 2},
    {Op::copysign, "copysign", scalar, 2, floats, 2},
    {Op::hypot, "hypot", scalar, 2, floats, 20},
    {Op::atan2, "atan2", scalar, 2, floats, 40},
    {Op::bitwise_and, "bitwise_and", scalar, 2, integers, 1},
    {Op::bitwise_or, "bitwise_or", scalar, 2, integers, 1},
    {Op::bitwise_xor, "bitwise_xor", scalar, 2, integers, 1},
    {Op::shift_left, "shift_left", scalar, 2, integers, 3},
    {Op::shift_right, "shift_right", scalar, 2, integers, 3},
    {Op::equal, "equal", scalar, 2, real, 1, true},
    {Op::less, "less", scalar, 2, numbers, 1, true},
    {Op::less_equal, "less_equal", scalar, 2, numbers, 1, true},
    {Op::logical_and, "logical_and", scalar, 2, booleans, 1},
    {Op::logical_or, "logical_or", scalar, 2, booleans, 1},
    {Op::select, "select", scalar, 3, any, 1},
    {Op::cast, "cast", scalar, 1, any, 1},
    {Op::bitcast, "bitcast", scalar, 1, numbers, 1},
    {Op::real, "real", scalar, 1, pairs, 1},
    {Op::imag, "imag", scalar, 1, pairs, 1},
    {Op::complex, "complex", scalar, 2, numbers, 1},

    {Op::reshape, "reshape", view, 1},
    {Op::permute, "permute", view, 1},
    {Op::broadcast, "broadcast", view, 1},
    {Op::slice, "slice", view, 1},
    {Op::window, "window", view, 1},

    {Op::pad, "pad", primitive, 1, any, 1},
    {Op::concat, "concat", primitive, variadic, any, 1},
    {Op::gather, "gather", primitive, variadic, any, 1},
    {Op::scatter, "scatter", primitive, variadic, any, 1},
    {Op::reduce, "reduce", primitive, 1, real, 1},
    {Op::scan, "scan", primitive, OpInfo::variadic, real, 1},
    {Op::matmul, "matmul", primitive, 2, numbers},

    {Op::conv, "conv", composite, 2, real},
    {Op::pool, "pool", composite, 1, numbers},
    {Op::softmax, "softmax", composite, 1, floats},
    {Op::layer_norm, "layer_norm", composite, 1, floats},
    {Op::attention, "attention", composite, 7, real},
    {Op::attention_gradient, "attention_gradient", composite, 10, real},
    {Op::solve, "solve", composite, 2, floats},
    {Op::determinant, "determinant", composite, 1, floats},

    {Op::sort, "sort", opaque, 1, real},
    {Op::fft, "fft", opaque, 1, pairs},
    {Op::cholesky, "cholesky", opaque, 1, floats},
    {Op::lu, "lu", opaque, 1, floats},
    {Op::qr, "qr", opaque, 1, floats},
    {Op::eigh, "eigh", opaque, 1, floats},
    {Op::eig, "eig", opaque, 1, floats},
    {Op::svd, "svd", opaque, 1, floats},
    {Op::triangular_solve, "triangular_solve", opaque, 2, floats},

    {Op::if_else, "if", control, variadic},
    {Op::while_loop, "while", control, variadic},
    {Op::for_loop, "for", control, variadic},

    {Op::fused, "fused", planned, variadic},
    {Op::contiguize, "contiguize", planned, 1},
    {Op::copy, "copy", planned, 1},
});

static_assert(
    [] {
      std::size_t row = 0;
      for (const OpInfo& entry : ops) {
        if (static_cast<std::size_t>(entry.op) != row++) return false;
      }
      return true;
    }(),
    "rows follow the order of Op");

}  // namespace

std::span<const OpInfo> all_ops() { return ops; }

const OpInfo& info(Op op) { return ops[static_cast<std::size_t>(op)]; }

bool takes_complex(Op op) {
  using enum Op;
  // clang-format off
  constexpr std::array complex_ops = {
    negative, abs, sqrt, exp, exp2, expm1, log, log2, log10, log1p,
    sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh,
    add, subtract, multiply, divide, pow, equal, real, imag, reduce, scan, matmul,
    solve, determinant, fft, cholesky, lu, qr, eigh, eig, svd, triangular_solve,
  };
  // clang-format on
  return std::ranges::find(complex_ops, op) != complex_ops.end();
}

Op parse_op(std::string_view name) {
  for (const OpInfo& entry : ops) {
    if (entry.name == name) return entry.op;
  }
  std::vector<std::string> names;
  for (const OpInfo& entry : ops) names.emplace_back(entry.name);
  fail(ErrorCode::invalid_graph, "'{}' is not an operation{}", name, did_you_mean(name, names));
}

}  // namespace turnout

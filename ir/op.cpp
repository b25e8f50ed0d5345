#include "ir/op.h"

#include <array>
#include <vector>

#include "base/error.h"
#include "base/suggest.h"

namespace turnout {
namespace {

using enum OpClass;
using enum Operands;
constexpr int variadic = OpInfo::variadic;

constexpr unsigned real_only = 0;
constexpr unsigned also_complex = 1;
constexpr unsigned compares = 2;
constexpr auto none = std::nullopt;
constexpr bool with_complex = true;

#define OTHER(name, arity, types, traits, cost, ulps, ...) \
  {Op::name,                                               \
   #name,                                                  \
   scalar,                                                 \
   arity,                                                  \
   types,                                                  \
   cost,                                                   \
   ((traits) & also_complex) != 0,                         \
   ((traits) & compares) != 0,                             \
   ulps},
#define UNARY(name, ...) OTHER(name, 1, floats, __VA_ARGS__)
#define BINARY(name, ...) OTHER(name, 2, floats, __VA_ARGS__)

constexpr auto ops = std::to_array<OpInfo>({
    {Op::input, "input", source, 0},
    {Op::constant, "constant", source, 0},
    {Op::sizes, "sizes", source, 0},
    {Op::iota, "iota", source, 0},
    {Op::bind, "bind", primitive, 1, integers},

    // clang-format off
    TURNOUT_UNARY_MATH(UNARY) TURNOUT_BINARY_MATH(BINARY) TURNOUT_OTHER_SCALARS(OTHER)
    // clang-format on

    {Op::reshape, "reshape", view, 1},
    {Op::permute, "permute", view, 1},
    {Op::broadcast, "broadcast", view, 1},
    {Op::slice, "slice", view, 1},
    {Op::window, "window", view, 1},

    {Op::pad, "pad", primitive, 1, any, 1},
    {Op::concat, "concat", primitive, variadic, any, 1},
    {Op::gather, "gather", primitive, variadic, any, 1},
    {Op::scatter, "scatter", primitive, variadic, any, 1},
    {Op::reduce, "reduce", primitive, 1, real, 1, with_complex},
    {Op::scan, "scan", primitive, variadic, real, 1, with_complex},
    {Op::matmul, "matmul", primitive, 2, numbers, 0, with_complex},

    {Op::conv, "conv", composite, 2, real},
    {Op::pool, "pool", composite, 1, numbers},
    {Op::softmax, "softmax", composite, 1, floats},
    {Op::layer_norm, "layer_norm", composite, 1, floats},
    {Op::attention, "attention", composite, 7, real},
    {Op::attention_gradient, "attention_gradient", composite, 10, real},
    {Op::solve, "solve", composite, 2, floats, 0, with_complex},
    {Op::determinant, "determinant", composite, 1, floats, 0, with_complex},

    {Op::sort, "sort", opaque, 1, real},
    {Op::fft, "fft", opaque, 1, floats, 0, with_complex},
    {Op::cholesky, "cholesky", opaque, 1, floats, 0, with_complex},
    {Op::lu, "lu", opaque, 1, floats, 0, with_complex},
    {Op::qr, "qr", opaque, 1, floats, 0, with_complex},
    {Op::eigh, "eigh", opaque, 1, floats, 0, with_complex},
    {Op::eig, "eig", opaque, 1, floats, 0, with_complex},
    {Op::svd, "svd", opaque, 1, floats, 0, with_complex},
    {Op::triangular_solve, "triangular_solve", opaque, 2, floats, 0, with_complex},
    {Op::custom, "custom", opaque, variadic},

    {Op::all_reduce, "all_reduce", opaque, 1, numbers, 0, with_complex},
    {Op::all_gather, "all_gather", opaque, 1},
    {Op::reduce_scatter, "reduce_scatter", opaque, 1, numbers, 0, with_complex},
    {Op::all_to_all, "all_to_all", opaque, 1},
    {Op::broadcast_from, "broadcast_from", opaque, 1},
    {Op::shard, "shard", opaque, 1},

    {Op::if_else, "if", control, variadic},
    {Op::while_loop, "while", control, variadic},
    {Op::for_loop, "for", control, variadic},
    {Op::derivative, "derivative", control, variadic},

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

Op parse_op(std::string_view name) {
  for (const OpInfo& entry : ops) {
    if (entry.name == name) return entry.op;
  }
  std::vector<std::string> names;
  for (const OpInfo& entry : ops) names.emplace_back(entry.name);
  fail(ErrorCode::invalid_graph, "'{}' is not an operation{}", name, did_you_mean(name, names));
}

}  // namespace turnout

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/scalar_ops.h"

namespace turnout {

/// docs/reference/ir.md gives the meaning and the attributes of each operation.
// clang-format off
enum class Op : std::uint8_t {
  input, constant, sizes, iota, bind,
#define TURNOUT_NAME(name, ...) name,
  TURNOUT_UNARY_MATH(TURNOUT_NAME) TURNOUT_BINARY_MATH(TURNOUT_NAME) TURNOUT_OTHER_SCALARS(TURNOUT_NAME)
#undef TURNOUT_NAME
  reshape, permute, broadcast, slice, window,
  pad, concat, gather, scatter, reduce, scan, matmul,
  conv, pool, softmax, layer_norm, attention, attention_gradient,
  solve, determinant,
  sort, fft, cholesky, lu, qr, eigh, eig, svd, triangular_solve, custom,
  all_reduce, all_gather, reduce_scatter, all_to_all, broadcast_from, shard,
  if_else, while_loop, for_loop, derivative,
  fused, contiguize, copy,
};
// clang-format on

enum class OpClass : std::uint8_t {
  source,     // has no tensor to read
  scalar,     // elementwise, on operands of one shape
  view,       // only changes index arithmetic
  primitive,  // any other primitive
  composite,  // passes/decompose.cpp spells it in primitives
  control,    // runs subgraphs
  opaque,     // a routine of its own, on whole dense operands. ir/opaque.h has the rules
  planned,    // added by the compiler
};

/// The element types that an operation takes.
enum class Operands : std::uint8_t { any, real, numbers, integers, floats, booleans, pairs };

struct OpInfo {
  static constexpr int variadic = -1;

  Op op;
  std::string_view name;
  OpClass op_class;
  int arity;
  Operands operands = Operands::any;
  int cost = 0;                // arithmetic instructions for each element, roughly
  bool takes_complex = false;  // beside `operands`
  bool compares = false;
  std::optional<double> ulps;  // the bound on the error of a math function
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);
Op parse_op(std::string_view name);

inline bool is_scalar(Op op) { return info(op).op_class == OpClass::scalar; }
inline bool is_view(Op op) { return info(op).op_class == OpClass::view; }
inline bool is_opaque(Op op) { return info(op).op_class == OpClass::opaque; }
/// Whether the order in which it visits its elements matters.
inline bool is_sequential(Op op) { return op == Op::scan || op == Op::scatter; }
inline bool is_attention(Op op) { return op == Op::attention || op == Op::attention_gradient; }
inline bool is_collective(Op op) { return op >= Op::all_reduce && op <= Op::broadcast_from; }
inline bool is_contraction(Op op) { return op == Op::matmul || op == Op::conv; }

}  // namespace turnout

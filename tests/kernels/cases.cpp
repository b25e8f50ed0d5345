#include "tests/kernels/cases.h"

#include <random>

#include "planner/audit/values.h"

namespace turnout::test {
namespace {

using enum Op;
using enum DType;
using B = CaseBuilder;

Sliding sliding(Shape strides, Shape before, Shape after, Shape dilations = {}) {
  if (dilations.empty()) dilations.assign(strides.size(), 1);
  return {std::move(strides), std::move(dilations), std::move(before), std::move(after)};
}

Sliding same_3x3(int stride = 1) { return sliding({stride, stride}, {1, 1}, {1, 1}); }
Value relu(B& b, Value x) { return b.apply(maximum, x, 0); }
Value plus(B& b, Value x, Value y) { return b.apply(add, {x, y}); }

bool takes(const OpInfo& op, DType dtype) {
  if (op.op == complex) return dtype == f32 || dtype == f64 || is_integer(dtype);
  switch (op.operands) {
    case Operands::pairs: return false;
    case Operands::numbers: return dtype != boolean;
    case Operands::integers: return is_integer(dtype);
    case Operands::floats: return is_float(dtype);
    case Operands::booleans: return dtype == boolean;
    default: return true;
  }
}

/// A new scalar operation is tested here as soon as it has its row in the table of operations.
Values every_scalar_operation(B& b, DType dtype) {
  const Values operands = {b.in({b.n, b.m}, dtype), b.in({b.n, b.m}, dtype)};
  Values results = {b.apply(select, {b.in({b.n, b.m}, boolean), operands[0], operands[1]})};
  for (const OpInfo& op : all_ops()) {
    if (!is_scalar(op.op) || op.op == select || op.op == cast || op.op == bitcast ||
        !takes(op, dtype))
      continue;
    results.push_back(b.apply(op.op, {operands.begin(), operands.begin() + op.arity}));
  }
  return results;
}

Values every_cast(B& b, DType from) {
  Value x = b.in({b.m}, from);
  if (is_float(from)) x = b.apply(multiply, x, 256);
  Values results;
  for (const DTypeInfo& to : all_dtypes()) {
    if (is_real(to.dtype)) results.push_back(b.cast(x, to.dtype));
  }
  return results;
}

Values same_bits(B& b, DType /*unused*/) {
  const auto read_as = [&](Value x, DType to) {
    return b.add(bitcast, {x}, {}, {{to, b.shape(x)}});
  };
  Values results;
  for (const auto& [real, integer] : {std::pair(f16, u16), {bf16, i16}, {f32, i32}, {f64, u64}}) {
    results.push_back(read_as(b.in({b.n, b.m}, real), integer));
    results.push_back(read_as(b.apply(bitwise_xor, results.back(), 2), real));
  }
  return results;
}

/// With depths that are odd, even and long, and columns that fill no panel. The values reach the
/// ends of their ranges, where sums of 16 bits would saturate.
Values quantized_products(B& b, DType dtype) {
  const auto left = [&](Shape shape) {
    return b.apply(multiply, b.in(std::move(shape), dtype), 28);
  };
  const auto right = [&](Shape shape) { return b.apply(multiply, b.in(std::move(shape), i8), 14); };
  return {b.integer_matmul(left({b.n, b.m}), right({b.m, 19})),
          b.integer_matmul(left({b.n, 2, 2100}), right({2100, 40})),
          b.integer_matmul(left({2, b.m, 7}), right({2, 7, b.n})),
          b.integer_matmul(left({b.n, 72}), b.permute(right({b.m, 72}), {1, 0})),
          b.integer_matmul(left({b.n, 600}), b.weights({600, 70}, i8)),
          b.integer_conv(left({b.n, 5, 6, 6}), right({2, 3, 2, 3, 5}),
                         {{1, 2}, {1, 1}, {1, 0}, {1, 1}}),
          b.integer_conv(left({b.n, 5, 9, 3}), right({1, 3, 3, 3, 20}),
                         sliding({1, 2}, {1, 0}, {1, 0}))};
}

/// With rows of several patches, channels that fill no vector, and windows that fill no word.
Values narrow_convolutions(B& b, DType dtype) {
  const DType right = is_float(dtype) ? dtype : i8;
  const auto image = [&](Shape shape) {
    const Value x = b.in(std::move(shape), dtype);
    return is_float(dtype) ? x : b.apply(multiply, x, 28);
  };
  return {
      b.conv(image({2, b.n + 24, 19, 24}), b.weights({24, 3, 3, 1, 1}, right), same_3x3()),
      b.conv(image({1, 6, b.m + 1, 12}), b.in({12, 2, 5, 1, 1}, right),
             sliding({2, 2}, {0, 2}, {1, 3})),
      b.conv(image({1, b.n + 1, 18, 24}), b.weights({6, 3, 3, 4, 4}, right), same_3x3()),
      b.conv(image({1, b.n + 4, 9, 11}), b.weights({11, 5, 5, 1, 2}, right),
             sliding({2, 2}, {2, 2}, {2, 2})),
      b.conv(image({b.n, 4, 5, 9}), b.in({9, 3, 3, 1, is_float(dtype) ? 4 : 2}, right), same_3x3()),
      b.conv(image({b.n, 5, 5, 16}), b.in({2, 3, 3, 8, 8}, right), same_3x3(2)),
      b.conv(image({b.n, 9, 70}), b.weights({70, 3, 1, 1}, right), sliding({1}, {4}, {0}, {2}))};
}

/// Two steps of these depths fill a word, whichever way the right operand lies.
Values even_products(B& b, DType dtype) {
  const Value x = b.in({b.n + 20, 300}, dtype);
  return {b.matmul(x, b.weights({300, 70}, dtype)), b.matmul(x, b.in({300, b.m + 16}, dtype)),
          b.matmul(x, b.permute(b.in({b.m + 16, 300}, dtype), {1, 0}))};
}

Values looked_up(B& b) {
  const Value codes = b.apply(multiply, b.in({b.n, b.m}, u8), 28);
  return {b.gather(b.in({256}, i8), {b.cast(codes, i32)}, 0)};
}

Values every_reduction(B& b, DType dtype) {
  const Value x = b.in({b.n, b.m}, dtype);
  Values results = {b.reduce(maximum, x, {1}), b.reduce(minimum, x, {0}), b.scan(minimum, x, 0)};
  if (dtype != boolean)
    results.insert(results.end(),
                   {b.reduce(add, x, {1}), b.reduce(multiply, b.in({b.n, 3}, dtype), {1})});
  return results;
}

void add_typed_cases(std::vector<Case>& cases) {
  for (const DTypeInfo& type : all_dtypes()) {
    const DType dtype = type.dtype;
    const auto add_case = [&](std::string_view name,
                              const std::function<Values(B&, DType)>& build) {
      cases.push_back({fmt::format("{}_{}", name, dtype), [=](B& b) { return build(b, dtype); }});
    };
    if (!is_real(dtype)) continue;
    add_case("scalars", every_scalar_operation);
    add_case("casts", every_cast);
    if (dtype == u8 || dtype == i16) add_case("quantized_products", quantized_products);
    if (dtype == u8 || dtype == i16 || is_float(dtype))
      add_case("narrow_groups", narrow_convolutions);
    if (dtype == u8) add_case("lookup", [](B& b, DType) { return looked_up(b); });
    if (dtype == u16) add_case("same_bits", same_bits);
    add_case("reductions", every_reduction);
    if (is_float(dtype) || dtype == i32 || dtype == i64) {
      add_case("matmul", [](B& b, DType t) {
        return Values{b.matmul(b.in({b.n, b.k}, t), b.in({b.k, b.m}, t))};
      });
    }
    if (!is_float(dtype)) continue;
    if (dtype == bf16) add_case("even_products", even_products);
    add_case("conv", [](B& b, DType t) {
      return Values{
          b.conv(b.in({1, b.n + 1, 5, 8}, t), b.weights({1, 3, 3, 8, 12}, t), same_3x3())};
    });
    add_case("softmax", [](B& b, DType t) { return Values{b.softmax(b.in({b.n, b.m}, t), {-1})}; });
    add_case("layer_norm", [](B& b, DType t) {
      return Values{b.layer_norm(b.in({b.n, b.m + 8}, t), {-1}, 1e-5)};
    });
  }
}

std::vector<Case> movement_cases() {
  // clang-format off
  return {
    {"identity", [](B& b) { const Value x = b.in({b.n}); return Values{x, x, b.weights({3})}; }},
    {"rank_zero", [](B& b) { return Values{b.apply(exp, {plus(b, b.in({}), b.in({}))})}; }},
    {"iota_and_sizes", [](B& b) { return Values{plus(b, b.iota(b.m), b.sizes({b.n, b.k * 2, 7}, {3, 1}))}; }},
    {"broadcast", [](B& b) { return Values{plus(b, b.in({b.n, 1, b.k}), b.in({b.m, 1}))}; }},
    {"transpose", [](B& b) { return Values{b.permute(b.in({b.n, b.m, b.k}), {2, 0, 1})}; }},
    {"transpose_with_a_bias", [](B& b) { return Values{plus(b, b.permute(b.in({2, (4 * b.m) + 32, b.k + 36}), {0, 2, 1}), b.in({(4 * b.m) + 32}))}; }},
    {"transpose_of_several_tiles", [](B& b) { const Shape shape = {b.m + 70, b.k + 90}; return Values{b.permute(plus(b, b.in(shape), b.in(shape)), {1, 0}), b.permute(b.in(shape), {1, 0})}; }},
    {"long_rows_with_borders", [](B& b) { const Value x = b.in({b.n, b.m + 600}); const Value y = b.concat({b.flip(x, 1), b.pad(x, {0, b.k}, {0, 70}, Array::of_reals(f32, {}, {2}))}, 1); return Values{y, b.reduce(add, b.pad(x, {0, 77}, {0, b.k}, Array::of_reals(f32, {}, {1})), {1})}; }},
    {"widened_integers_against_numbers", [](B& b) { return Values{b.apply(less, b.iota(b.m), 5), b.apply(less_equal, b.cast(b.in({b.m}, i32), i64), 2)}; }},
    {"plus_own_transpose", [](B& b) { const Value x = b.apply(tanh, {b.in({b.m, b.m})}); return Values{plus(b, x, b.permute(x, {1, 0}))}; }},
    {"reshape_of_transpose", [](B& b) { return Values{relu(b, b.reshape(b.permute(b.in({b.n, b.m, 6}), {1, 0, 2}), {b.m * 2, b.n * 3}))}; }},
    {"slice", [](B& b) { return Values{b.slice(b.apply(exp, {b.in({b.n, b.m * 2 + 1})}), 1, 1, b.m, 2)}; }},
    {"channels_last", [](B& b) { return Values{b.pad(b.move_axis(b.apply(exp, {b.in({3, b.n, b.m + 16})}), 0, -1), {0, 2, 0}, {0, 1, 1}, Array::of_reals(f32, {}, {-2}))}; }},
    {"scaled_pixels", [](B& b) { const Value x = b.apply(multiply, {b.in({b.n, b.m + 16, 3}), b.in({3})}); return Values{x, b.cast(b.apply(add, b.apply(round, {b.apply(multiply, x, 200)}), 7), u8)}; }},
    {"flip", [](B& b) { return Values{b.slice(b.in({b.n, b.m}), 1, b.m - 1, b.m, -1)}; }},
    {"unaligned_slice", [](B& b) { return Values{relu(b, b.slice(b.in({b.n, 20}), 1, 3, 16))}; }},
    {"halves", [](B& b) { const Value x = b.apply(tanh, {b.in({b.n, b.m * 2})}); return Values{b.apply(multiply, {b.slice(x, 1, 0, b.m), b.slice(x, 1, b.m, b.m)})}; }},
    {"pad", [](B& b) { return Values{b.pad(b.apply(exp, {b.in({b.n, b.m})}), {1, 2}, {b.k, 3}, Array::of_reals(f32, {}, {-2}))}; }},
    {"pad_of_reshape", [](B& b) { return Values{b.pad(b.reshape(b.permute(b.in({3, b.m}), {1, 0}), {b.m * 3}), {5}, {2}, Array::of_reals(f32, {}, {1}))}; }},
    {"concat_rows", [](B& b) { return Values{b.concat({b.in({b.n, b.m}), b.in({b.k, b.m}), b.in({1, b.m})}, 0)}; }},
    {"concat_columns", [](B& b) { return Values{relu(b, b.concat({b.in({b.n, b.m}), b.in({b.n, b.k})}, 1))}; }},
    {"concat_of_own_rows", [](B& b) { const Value x = b.apply(round, {b.apply(multiply, b.in({2, b.n + 3, b.m + 3}), 100)}); const Value rows = b.concat({b.flip(b.slice(x, 1, 1, 2), 1), x, b.broadcast_to(b.slice(x, 1, b.n, 1), {2, b.k, b.m + 3})}, 1); return Values{b.concat({b.slice(rows, 2, 2, b.m), rows}, 2), b.reduce(add, rows, {1})}; }},
    {"concat_of_own_pixels", [](B& b) { const auto rolled = [&](Value x, int axis) { return b.concat({b.slice(x, axis, 2, b.shape(x)[axis] - 2), b.slice(x, axis, 0, 2)}, axis); }; return Values{b.move_axis(b.pad(rolled(rolled(b.in({b.n + 2, b.m + 2, 8}), 0), 1), {1, 0, 0}, {0, 1, 0}, Array::of_reals(f32, {}, {3})), 2, 0)}; }},
    {"short_rows_with_borders", [](B& b) { const Value x = b.in({b.n + 64, b.m, 37}); return Values{relu(b, b.concat({b.flip(b.slice(x, 2, 1, 3), 2), b.pad(x, {0, 0, 0}, {0, 0, 2}, Array::of_reals(f32, {}, {2}))}, 2))}; }},
    {"softmax_of_flattened_image", [](B& b) { const Value biased = plus(b, plus(b, b.in({b.n, 5, 7}), b.in({b.n, 5, 1})), b.in({b.n, 1, 7})); return Values{b.softmax(b.reshape(biased, {b.n, 35}), {1})}; }},
    {"concat_many", [](B& b) { Values parts; for (int i = 0; i < 40; ++i) parts.push_back(b.in({b.n, 1 + (i % 3)})); return Values{b.concat(parts, 1)}; }},
    {"sum_of_many", [](B& b) { Value x = b.in({b.m}); for (int i = 0; i < 20; ++i) x = plus(b, x, b.in({b.m})); return Values{x}; }},
    {"sibling_reductions", [](B& b) { const Value x = b.in({b.n, b.m}); const Value squares = b.apply(multiply, {x, x}); return Values{b.reduce(add, x, {0}), b.reduce(add, squares, {0}), b.reduce(add, squares, {1}), b.reduce(maximum, b.apply(less, x, -1), {1}), squares}; }},
    {"long_chain", [](B& b) { Value x = b.in({b.m}, i32); for (int i = 0; i < 300; ++i) x = b.apply(i % 2 == 0 ? subtract : multiply, x, 3); return Values{x}; }},
    {"gather_rows", [](B& b) { return Values{b.gather(b.in({11, b.m}), {b.indices({b.n, 2}, 11)}, 0)}; }},
    {"gather_columns", [](B& b) { return Values{b.gather(b.in({b.n, 11}), {b.indices({b.m}, 11)}, 1)}; }},
    {"gather_points", [](B& b) { return Values{b.gather(b.in({2, 5, 7, 3}), {b.indices({b.n, 1}, 5), b.indices({b.m}, 7)}, 1)}; }},
    {"gather_of_gather", [](B& b) { return Values{b.gather(b.in({10, 4}), {b.gather(b.in({6}, i32), {b.indices({b.m}, 6)}, 0)}, 0)}; }},
    {"scatter_rows", [](B& b) { return Values{b.scatter(b.in({5, b.m}), b.in({b.n, 2, b.m}), {b.indices({b.n, 2}, 5)}, 0)}; }},
    {"scatter_add_rows", [](B& b) { return Values{b.scatter(b.full({f32, {5, b.m}}, 0), b.in({b.n, b.m}), {b.indices({b.n}, 5)}, 0, add)}; }},
    {"scatter_many_rows", [](B& b) { const Value x = b.in({300, 8}); const Value y = b.in({b.n + 512, 8}); const Value at = b.indices({b.n + 512}, 300); return Values{b.scatter(x, y, {at}, 0, add), b.scatter(x, y, {at}, 0)}; }},
    {"scatter_add_points", [](B& b) { return Values{relu(b, b.scatter(b.in({b.n, 4, 3}), b.in({b.k}), {b.indices({b.k}, 4), b.indices({1}, 3)}, 1, add))}; }},
    {"scatter_one", [](B& b) { return Values{b.scatter(b.in({b.n, 6}), b.in({b.n}), {b.indices({}, 6)}, 1)}; }},
    {"window", [](B& b) { return Values{b.add(window, {b.in({b.n, b.m + 5})}, op::Window{{1}, {3}, {2}, {2}})}; }},
  };
  // clang-format on
}

std::vector<Case> reduction_cases() {
  // clang-format off
  return {
    {"sum_all", [](B& b) { return Values{b.reduce(add, b.apply(abs, {b.in({b.n, b.m, b.k})}), {0, 1, 2})}; }},
    {"sum_middle", [](B& b) { return Values{b.reduce(add, b.in({b.n, b.k, b.m}), {1})}; }},
    {"sum_outer_axes", [](B& b) { return Values{b.reduce(add, b.in({b.n, b.m, b.k}), {0, 2})}; }},
    {"sum_long", [](B& b) { return Values{b.reduce(add, b.apply(abs, {b.in({2, (b.n * 3000) + 1})}), {1})}; }},
    {"sum_long_columns", [](B& b) { return Values{b.reduce(add, b.apply(abs, {b.in({(b.n * 1000) + 1, 8})}), {0})}; }},
    {"max_of_sums", [](B& b) { return Values{b.reduce(maximum, b.reduce(add, b.in({b.n, b.m}), {1}), {0})}; }},
    {"row_and_column_sums", [](B& b) { const Value x = b.in({b.m, b.m}); return Values{plus(b, b.reduce(add, x, {0}), b.reduce(add, x, {1}))}; }},
    {"sum_along_the_other_axis", [](B& b) { const Value x = b.in({b.m, b.m}); return Values{plus(b, x, b.squeeze(b.reduce(add, x, {1}), {1}))}; }},
    {"sums_of_two_lengths", [](B& b) { return Values{plus(b, b.reduce(add, b.in({b.n, b.m}), {1}), b.reduce(add, b.in({b.n, b.k}), {1}))}; }},
    {"centred_with_its_mean", [](B& b) { const Value x = b.apply(exp, {b.in({b.n, b.m + 1})}); const Value mean = b.mean(x, {1}); return Values{b.apply(subtract, {x, mean}), mean, x}; }},
    {"sum_of_a_broadcast", [](B& b) { return Values{b.reduce(add, b.broadcast_to(b.in({b.n, 1}), {b.n, b.m}), {1})}; }},
    {"softmax_of_columns", [](B& b) { return Values{b.softmax(b.in({b.n, b.k, b.m}), {1})}; }},
    {"softmax_transposed", [](B& b) { return Values{b.permute(b.softmax(b.in({b.n, b.m}), {1}), {1, 0})}; }},
    {"softmax_of_short_rows", [](B& b) { return Values{b.softmax(b.in({b.n * 100, 3}), {1})}; }},
    {"softmax_of_long_rows", [](B& b) { return Values{b.softmax(b.in({2, (300 * b.k) + 1000}), {1})}; }},
    {"layer_norm_of_two_axes", [](B& b) { return Values{plus(b, b.layer_norm(b.in({b.n, 4, b.m + 2}), {1, 2}, 1e-5), b.weights({4, 1}))}; }},
    {"sum_very_long", [](B& b) { return Values{b.reduce(add, b.apply(abs, {b.in({2, (b.n * 5003) + 1})}), {1})}; }},
    {"variance_of_images", [](B& b) { const Value x = b.in({2, b.n + 1, 3000}); return Values{b.mean(b.apply(pow, b.apply(subtract, {x, b.mean(x, {1, 2})}), 2), {1, 2})}; }},
    {"variance_in_one_pass", [](B& b) { const Value x = b.apply(add, b.in({2, (b.n * 2) + 20, 2048}), 30); const Value centred = b.apply(subtract, {x, b.mean(x, {1, 2})}); return Values{b.mean(b.apply(multiply, {centred, centred}), {1, 2})}; }},
    {"variance_down_many_images", [](B& b) { const Value x = b.apply(add, b.in({b.n + 20, 52, 48, 2}), 30); const Value centred = b.apply(subtract, {x, b.mean(x, {0, 1, 2})}); return Values{b.mean(b.apply(multiply, {centred, centred}), {0, 1, 2})}; }},
    {"bias_gradient", [](B& b) { return Values{b.reduce(add, b.apply(abs, {b.in({4100 + b.n, 64})}), {0})}; }},
    {"running_sums", [](B& b) { const Value x = b.in({b.n, b.k, b.m}); return Values{b.scan(add, x, 0), b.scan(add, x, 1), b.scan(add, x, 2)}; }},
    {"running_maximum_backwards", [](B& b) { return Values{b.flip(b.scan(maximum, b.flip(b.apply(tanh, {b.in({b.n, b.m})}), 1), 1), 1)}; }},
    {"running_sums_of_long_rows", [](B& b) { return Values{b.scan(add, b.in({b.n + 17, b.m + 270}), 1)}; }},
    {"running_product", [](B& b) { return Values{b.scan(multiply, b.in({b.n, 5}), 1), b.scan(multiply, b.in({b.n, 1}), 1)}; }},
    {"max_pool", [](B& b) { return Values{b.pool(maximum, b.in({2, b.n + 1, 7, b.m}), {3, 3}, same_3x3(2))}; }},
    {"sum_pool_1d", [](B& b) { return Values{b.pool(add, b.in({b.n, b.k + 20, 3}), {18}, sliding({3}, {0}, {2}))}; }},
    {"depthwise", [](B& b) { return Values{relu(b, plus(b, b.conv(b.in({1, b.n + 1, 6, 40}), b.weights({40, 3, 3, 1, 1}), same_3x3(2)), b.weights({40})))}; }},
    {"depthwise_5x5", [](B& b) { return Values{b.conv(b.in({b.n, 6, 6, 7}), b.in({7, 5, 5, 1, 1}), sliding({1, 1}, {2, 2}, {2, 2}))}; }},
  };
  // clang-format on
}

std::vector<Case> contraction_cases() {
  // clang-format off
  return {
    {"linear_gelu", [](B& b) { return Values{b.apply(gelu, {plus(b, b.matmul(b.in({2, b.n, 300}), b.weights({300, 136})), b.weights({136}))})}; }},
    {"linear_transposed_weights", [](B& b) { return Values{b.matmul(b.in({b.n, 33}), b.permute(b.weights({70, 33}), {1, 0}))}; }},
    {"matmul_many_rows", [](B& b) { return Values{b.matmul(b.in({(b.n * 20) + 1, 8}), b.weights({8, 260}))}; }},
    {"matmul_transposed", [](B& b) { return Values{b.matmul(b.permute(b.in({b.k, b.n}), {1, 0}), b.permute(b.in({b.m, b.k}), {1, 0}))}; }},
    {"matmul_batched", [](B& b) { return Values{b.matmul(b.in({2, 1, b.n, b.k}), b.in({3, b.k, b.m}))}; }},
    {"matmul_of_vectors", [](B& b) { const Value v = b.in({b.k}); return Values{b.matmul(b.in({b.n, b.k}), v), b.matmul(v, b.in({b.k, b.m})), b.matmul(v, v)}; }},
    {"matmul_outer", [](B& b) { return Values{b.matmul(b.in({b.n, 1}), b.in({1, b.m}))}; }},
    {"matmul_stored_transposed", [](B& b) { return Values{b.permute(b.matmul(b.in({b.n, b.k}), b.in({b.k, b.m})), {1, 0})}; }},
    {"matmul_with_two_outputs", [](B& b) { const Value y = b.matmul(b.in({b.n, b.k}), b.in({b.k, b.m})); return Values{y, plus(b, relu(b, y), b.in({b.n, 1}))}; }},
    {"matmul_plus_its_operand", [](B& b) { const Value x = relu(b, b.in({b.m, b.m})); return Values{plus(b, b.matmul(x, x), x)}; }},
    {"matmul_plus_a_lookup", [](B& b) { return Values{plus(b, b.matmul(b.in({b.n, 160}), b.in({160, b.m})), b.gather(b.in({9}), {b.indices({b.m}, 9)}, 0))}; }},
    {"lookup_by_a_matmul", [](B& b) {
      const auto signs = [&](const Shape& shape) { return b.cast(b.apply(less, b.in(shape), 0), DType::f32); };
      return Values{b.gather(b.in({65}), {b.cast(b.matmul(signs({b.n, 64}), signs({64, b.m})), DType::i32)}, 0)};
    }},
    {"attention", [](B& b) {
      const auto heads = [&](const Extents& axes) { return b.permute(b.reshape(b.in({2, b.n, 24}), {2, b.n, 3, 8}), axes); };
      const Value scores = b.apply(divide, b.matmul(heads({0, 2, 1, 3}), heads({0, 2, 3, 1})), 3);
      const Value mixed = b.matmul(b.softmax(plus(b, scores, b.in({2, 1, 1, b.n})), {-1}), heads({0, 2, 1, 3}));
      return Values{b.matmul(b.reshape(b.permute(mixed, {0, 2, 1, 3}), {2, b.n, 24}), b.weights({24, 24}))};
    }},
    {"conv_residual", [](B& b) { const Value x = b.in({b.n, 3, 3, 136}); return Values{relu(b, plus(b, b.conv(x, b.weights({1, 1, 3, 136, 136}), sliding({1, 1}, {0, 1}, {0, 1})), x))}; }},
    {"conv_channels_first", [](B& b) { return Values{b.move_axis(b.conv(b.move_axis(b.in({1, 3, b.n + 1, 9}), 1, -1), b.weights({1, 7, 7, 3, 20}), sliding({2, 2}, {3, 3}, {3, 3})), -1, 1)}; }},
    {"conv_pointwise_strided", [](B& b) { return Values{b.conv(b.in({2, b.n + 1, 5, b.k}), b.in({1, 1, 1, b.k, b.m}), sliding({2, 2}, {0, 0}, {0, 0}))}; }},
    {"conv_grouped", [](B& b) { return Values{plus(b, b.conv(b.in({b.n, 4, 4, 12}), b.weights({3, 3, 3, 4, 6}), same_3x3()), b.weights({18}))}; }},
    {"conv_with_a_multiplier", [](B& b) { return Values{b.conv(b.in({b.n, 4, 4, 5}), b.weights({5, 3, 3, 1, 2}), same_3x3())}; }},
    {"conv_1d_dilated", [](B& b) { return Values{b.conv(b.in({1, b.n + 4, b.k}), b.in({1, 3, b.k, 5}), sliding({1}, {0}, {3}, {3}))}; }},
    {"conv_wider_than_its_image", [](B& b) { return Values{b.conv(b.in({b.n, 4, 5, 3}), b.weights({1, 3, 5, 3, 4}), sliding({1, 2}, {4, 8}, {6, 7}, {5, 3}))}; }},
    {"group_norm", [](B& b) { const Size pixels = (b.m + 1) * 3; const Value x = b.move_axis(b.in({b.n, b.m + 1, 3, 12}), -1, 1); return Values{b.move_axis(b.reshape(plus(b, b.layer_norm(b.reshape(x, {b.n, 4, pixels * 3}), {2}, 1e-5), b.weights({4, 1})), b.shape(x)), 1, -1)}; }},
    {"conv_3d", [](B& b) { return Values{b.conv(b.in({1, b.n + 2, 4, 3, 2}), b.weights({1, 2, 3, 2, 2, 4}), sliding({1, 2, 1}, {0, 1, 1}, {1, 0, 0}))}; }},
    {"conv_padded_beforehand", [](B& b) { return Values{b.conv(b.pad(b.in({1, b.n + 2, 4, 4}), {0, 0, 0, 0}, {0, 1, 1, 0}, Array::of_reals(f32, {}, {0})), b.weights({1, 3, 3, 4, 4}), sliding({2, 2}, {0, 0}, {0, 0}))}; }},
    {"conv_batch_norm", [](B& b) { return Values{plus(b, b.apply(multiply, {plus(b, b.conv(b.in({b.n, 3, 3, 4}), b.weights({2, 3, 3, 2, 3}), same_3x3()), b.weights({6})), b.weights({6})}), b.weights({6}))}; }},
  };
  // clang-format on
}

/// How complex values meet each schedule. types_test.cpp has their functions.
std::vector<Case> complex_cases() {
  // clang-format off
  return {
    {"complex_reductions", [](B& b) {
      const Value z = b.in({b.n, b.m}, complex64);
      return Values{b.apply(subtract, {z, b.reduce(add, z, {1})}), b.reduce(multiply, b.in({min(b.k, 4), 2, 3}, complex128), {0, 2})};
    }},
    {"complex_scatter_of_many", [](B& b) { return Values{b.scatter(b.in({200, 3}, complex64), b.in({b.n + 512, 3}, complex64), {b.indices({b.n + 512}, 200)}, 0, multiply)}; }},
    {"complex_scatter", [](B& b) { return Values{b.scatter(b.in({5, b.m}, complex64), b.in({b.n, b.m}, complex64), {b.indices({b.n}, 5)}, 0, add)}; }},
    {"through_complex_values", [](B& b) {
      const Value z = b.matmul(b.apply(complex, {b.in({b.n, 3}, f64), b.in({b.n, 3}, f64)}), b.cast(b.in({3, 4}, f64), complex128));
      const Value running = b.scan(multiply, z, 1);
      return Values{z, b.apply(multiply, {b.apply(abs, {running}), plus(b, b.apply(real, {z}), b.apply(imag, {running}))})};
    }},
  };
  // clang-format on
}

}  // namespace

CaseBuilder::CaseBuilder(Graph& graph, Size n, Size m, Size k)
    : GraphBuilder(graph), n(std::move(n)), m(std::move(m)), k(std::move(k)) {}

Value CaseBuilder::in(Shape shape, DType dtype) {
  return input(fmt::format("input{}", graph().inputs().size()), {dtype, std::move(shape)});
}

Value CaseBuilder::weights(const Extents& extents, DType dtype) {
  if (is_quantized(dtype)) return constant(audit::random_blocks(dtype, extents));
  std::mt19937 generator(graph().nodes().size());
  std::normal_distribution<double> normal;
  std::vector<double> numbers(element_count(extents));
  for (double& number : numbers) number = normal(generator);
  return constant(Array::of_reals(dtype, extents, numbers));
}

Value CaseBuilder::indices(Shape shape, int64_t extent) {
  return apply(remainder, in(std::move(shape), i64), static_cast<double>(extent));
}

Graph Case::graph(const Size& n, const Size& m, const Size& k) const {
  Graph result;
  CaseBuilder builder(result, n, m, k);
  for (const Size& size : {n, m, k}) builder.in({size, 0});  // gives each symbol its value
  for (const Value value : build(builder))
    result.add_output(fmt::format("output{}", result.outputs().size()), value);
  return result;
}

Graph Case::symbolic_graph() const {
  return graph(Size(Symbol{"n"}), Size(Symbol{"m"}), Size(Symbol{"k"}));
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    add_typed_cases(all);
    for (const auto& family :
         {movement_cases(), reduction_cases(), contraction_cases(), control_cases(),
          complex_cases(), decoder_cases(), numerical_cases()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return cases;
}

void PrintTo(const Case& tested, std::ostream* stream) { *stream << tested.name; }

}  // namespace turnout::test

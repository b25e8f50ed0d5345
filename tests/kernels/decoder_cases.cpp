#include "tests/kernels/cases.h"

namespace turnout::test {
namespace {

using enum Op;
using enum DType;
using B = CaseBuilder;

struct Setting {
  DType dtype = f32;
  int64_t shared_heads = 2, group = 2, width = 16, value_width = 16;
  int64_t left = -1, right = -1;
  double softcap = 0;
  std::optional<DType> bias;
  bool has_slopes = false;
  bool has_lengths = false;  // and offsets
};

/// Two samples of `queries` by m keys.
Node attention_node(B& b, const Setting& s, const Size& queries) {
  const int64_t heads = s.shared_heads * s.group;
  const Shape matrix = {2, heads, queries, b.m};
  const auto count = [&] { return b.apply(multiply, b.apply(abs, {b.in({2}, i64)}), 7); };
  return {attention,
          {b.in({2, queries, heads, s.width}, s.dtype),
           b.move_axis(b.in({2, s.shared_heads, b.m, s.width}, s.dtype), 1, 2),
           b.in({2, b.m, s.shared_heads, s.value_width}, s.dtype),
           s.bias ? b.broadcast_to(b.in({2, 1, queries, b.m}, *s.bias), matrix)
                  : b.full({boolean, matrix}, 1),
           s.has_slopes
               ? b.broadcast_to(b.apply(multiply, b.apply(abs, {b.in({heads})}), 0.125), {2, heads})
               : b.full({f32, {2, heads}}, 0),
           s.has_lengths ? b.apply(subtract, count(), 5) : b.full({i64, {2}}, 0),
           s.has_lengths ? count() : b.broadcast_to(b.sizes({b.m}, {}), {2})},
          op::Attention{0.125, s.softcap, s.left, s.right}};
}

Values forward(B& b, const Setting& s) { return {b.graph().add(attention_node(b, s, b.k))}; }

/// Unless they are kept `apart`, two pairs of the results share a kernel each.
Values backward(B& b, const Setting& s, bool apart = false) {
  Node node = attention_node(b, s, b.k);
  Node sums = node;
  sums.as<op::Attention>().logsumexp = s.has_slopes ? 1 : 2;
  Values results = {b.graph().add(sums)};
  if (!apart) results.push_back(b.graph().add(node));
  Shape by_query = b.shape(results[0]);
  by_query.resize(3);
  node.op = attention_gradient;
  node.inputs.insert(node.inputs.end(), {b.in({2, b.k, by_query[2], s.value_width}, s.dtype),
                                         results[0], b.in(by_query)});
  for (const int operand : {0, 1, 2}) {
    node.as<op::Attention>().of = operand;
    if (apart) node.inputs.back() = b.in(by_query);
    results.push_back(b.graph().add(node));
  }
  return results;
}

/// As exporters write it. A mask hides whole rows, and with few queries the keys are split.
Values spelled(B& b, const Size& queries, const Size& keys, bool zeroes_nans) {
  const auto heads = [&](const Size& length) { return b.move_axis(b.in({2, length, 3, 8}), 1, 2); };
  const Value query = heads(queries);
  const Value products = b.matmul(query, b.move_axis(heads(keys), 2, 3));
  const Value bias =
      b.apply(select, {b.in({2, 3, queries, 1}, boolean), b.in({keys}), b.scalar(f32, -INFINITY)});
  Value weights = b.softmax(b.apply(add, {bias, b.apply(divide, products, 3)}), {3});
  if (zeroes_nans) {
    const Value is_nan = b.apply(logical_not, {b.apply(equal, {weights, weights})});
    weights = b.apply(select, {is_nan, b.scalar(f32, 0), weights});
  }
  return {b.matmul(weights, heads(keys))};
}

Value turned(B& b, Value x) { return b.move_axis(x, 0, 1); }

Values from_blocks(B& b, DType dtype) {
  const int64_t depth = info(dtype).block_elements == 32 ? 96 : 512;
  const Value held = b.weights({37, depth}, dtype);
  Values results = {b.matmul(b.in({1, depth}), turned(b, held))};
  // The other kernels are slow to compile, and tests/python/test_gguf.py has them for these types.
  if (dtype >= q2_k) return results;
  results.push_back(b.gather(b.cast(held, f32), {b.indices({b.k}, 37)}, 0));
  const Value x = b.in({b.n, depth});
  results.push_back(b.apply(add, {b.matmul(x, turned(b, held)), b.in({37})}));
  results.push_back(b.matmul(x, turned(b, b.in({b.m + 7, depth}, dtype))));
  return results;
}

}  // namespace

std::vector<Case> decoder_cases() {
  const std::map<std::string, Setting> settings = {
      {"plain", {.shared_heads = 1, .group = 1, .width = 5, .value_width = 3}},
      {"causal", {.group = 3, .width = 64, .value_width = 64, .right = 0, .has_lengths = true}},
      {"window",
       {.width = 24, .left = 9, .right = 2, .softcap = 1.5, .bias = boolean, .has_slopes = true}},
      {"library", {.dtype = f16, .width = 64, .value_width = 64}},
      {"f16", {.dtype = f16, .width = 32, .value_width = 40, .bias = f16, .has_lengths = true}},
      {"wide_f16",
       {.dtype = f16,
        .group = 2,
        .width = 128,
        .value_width = 64,
        .left = 70,
        .has_lengths = true}},
      {"bf16", {.dtype = bf16, .width = 64, .value_width = 64, .right = 0}}};
  std::vector<Case> cases;
  for (const auto& [name, setting] : settings) {
    cases.push_back({"attention_" + name, [s = setting](B& b) { return forward(b, s); }});
    if (name != "library")
      cases.push_back(
          {"attention_gradients_" + name, [s = setting](B& b) { return backward(b, s); }});
  }
  for (const char* name : {"window", "bf16"}) {
    cases.push_back({fmt::format("attention_gradients_{}_apart", name),
                     [s = settings.at(name)](B& b) { return backward(b, s, true); }});
  }
  cases.push_back({"attention_over_a_long_cache", [](B& b) {
                     b.m = 9 * b.m + 600;
                     return Values{
                         b.graph().add(attention_node(b, {.width = 64, .value_width = 32}, 1))};
                   }});
  cases.push_back({"attention_to_an_infinite_value", [](B& b) {
                     b.m = 1;
                     Node node = attention_node(b, {.width = 8, .value_width = 8}, 1);
                     node.inputs[2] = b.apply(multiply, node.inputs[2], INFINITY);
                     return Values{b.graph().add(node)};
                   }});
  cases.push_back({"attention_spelled", [](B& b) { return spelled(b, 3 * b.k, b.m, false); }});
  cases.push_back({"attention_spelled_long", [](B& b) { return spelled(b, 1, 40 * b.m, false); }});
  cases.push_back({"attention_spelled_safe", [](B& b) { return spelled(b, b.k, b.m, true); }});
  for (const DTypeInfo& type : all_dtypes()) {
    if (is_quantized(type.dtype))
      cases.push_back({fmt::format("blocks_{}", type.name),
                       [dtype = type.dtype](B& b) { return from_blocks(b, dtype); }});
  }
  cases.push_back({"blocks_across_the_depth", [](B& b) {
                     return Values{
                         b.matmul(b.in({b.n, 21}), b.weights({21, 64}, q4_1)),
                         b.matmul(b.in({b.n, 64}, bf16), turned(b, b.in({b.m, 64}, q8_0)))};
                   }});
  cases.push_back({"sum_with_a_wide_quotient", [](B& b) {
                     const Value thirds = b.apply(divide, b.iota(b.m), 3);
                     return Values{b.apply(add, {thirds, b.in({}, i64)})};
                   }});
  cases.push_back({"matmul_by_halves", [](B& b) {
                     const Value x = b.in({b.n, b.k});
                     return Values{
                         b.matmul(x, turned(b, b.in({b.m, b.k}, bf16))),
                         b.matmul(x, b.in({b.k, b.m}, f16)),
                         b.matmul(b.in({b.n, 72}), turned(b, b.weights({50, 72}, bf16))),
                         b.matmul(b.in({1, 72}, f16), turned(b, b.weights({50, 72}, f16)))};
                   }});
  cases.push_back(
      {"matrix_by_vector", [](B& b) {
         const Size depth = b.k + 260;
         const Size lines = b.m + 270;
         const Value rows = b.in({2, depth});
         return Values{
             b.apply(add, {b.matmul(rows, b.in({depth, lines})), b.in({lines})}),
             b.matmul(rows, turned(b, b.in({lines, depth}, bf16))),
             b.apply(abs, {b.matmul(b.in({2, lines, depth}, f64), b.in({2, depth, 1}, f64))}),
             b.matmul(turned(b, b.in({b.k, lines})), b.in({b.k, 1})),
             b.matmul(b.in({3, 1, 77}), b.weights({3, 77, 70}))};
       }});
  cases.push_back(
      {"matrix_by_few_vectors", [](B& b) {
         const Size depth = b.k + 520;
         const Size lines = b.m + 270;
         return Values{
             b.apply(add, {b.matmul(b.in({8, depth}), b.in({depth, lines})), b.in({8, lines})}),
             b.apply(add, {b.matmul(b.in({7, depth}), turned(b, b.in({lines, depth}, bf16))),
                           b.in({7, 1})}),
             b.matmul(b.in({2, 3, depth}, f64), b.move_axis(b.in({2, 37, depth}, f64), 1, 2)),
             b.matmul(turned(b, b.in({b.k, 5}, f16)), b.in({2, b.k, lines}, f16))};
       }});
  cases.push_back(
      {"matmul_turned_or_deep", [](B& b) {
         const Value left = turned(b, b.in({b.k, b.m + 200}));
         const Size depth = b.k + 8200;
         // Their sums are exact in any order.
         const auto whole = [&](const Shape& shape) { return b.apply(round, {b.in(shape)}); };
         return Values{
             b.matmul(left, b.in({b.k, 20})), b.matmul(left, b.in({b.k, 150})),
             b.matmul(b.move_axis(b.in({2, 9, b.m + 130}, f16), 1, 2), b.in({2, 9, 140}, f16)),
             b.apply(add, {b.matmul(whole({2, b.n, depth}), whole({2, depth, 5})), b.in({5})})};
       }});
  return cases;
}

}  // namespace turnout::test

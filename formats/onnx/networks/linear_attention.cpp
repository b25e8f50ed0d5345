// The two halves of a layer whose state has a fixed size: a short causal convolution, and a
// recurrence on a matrix for each head.
#include <array>

#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/heads.h"
#include "formats/onnx/networks/steps.h"

namespace turnout::onnx {
namespace {

Value linear_attention(GraphBuilder& builder, Call& call) {
  const std::string_view rule =
      read_choice(call, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  expect(call.has_input(4) == decays && call.has_input(5) == corrects,
         "update_rule '{}' {} decay, and {} beta", rule, decays ? "needs" : "takes no",
         corrects ? "needs" : "takes no");
  call.ignore("chunk_size");
  const int64_t query_heads = positive_integer(call, "q_num_heads");
  const int64_t key_heads = positive_integer(call, "kv_num_heads");
  const int64_t value_heads = call.integer("v_num_heads", 0);
  expect(value_heads == 0
             ? query_heads % key_heads == 0
             : value_heads > 0 && query_heads == key_heads && value_heads % key_heads == 0,
         "{} query, {} key and {} value heads do not go together", query_heads, key_heads,
         value_heads);
  const int64_t heads = value_heads > 0 ? value_heads : key_heads;

  const Term given = input_term(builder, call, 0).of_rank(3, "the query");
  const Size batch = given.extent(0);
  const Size length = given.extent(1);
  const auto by_step = [&](std::size_t index) {
    const Term x = input_term(builder, call, index);
    return x.checked({batch, length, x.extent(-1)}, fmt::format("input {}", index))
        .widened()
        .move_axis(1, 0);
  };
  // Each is [length, batch, heads, rows, columns], to go with the state.
  const Term key = by_step(1).split_axis(2, key_heads).repeat(2, heads / key_heads).unsqueeze(3);
  const Term value = by_step(2).split_axis(2, heads).unsqueeze(3);
  const Term query =
      by_step(0).split_axis(2, query_heads).repeat(2, heads / key_heads).split_axis(2, heads);
  ForLoop loop{length, {}, {query, key, value}, {}};
  if (decays) loop.sequences.push_back(by_step(4).split_axis(2, heads).unsqueeze(4).map(Op::exp));
  if (corrects) loop.sequences.push_back(by_step(5).unsqueeze(3).unsqueeze(4));

  const Shape shape = {batch, heads, key.extent(4), value.extent(4)};
  const Term past = optional_term(builder, call, 3).value_or(given.like(0).broadcast_to(shape));
  loop.carry = {past.checked(shape, "past_state").cast(query.dtype())};
  const Terms results =
      run_steps(builder, loop, [&](const Terms& carry, const Terms& rows, const Terms&) {
        const Term kept = decays ? carry[0] * rows[3].broadcast_to(shape) : carry[0];
        Term update = rows[2];
        if (corrects)
          update = (update - rows[1].matmul(kept)) * rows.back().broadcast_to(update.shape());
        const Term state = kept + (rows[1].transposed() * update);
        return Terms{state, rows[0].matmul(state), state};
      });
  call.set_output(1, results[0].cast(past.dtype()));
  if (call.wants(2)) call.set_output(2, results[2].move_axis(0, 1).cast(past.dtype()));
  const Term y = results[1] * attention_scale(call, query, key.extent(4));
  return y.merge_axes(2).merge_axes(2).move_axis(0, 1).cast(given.dtype());
}

Value causal_conv_with_state(GraphBuilder& builder, Call& call) {
  const std::string_view activation = read_choice(call, "activation", {"none", "silu", "swish"});
  const int64_t dilation = call.has("dilation") ? positive_integer(call, "dilation") : 1;
  const Term x = input_term(builder, call, 0).of_rank(3, "the input");
  const Size channels = x.extent(1);
  const Size length = x.extent(2);
  const Size taps = input_term(builder, call, 1).extent(-1);
  call.require(min(taps - 1, 0), "the kernel is empty");
  const Term weights = input_term(builder, call, 1).checked({channels, 1, taps}, "the weight");

  const Size history = max(taps - 1, 0) * dilation;
  const std::optional<Term> past = optional_term(builder, call, 3);
  const Term all = past ? past->checked({x.extent(0), channels, history}, "past_state").append(x, 2)
                        : x.pad(2, history, 0);
  call.set_output(1, all.slice(2, length, history));

  // A view of windows would need at least one, and the length may be 0: slice for each tap.
  if (!taps.is_constant()) fail(ErrorCode::unsupported, "the kernel's size must be fixed");
  Term sum = optional_term(builder, call, 2).value_or(x.like(0).broadcast_to({channels}));
  sum = sum.checked({channels}, "the bias").widened().unsqueeze(1);
  if (length == 0) return x;
  for (int64_t tap = 0; tap < taps.value(); ++tap)
    sum = sum + (all.slice(2, tap * dilation, length).widened() * weights.at(2, tap).widened());
  return (activation == "none" ? sum : swish_of(sum, 1)).cast(x.dtype());
}

constexpr auto operators = std::to_array<Operator>({
    {"CausalConvWithState", causal_conv_with_state},
    {"LinearAttention", linear_attention},
});

}  // namespace

std::span<const Operator> linear_attention_operators() { return operators; }

}  // namespace turnout::onnx

// The two halves of a layer whose state has a fixed size: a short causal convolution, and a
// recurrence on a matrix for each head.
#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/heads.h"
#include "formats/onnx/networks/steps.h"

namespace turnout::onnx {
namespace {

Tensor linear_attention(Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  expect(call.has_input(4) == decays && call.has_input(5) == corrects,
         "update_rule '{}' {} decay, and {} beta", rule, decays ? "needs" : "takes no",
         corrects ? "needs" : "takes no");
  call.ignore("chunk_size");
  const int64_t query_heads = call.positive_integer("q_num_heads");
  const int64_t key_heads = call.positive_integer("kv_num_heads");
  const int64_t value_heads = call.integer("v_num_heads", 0);
  expect(value_heads == 0
             ? query_heads % key_heads == 0
             : value_heads > 0 && query_heads == key_heads && value_heads % key_heads == 0,
         "{} query, {} key and {} value heads do not go together", query_heads, key_heads,
         value_heads);
  const int64_t heads = value_heads > 0 ? value_heads : key_heads;

  const Tensor given = call.tensor(0, 3);
  const Size& batch = given.extent(0);
  const Size& length = given.extent(1);
  const auto by_step = [&](std::size_t index) {
    const Tensor x = call.tensor(index);
    return moveaxis(
        widen(with_shape(x, {batch, length, x.extent(-1)}, fmt::format("input {}", index))), 1, 0);
  };
  // Each is [length, batch, heads, rows, columns], to go with the state.
  const Tensor key =
      expand_dims(repeat(split_axis(by_step(1), 2, key_heads), Integer(heads / key_heads), 2), 3);
  const Tensor value = expand_dims(split_axis(by_step(2), 2, heads), 3);
  const Tensor query = split_axis(
      repeat(split_axis(by_step(0), 2, query_heads), Integer(heads / key_heads), 2), 2, heads);
  Tensors sequences = {query, key, value};
  if (decays) sequences.push_back(exp(expand_dims(split_axis(by_step(4), 2, heads), 4)));
  if (corrects) sequences.push_back(expand_dims(expand_dims(by_step(5), 3), 4));

  const Shape shape = {batch, heads, key.extent(4), value.extent(4)};
  const Tensor past = call.optional(3).value_or(broadcast_to(astype(0, given.dtype()), shape));
  const auto step = [&](const Tensors& carry, const Tensors& rows) -> Scanned {
    const Tensor kept = decays ? carry[0] * broadcast_to(rows[3], shape) : carry[0];
    Tensor update = rows[2];
    if (corrects)
      update = (update - matmul(rows[1], kept)) * broadcast_to(rows.back(), update.shape());
    const Tensor state = kept + matrix_transpose(rows[1]) * update;
    return {{state}, {matmul(rows[0], state), state}};
  };
  const auto [last, outputs] =
      run_steps(step, {astype(with_shape(past, shape, "past_state"), query.dtype())}, sequences);
  call.set_output(1, astype(last[0], past.dtype()));
  if (call.wants(2)) call.set_output(2, astype(moveaxis(outputs[1], 0, 1), past.dtype()));
  const Tensor y = outputs[0] * attention_scale(nonzero_scale(call), query, key.extent(4));
  return astype(moveaxis(merge_axes(merge_axes(y, 2), 2), 0, 1), given.dtype());
}

Tensor causal_conv_with_state(Call& call) {
  const std::string_view activation = call.choice("activation", {"none", "silu", "swish"});
  const int64_t dilation = call.has("dilation") ? call.positive_integer("dilation") : 1;
  Tensor x = call.tensor(0, 3);
  const Size& channels = x.extent(1);
  const Size& length = x.extent(2);
  const Size taps = call.tensor(1).extent(-1);
  call.require(min(taps - 1, 0), "the kernel is empty");
  const Tensor weights = with_shape(call.tensor(1), {channels, 1, taps}, "the weight");

  const Size history = max(taps - 1, 0) * dilation;
  const std::optional<Tensor> past = call.optional(3);
  const Tensor all =
      past ? concat({with_shape(*past, {x.extent(0), channels, history}, "past_state"), x}, 2)
           : pad_axis(x, 2, history, 0);
  call.set_output(1, narrow(all, 2, length, history));

  // A view of windows would need at least one, and the length may be 0: slice for each tap.
  if (!taps.is_constant()) fail(ErrorCode::unsupported, "the kernel's size must be fixed");
  Tensor sum = call.optional(2).value_or(broadcast_to(astype(0, x.dtype()), {channels}));
  sum = expand_dims(widen(with_shape(sum, {channels}, "the bias")), 1);
  if (length == 0) return x;
  for (int64_t tap = 0; tap < taps.value(); ++tap)
    sum = sum + (widen(narrow(all, 2, tap * dilation, length)) * widen(picked(weights, 2, tap)));
  return astype(activation == "none" ? sum : swish_of(sum, 1), x.dtype());
}

const Family family{{"CausalConvWithState", causal_conv_with_state},
                    {"LinearAttention", linear_attention}};

}  // namespace

}  // namespace turnout::onnx

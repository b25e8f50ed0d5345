// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, which leaves only the product
// with the state in the loop. With weights of a half type, the state is f32.
#include <algorithm>
#include <deque>

#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/integer_products.h"
#include "formats/onnx/networks/quantization.h"
#include "formats/onnx/networks/steps.h"

namespace turnout::onnx {
namespace {

/// `activation_alpha` or `activation_beta`. Each function that has the parameter takes the next.
class Coefficients {
 public:
  Coefficients(Call& call, std::string_view name) {
    if (call.has(name)) std::ranges::copy(call.reals(name), std::back_inserter(values_));
  }
  double take(double fallback) {
    if (values_.empty()) return fallback;
    const double value = values_.front();
    values_.pop_front();
    return value;
  }

 private:
  std::deque<double> values_;
};

/// `x` times the transpose of one direction's W or R.
using Product = std::function<Tensor(const Tensor& x, const Tensor& weights)>;

Tensor float_product(const Tensor& x, const Tensor& weights) {
  return matmul(x, matrix_transpose(weights));
}

/// As ONNX Runtime does, it quantizes `x` whole. The scale and the zero point of the weights are
/// the inputs from `index` on.
Product quantized_product(Call& call, std::size_t index, int64_t direction) {
  return [scale = picked(call.tensor_of_least_rank(index, 1), 0, direction),
          zero = picked(call.tensor_of_least_rank(index + 1, 1), 0, direction)](
             const Tensor& x, const Tensor& weights) {
    const Quantized a = quantized_to_fit(x);
    return scaled_product({a.codes, a.zero}, a.scale, {matrix_transpose(weights), zero}, scale);
  };
}

/// What one step sees.
struct Cell {
  Tensors state;
  Tensor from_input;  // [..., batch, gates * hidden], with the biases
  Tensors weights;
  std::span<const Activation> activations;
  std::optional<double> clip;
  const Product& times;

  /// The part of one gate.
  Tensor part(const Tensor& gates, int64_t index) const {
    const Size hidden = state[0].extent(-1);
    return narrow(gates, -1, hidden * index, hidden);
  }
  Tensor activate(std::size_t function, const Tensor& x) const {
    return activations[function](clip ? minimum(maximum(x, -*clip), *clip) : x);
  }
};

/// The directions that share a loop: one, or both along a first axis. Both halve the steps that
/// follow one another, each of which is too small to fill a GPU.
struct Directions {
  bool are_both;
  int64_t index;

  /// Their part of `x`, whose first axis has all directions.
  Tensor of(const Tensor& x) const { return are_both ? x : picked(x, 0, index); }
  /// The same, to be added to each row of a batch.
  Tensor row_of(const Tensor& x) const { return expand_dims(of(x), -2); }
  /// `x` has the steps first. For both, it then holds them in the order that each takes them.
  Tensor for_each(const Tensor& x) const { return are_both ? stack({x, flip(x, Extents{0})}) : x; }
};

struct Parameters {
  Directions directions;
  Size hidden;
  Tensor recurrence;  // [..., gates * hidden, hidden]
  Tensor input_bias, state_bias;
};

/// What sets one kind of layer apart.
struct Layer {
  int64_t gates;
  std::size_t states;
  std::vector<std::string_view> activations;
  /// The bias that joins the product of the inputs, then the cell's weights.
  std::function<Tensors(const Parameters&)> prepare;
  std::function<Tensors(const Cell&)> next_state;
  bool is_quantized = false;  // W and R are then codes, and transposed
};

std::vector<Activation> read_activations(Call& call, const Layer& layer, int64_t directions) {
  const std::size_t count = layer.activations.size() * directions;
  std::vector<std::string_view> names;
  while (names.size() < count) std::ranges::copy(layer.activations, std::back_inserter(names));
  if (call.has("activations")) names = call.texts("activations");
  // RNN's default lists two, whatever the direction.
  expect(names.size() == count || names.size() == 2 * layer.activations.size(),
         "expected {} activations, found {}", count, names.size());
  std::array lists{Coefficients(call, "activation_alpha"), Coefficients(call, "activation_beta")};
  const auto parameter = [&](std::size_t index, double usual) {
    return lists.at(index).take(usual);
  };
  std::vector<Activation> activations;
  for (const std::string_view name : names)
    activations.push_back(activation_named(name, parameter));
  return activations;
}

Tensor recur(Call& call, const Layer& layer) {
  const std::string_view order = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const int64_t batch_axis = call.flag("layout") ? 0 : 1;
  const std::vector<Activation> activations = read_activations(call, layer, directions);
  const std::optional<double> clip =
      call.has("clip") ? std::optional(call.real("clip")) : std::nullopt;

  const Tensor x = moveaxis(of_rank(call.tensor(0), 3, "X"), batch_axis, 1);
  const auto input_or_zeros = [&](std::size_t index, const Shape& shape, std::string_view what) {
    const std::optional<Tensor> given = call.optional(index);
    return widen(given ? with_shape(*given, shape, what)
                       : broadcast_to(astype(0, x.dtype()), shape));
  };
  const Size& steps = x.extent(0);
  const Size& batch = x.extent(1);
  const auto matrices = [&](std::size_t index) {
    return layer.is_quantized ? matrix_transpose(call.tensor(index, 3)) : call.tensor(index);
  };
  const Size hidden = call.has("hidden_size") ? Integer(call.positive_integer("hidden_size"))
                                              : matrices(2).extent(-1);
  const Size width = hidden * layer.gates;
  const Tensor weights = with_shape(matrices(1), {directions, width, x.extent(2)}, "W");
  const Tensor recurrence = with_shape(matrices(2), {directions, width, hidden}, "R");
  const Tensor biases = input_or_zeros(3, {directions, width * 2}, "B");
  Shape state_shape = {directions, hidden};
  state_shape.insert(state_shape.begin() + batch_axis, batch);

  // Codes are fitted to one direction's values, and each may have activations of its own.
  const bool are_both = directions == 2 && !layer.is_quantized && !call.has("activations");
  std::vector<Tensors> outputs(layer.states + 1);
  for (int64_t d = 0; d < (are_both ? 1 : directions); ++d) {
    const Directions own{are_both, d};
    const Tensor bias = own.row_of(biases);
    const Tensors prepared =
        layer.prepare({own, hidden, own.of(recurrence), narrow(bias, -1, 0, width),
                       narrow(bias, -1, width, width)});
    Tensors first;
    for (std::size_t i = 0; i < layer.states; ++i)
      first.push_back(
          own.of(moveaxis(input_or_zeros(5 + i, state_shape, "a state"), batch_axis, 1)));
    const Product times_input = layer.is_quantized ? quantized_product(call, 8, d) : float_product;
    const Product times_state = layer.is_quantized ? quantized_product(call, 10, d) : float_product;
    // The products of the inputs, and perhaps a mask of the steps that count.
    const Tensor inputs =
        are_both ? reshape(own.for_each(x), Shape{2, steps * batch, x.extent(2)}) : x;
    Tensors sequences = {widen(times_input(inputs, own.of(weights))) + prepared[0]};
    if (are_both) sequences[0] = reshape(sequences[0], Shape{2, steps, batch, width});
    if (const auto lengths = call.optional(4)) {
      sequences.push_back(own.for_each(
          append_axes(count_to(steps, 1) < with_shape(*lengths, {batch}, "sequence_lens"))));
    }
    for (Tensor& sequence : sequences) sequence = moveaxis(sequence, -3, 0);
    const std::size_t count = layer.activations.size();
    const auto step = [&](const Tensors& state, const Tensors& rows) -> Scanned {
      Tensors next = layer.next_state({state,
                                       rows[0],
                                       {prepared.begin() + 1, prepared.end()},
                                       std::span(activations).subspan(d * count, count),
                                       clip,
                                       times_state});
      if (rows.size() == 1) return {next, {next[0]}};
      const Tensor output = where(rows[1], next[0], 0);
      for (std::size_t i = 0; i < state.size(); ++i) next[i] = where(rows[1], next[i], state[i]);
      return {next, {output}};
    };
    const Scanned results = run_steps(step, first, sequences, order == "reverse" || d == 1);
    const Tensor& states = results.outputs[0];
    outputs[0].push_back(are_both ? narrow(states, 1, 0, 1) : expand_dims(states, 1));
    if (are_both) outputs[0].push_back(flip(narrow(states, 1, 1, 1), Extents{0}));
    for (std::size_t i = 0; i < layer.states; ++i)
      outputs[i + 1].push_back(are_both ? results.carry[i] : expand_dims(results.carry[i], 0));
  }
  // Each output ends in [directions, batch, hidden].
  const auto joined = [&](const Tensors& parts) {
    const Tensor output = astype(parts.size() == 1 ? parts[0] : concat(parts, -3), x.dtype());
    return batch_axis == 0 ? moveaxis(output, -2, 0) : output;
  };
  for (std::size_t i = 1; i < outputs.size(); ++i) call.set_output(i, joined(outputs[i]));
  return joined(outputs[0]);
}

Tensor all_gates(const Cell& cell) {
  return cell.times(cell.state[0], cell.weights[0]) + cell.from_input;
}

Tensors joint_bias_and_recurrence(const Parameters& own) {
  return {own.input_bias + own.state_bias, own.recurrence};
}

Tensor rnn(Call& call) {
  const auto next_state = [](const Cell& cell) {
    return Tensors{cell.activate(0, all_gates(cell))};
  };
  return recur(call, {1, 1, {"Tanh"}, joint_bias_and_recurrence, next_state});
}

/// The gates are update, reset and candidate.
Tensor gru(Call& call) {
  const bool resets_product = call.flag("linear_before_reset");
  const auto prepare = [&](const Parameters& own) -> Tensors {
    const auto& [directions, hidden, recurrence, input_bias, state_bias] = own;
    if (resets_product) return {input_bias, recurrence, state_bias};
    return {input_bias + state_bias, narrow(recurrence, -2, 0, hidden * 2),
            narrow(recurrence, -2, hidden * 2, hidden)};
  };
  const auto next_state = [&](const Cell& cell) -> Tensors {
    const Tensor& state = cell.state[0];
    Tensor from_state = matmul(state, matrix_transpose(cell.weights[0]));
    if (resets_product) from_state = from_state + cell.weights[1];
    const auto gate = [&](int64_t index) {
      return cell.activate(0, cell.part(cell.from_input, index) + cell.part(from_state, index));
    };
    const Tensor recalled = resets_product
                                ? gate(1) * cell.part(from_state, 2)
                                : matmul(gate(1) * state, matrix_transpose(cell.weights[1]));
    const Tensor candidate = cell.activate(1, cell.part(cell.from_input, 2) + recalled);
    const Tensor update = gate(0);
    return {((1 - update) * candidate) + (update * state)};
  };
  return recur(call, {3, 1, {"Sigmoid", "Tanh"}, prepare, next_state});
}

/// The gates are input, output, forget and candidate.
template <bool is_quantized>
Tensor lstm(Call& call) {
  const bool is_coupled = call.flag("input_forget");
  const std::optional<Tensor> peepholes = call.optional(7);
  const auto prepare = [&](const Parameters& own) {
    Tensors terms = joint_bias_and_recurrence(own);
    if (peepholes) {
      const Shape shape = {call.tensor(1).shape()[0], own.hidden * 3};
      terms.push_back(widen(own.directions.row_of(with_shape(*peepholes, shape, "P"))));
    }
    return terms;
  };
  const auto next_state = [&](const Cell& cell) -> Tensors {
    const Tensor gates = all_gates(cell);
    const auto gate = [&](int64_t index, const Tensor& memory) {
      const Tensor sum = cell.part(gates, index);
      return cell.activate(0, peepholes ? sum + (cell.part(cell.weights[1], index) * memory) : sum);
    };
    const Tensor& before = cell.state[1];
    const Tensor admitted = gate(0, before);
    const Tensor kept = is_coupled ? 1 - admitted : gate(2, before);
    const Tensor memory = (kept * before) + (admitted * cell.activate(1, cell.part(gates, 3)));
    return {gate(1, memory) * cell.activations[2](memory), memory};
  };
  return recur(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, prepare, next_state, is_quantized});
}

const Family family{{"GRU", gru},
                    {"LSTM", lstm<false>},
                    {"RNN", rnn},
                    {"com.microsoft.DynamicQuantizeLSTM", lstm<true>}};

}  // namespace

}  // namespace turnout::onnx

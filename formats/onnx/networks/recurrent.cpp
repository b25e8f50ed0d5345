// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, which leaves only the product
// with the state in the loop. With weights of a half type, the state is f32.
#include <algorithm>
#include <cctype>
#include <deque>

#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/integer_products.h"
#include "formats/onnx/networks/quantization.h"
#include "formats/onnx/networks/steps.h"

namespace turnout::onnx {
namespace {

using Activation = std::function<Tensor(const Tensor&)>;

/// `activation_alpha` or `activation_beta`. Each function that has the parameter takes the next.
class Parameters {
 public:
  Parameters(Call& call, std::string_view name) {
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

Activation activation_named(std::string_view given, Parameters& alphas, Parameters& betas) {
  std::string name(given);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "sigmoid") return [](const Tensor& x) { return nn::sigmoid(x); };
  if (name == "tanh") return [](const Tensor& x) { return tanh(x); };
  if (name == "relu") return [](const Tensor& x) { return maximum(x, 0); };
  if (name == "softsign") return nn::softsign;
  if (name == "softplus") return nn::log_one_plus_exp;
  if (name == "elu") return [a = alphas.take(1)](const Tensor& x) { return nn::elu(x, a); };
  if (name == "leakyrelu")
    return
        [a = alphas.take(0.01)](const Tensor& x) { return leaky_relu_of(x, astype(a, x.dtype())); };
  if (name == "thresholdedrelu")
    return [a = alphas.take(1)](const Tensor& x) { return thresholded_relu_of(x, a); };
  if (name == "affine")
    return [a = alphas.take(1), b = betas.take(0)](const Tensor& x) { return (x * a) + b; };
  if (name == "scaledtanh") {
    return [a = alphas.take(1), b = betas.take(1)](const Tensor& x) { return tanh(x * b) * a; };
  }
  expect(name == "hardsigmoid", "the activation '{}' is not known", given);
  return [a = alphas.take(0.2), b = betas.take(0.5)](const Tensor& x) {
    return hard_sigmoid_of(x, a, b);
  };
}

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

/// What one step of one direction sees.
struct Cell {
  Tensors state;
  Tensor from_input;  // [batch, gates * hidden], with the biases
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

/// The parameters of one direction.
struct Direction {
  int64_t index;
  Size hidden;
  Tensor recurrence;  // [gates * hidden, hidden]
  Tensor input_bias, state_bias;
};

/// What sets one kind of layer apart.
struct Layer {
  int64_t gates;
  std::size_t states;
  std::vector<std::string_view> activations;
  /// The bias that joins the product of the inputs, then the cell's weights.
  std::function<Tensors(const Direction&)> prepare;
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
  Parameters alphas(call, "activation_alpha");
  Parameters betas(call, "activation_beta");
  std::vector<Activation> activations;
  for (const std::string_view name : names)
    activations.push_back(activation_named(name, alphas, betas));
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

  std::vector<Tensors> outputs(layer.states + 1);
  for (int64_t d = 0; d < directions; ++d) {
    const Tensor bias = picked(biases, 0, d);
    const Tensors prepared =
        layer.prepare({d, hidden, picked(recurrence, 0, d), narrow(bias, 0, 0, width),
                       narrow(bias, 0, width, width)});
    Tensors first;
    for (std::size_t i = 0; i < layer.states; ++i)
      first.push_back(picked(input_or_zeros(5 + i, state_shape, "a state"), 1 - batch_axis, d));
    const Product times_input = layer.is_quantized ? quantized_product(call, 8, d) : float_product;
    const Product times_state = layer.is_quantized ? quantized_product(call, 10, d) : float_product;
    // The products of the inputs, and perhaps a mask of the steps that count.
    Tensors sequences = {widen(times_input(x, picked(weights, 0, d))) + prepared[0]};
    if (const auto lengths = call.optional(4))
      sequences.push_back(
          append_axes(count_to(steps, 1) < with_shape(*lengths, {batch}, "sequence_lens")));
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
    outputs[0].push_back(expand_dims(results.outputs[0], 1));
    for (std::size_t i = 0; i < layer.states; ++i)
      outputs[i + 1].push_back(expand_dims(results.carry[i], 0));
  }
  // Each output ends in [directions, batch, hidden].
  const auto joined = [&](const Tensors& parts) {
    const Tensor output = astype(directions == 1 ? parts[0] : concat(parts, -3), x.dtype());
    return batch_axis == 0 ? moveaxis(output, -2, 0) : output;
  };
  for (std::size_t i = 1; i < outputs.size(); ++i) call.set_output(i, joined(outputs[i]));
  return joined(outputs[0]);
}

Tensor all_gates(const Cell& cell) {
  return cell.times(cell.state[0], cell.weights[0]) + cell.from_input;
}

Tensors joint_bias_and_recurrence(const Direction& direction) {
  return {direction.input_bias + direction.state_bias, direction.recurrence};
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
  const auto prepare = [&](const Direction& direction) -> Tensors {
    const auto& [index, hidden, recurrence, input_bias, state_bias] = direction;
    if (resets_product) return {input_bias, recurrence, state_bias};
    return {input_bias + state_bias, narrow(recurrence, 0, 0, hidden * 2),
            narrow(recurrence, 0, hidden * 2, hidden)};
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
  const auto prepare = [&](const Direction& direction) {
    Tensors terms = joint_bias_and_recurrence(direction);
    if (peepholes) {
      const Shape shape = {call.tensor(1).shape()[0], direction.hidden * 3};
      terms.push_back(widen(picked(with_shape(*peepholes, shape, "P"), 0, direction.index)));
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

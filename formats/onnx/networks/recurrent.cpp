// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, which leaves only the product
// with the state in the loop. With weights of a half type, the state is f32.
#include <algorithm>
#include <array>
#include <cctype>
#include <deque>

#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/steps.h"

namespace turnout::onnx {
namespace {

using Activation = std::function<Term(const Term&)>;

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
  if (name == "sigmoid") return [](const Term& x) { return x.map(Op::sigmoid); };
  if (name == "tanh") return [](const Term& x) { return x.map(Op::tanh); };
  if (name == "relu") return [](const Term& x) { return x.at_least(0); };
  if (name == "softsign") return softsign_of;
  if (name == "softplus") return softplus_of;
  if (name == "elu") return [a = alphas.take(1)](const Term& x) { return elu_of(x, a); };
  if (name == "leakyrelu")
    return [a = alphas.take(0.01)](const Term& x) { return leaky_relu_of(x, x.like(a)); };
  if (name == "thresholdedrelu")
    return [a = alphas.take(1)](const Term& x) { return thresholded_relu_of(x, a); };
  if (name == "affine")
    return [a = alphas.take(1), b = betas.take(0)](const Term& x) { return (x * a) + b; };
  if (name == "scaledtanh") {
    return [a = alphas.take(1), b = betas.take(1)](const Term& x) {
      return (x * b).map(Op::tanh) * a;
    };
  }
  expect(name == "hardsigmoid", "the activation '{}' is not known", given);
  return [a = alphas.take(0.2), b = betas.take(0.5)](const Term& x) {
    return hard_sigmoid_of(x, a, b);
  };
}

/// What one step of one direction sees.
struct Cell {
  Terms state;
  Term from_input;  // [batch, gates * hidden], with the biases
  Terms weights;
  std::span<const Activation> activations;
  std::optional<double> clip;

  /// The part of one gate.
  Term part(const Term& gates, int64_t index) const {
    const Size hidden = state[0].extent(-1);
    return gates.slice(-1, hidden * index, hidden);
  }
  Term activate(std::size_t function, const Term& x) const {
    return activations[function](clip ? x.at_least(-*clip).at_most(*clip) : x);
  }
};

/// The parameters of one direction.
struct Direction {
  int64_t index;
  Size hidden;
  Term recurrence;  // [gates * hidden, hidden]
  Term input_bias, state_bias;
};

/// What sets one kind of layer apart.
struct Layer {
  int64_t gates;
  std::size_t states;
  std::vector<std::string_view> activations;
  /// The bias that joins the product of the inputs, then the cell's weights.
  std::function<Terms(const Direction&)> prepare;
  std::function<Terms(const Cell&)> next_state;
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

/// Runs `loop`, whose sequences are the products of the inputs and perhaps a mask of the steps
/// that count. Gives the last states, then all hidden states.
Terms run_cells(GraphBuilder& builder, const ForLoop& loop, const Layer& layer,
                std::span<const Activation> activations, std::optional<double> clip) {
  return run_steps(builder, loop, [&](const Terms& state, const Terms& rows, const Terms& fixed) {
    Terms next = layer.next_state({state, rows[0], fixed, activations, clip});
    next.push_back(next[0]);
    if (rows.size() == 1) return next;
    for (std::size_t i = 0; i < state.size(); ++i) next[i] = choose(rows[1], next[i], state[i]);
    next.back() = choose(rows[1], next.back(), 0);
    return next;
  });
}

Value recur(GraphBuilder& builder, Call& call, const Layer& layer) {
  const std::string_view order =
      read_choice(call, "direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const int64_t batch_axis = call.flag("layout") ? 0 : 1;
  const std::vector<Activation> activations = read_activations(call, layer, directions);
  const std::optional<double> clip =
      call.has("clip") ? std::optional(call.real("clip")) : std::nullopt;

  const Term x = input_term(builder, call, 0).of_rank(3, "X").move_axis(batch_axis, 1);
  const auto input_or_zeros = [&](std::size_t index, const Shape& shape, std::string_view what) {
    const std::optional<Term> given = optional_term(builder, call, index);
    return (given ? given->checked(shape, what) : x.like(0).broadcast_to(shape)).widened();
  };
  const Size steps = x.extent(0);
  const Size batch = x.extent(1);
  const Size hidden = call.has("hidden_size") ? Size(positive_integer(call, "hidden_size"))
                                              : input_term(builder, call, 2).extent(-1);
  const Size width = hidden * layer.gates;
  const Term weights = input_term(builder, call, 1).checked({directions, width, x.extent(2)}, "W");
  const Term recurrence = input_term(builder, call, 2).checked({directions, width, hidden}, "R");
  const Term biases = input_or_zeros(3, {directions, width * 2}, "B");
  Shape state_shape = {directions, hidden};
  state_shape.insert(state_shape.begin() + batch_axis, batch);

  std::vector<Values> outputs(layer.states + 1);
  for (int64_t d = 0; d < directions; ++d) {
    const Term bias = biases.at(0, d);
    const Terms prepared = layer.prepare(
        {d, hidden, recurrence.at(0, d), bias.slice(0, 0, width), bias.slice(0, width, width)});
    ForLoop loop{steps,
                 {},
                 {x.matmul(weights.at(0, d).transposed()).widened() + prepared[0]},
                 {prepared.begin() + 1, prepared.end()},
                 order == "reverse" || d == 1};
    for (std::size_t i = 0; i < layer.states; ++i)
      loop.carry.push_back(input_or_zeros(5 + i, state_shape, "a state").at(1 - batch_axis, d));
    if (const auto lengths = optional_term(builder, call, 4)) {
      loop.sequences.push_back((Term::iota(builder, steps, 1) <
                                lengths->checked({batch}, "sequence_lens").cast(DType::i64))
                                   .unsqueeze(2));
    }
    const std::size_t count = layer.activations.size();
    const Terms results =
        run_cells(builder, loop, layer, std::span(activations).subspan(d * count, count), clip);
    outputs[0].push_back(results.back().unsqueeze(1));
    for (std::size_t i = 0; i < layer.states; ++i)
      outputs[i + 1].push_back(results[i].unsqueeze(0));
  }

  // Each output ends in [directions, batch, hidden].
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Term output =
        x.like(directions == 1 ? outputs[i][0] : builder.concat(outputs[i], -3)).cast(x.dtype());
    call.set_output(i, batch_axis == 0 ? output.move_axis(-2, 0) : output);
  }
  return {};
}

Term all_gates(const Cell& cell) {
  return cell.state[0].matmul(cell.weights[0].transposed()) + cell.from_input;
}

Terms joint_bias_and_recurrence(const Direction& direction) {
  return {direction.input_bias + direction.state_bias, direction.recurrence};
}

Value rnn(GraphBuilder& builder, Call& call) {
  const auto next_state = [](const Cell& cell) { return Terms{cell.activate(0, all_gates(cell))}; };
  return recur(builder, call, {1, 1, {"Tanh"}, joint_bias_and_recurrence, next_state});
}

/// The gates are update, reset and candidate.
Value gru(GraphBuilder& builder, Call& call) {
  const bool resets_product = call.flag("linear_before_reset");
  const auto prepare = [&](const Direction& direction) -> Terms {
    const auto& [index, hidden, recurrence, input_bias, state_bias] = direction;
    if (resets_product) return {input_bias, recurrence, state_bias};
    return {input_bias + state_bias, recurrence.slice(0, 0, hidden * 2),
            recurrence.slice(0, hidden * 2, hidden)};
  };
  const auto next_state = [&](const Cell& cell) -> Terms {
    const Term& state = cell.state[0];
    Term from_state = state.matmul(cell.weights[0].transposed());
    if (resets_product) from_state = from_state + cell.weights[1];
    const auto gate = [&](int64_t index) {
      return cell.activate(0, cell.part(cell.from_input, index) + cell.part(from_state, index));
    };
    const Term recalled = resets_product ? gate(1) * cell.part(from_state, 2)
                                         : (gate(1) * state).matmul(cell.weights[1].transposed());
    const Term candidate = cell.activate(1, cell.part(cell.from_input, 2) + recalled);
    const Term update = gate(0);
    return {((1 - update) * candidate) + (update * state)};
  };
  return recur(builder, call, {3, 1, {"Sigmoid", "Tanh"}, prepare, next_state});
}

/// The gates are input, output, forget and candidate.
Value lstm(GraphBuilder& builder, Call& call) {
  const bool is_coupled = call.flag("input_forget");
  const std::optional<Term> peepholes = optional_term(builder, call, 7);
  const auto prepare = [&](const Direction& direction) {
    Terms terms = joint_bias_and_recurrence(direction);
    if (peepholes) {
      const Shape shape = {builder.shape(call.input(1))[0], direction.hidden * 3};
      terms.push_back(peepholes->checked(shape, "P").at(0, direction.index).widened());
    }
    return terms;
  };
  const auto next_state = [&](const Cell& cell) -> Terms {
    const Term gates = all_gates(cell);
    const auto gate = [&](int64_t index, const Term& memory) {
      const Term sum = cell.part(gates, index);
      return cell.activate(0, peepholes ? sum + (cell.part(cell.weights[1], index) * memory) : sum);
    };
    const Term& before = cell.state[1];
    const Term admitted = gate(0, before);
    const Term kept = is_coupled ? 1 - admitted : gate(2, before);
    const Term memory = (kept * before) + (admitted * cell.activate(1, cell.part(gates, 3)));
    return {gate(1, memory) * cell.activations[2](memory), memory};
  };
  return recur(builder, call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, prepare, next_state});
}

constexpr auto operators = std::to_array<Operator>({
    {"GRU", gru},
    {"LSTM", lstm},
    {"RNN", rnn},
});

}  // namespace

std::span<const Operator> recurrent_operators() { return operators; }

}  // namespace turnout::onnx

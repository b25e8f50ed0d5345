// Dropout, losses and optimizers.
#include <array>
#include <functional>

#include "formats/onnx/arrays/random.h"
#include "formats/onnx/term.h"
#include "ir/constants.h"

namespace turnout::onnx {
namespace {

Value dropout(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0);
  call.ignore("ratio");  // before opset 12, which has no training mode
  call.ignore("seed");   // read only in training
  const auto scalar = [&](std::size_t index, DType dtype, double fallback) {
    const std::optional<Term> given = optional_term(builder, call, index);
    return given ? given->reshape({}).cast(dtype) : x.like(builder.scalar(dtype, fallback));
  };
  const auto is_zero = [&](const Term& term) {
    const std::optional<Array> known = splat(builder.graph(), term);
    return known && known->real(0) == 0;
  };
  const Term training = scalar(2, DType::boolean, 0);
  const Term ratio = choose(training, scalar(1, compute_type(x.dtype()), 0.5), 0);
  if (is_zero(training) || is_zero(ratio)) {
    const DType dtype = call.opset() < 10 ? x.dtype() : DType::boolean;
    if (call.wants(1)) call.set_output(1, builder.full({dtype, x.shape()}, 1));
    return x;
  }
  const Term key =
      random_key(builder, call,
                 call.has("seed") ? std::optional<uint64_t>(call.integer("seed")) : std::nullopt);
  const Term kept = ratio.cast(DType::f32) <= unit_uniform(key, {DType::f32, x.shape()});
  call.set_output(1, kept);
  return choose(kept, x.widened() / (1 - ratio), 0).cast(x.dtype());
}

/// `logarithms` is [batch, classes, space...].
Term likelihood_loss(const Term& logarithms, Call& call) {
  GraphBuilder& builder = logarithms.builder();
  Shape shape = logarithms.shape();
  const Size classes = shape[1];
  shape.erase(shape.begin() + 1);
  const Size count = element_count(shape);
  Term targets =
      input_term(builder, call, 1).checked(shape, "the targets").cast(DType::i64).reshape({count});
  std::optional<Term> ignored;
  if (call.has("ignore_index")) {
    ignored = targets.equals(targets.like(call.integer("ignore_index")));
    targets = choose(*ignored, 0, targets);
  }
  const auto counted = [&](const Term& x) { return ignored ? choose(*ignored, 0, x) : x; };
  const std::optional<Term> of_classes = optional_term(builder, call, 2);
  const Term weights = of_classes
                           ? of_classes->checked({classes}, "the weights").widened().rows(targets)
                           : logarithms.like(1).broadcast_to({count});
  const Term table = logarithms.move_axis(1, -1).reshape({count, classes});
  const Term picked = table.like(builder.gather(table, {builder.iota(count), targets}, 0));
  const Term losses = counted(-picked * weights);

  const std::string_view reduction = read_choice(call, "reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses.reshape(shape);
  const auto total = [](const Term& x) { return x.reduce(Op::add, {0}).reshape({}); };
  if (reduction == "sum") return total(losses);
  return total(losses) / total(counted(weights));
}

Value negative_log_likelihood_loss(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 2));
  return likelihood_loss(x.widened(), call).cast(x.dtype());
}

Value softmax_cross_entropy_loss(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 2));
  const Term wide = x.widened();
  const Term shifted = wide - wide.reduce(Op::maximum, {1});
  // The 1 of the greatest score stays out of the sum, where it would swamp a small loss.
  const Term is_greatest = shifted.equals(0);
  const Term ties = is_greatest.cast(wide.dtype()).reduce(Op::add, {1}) - 1;
  const Term others = choose(is_greatest, 0, shifted.map(Op::exp)).reduce(Op::add, {1});
  const Term logarithms = shifted - (others + ties).map(Op::log1p);
  call.set_output(1, logarithms.cast(x.dtype()));
  return likelihood_loss(logarithms, call).cast(x.dtype());
}

/// One tensor that an optimizer updates.
struct Trained {
  Term rate, step, weights;
  Term gradient;  // with that of the regularization
  std::vector<Term> state;
};

/// `update` gives the new weights, then the new state.
Value optimize(GraphBuilder& builder, Call& call, std::size_t states,
               const std::function<std::vector<Term>(const Trained&)>& update) {
  const std::size_t lists = 2 + states;
  expect(call.input_count() > 2 && (call.input_count() - 2) % lists == 0,
         "expected 2 inputs and {} for each tensor, found {}", lists, call.input_count());
  const std::size_t count = (call.input_count() - 2) / lists;
  const double decay = call.real("norm_coefficient", 0.0F);
  for (std::size_t i = 0; i < count; ++i) {
    const DType dtype = builder.dtype(call.input(2 + i));
    const auto of_list = [&](std::size_t list) {
      return input_term(builder, call, 2 + (list * count) + i).widened();
    };
    const Term weights = of_list(0);
    const auto scalar = [&](std::size_t index) {
      return input_term(builder, call, index).reshape({}).cast(weights.dtype());
    };
    Trained trained{scalar(0), scalar(1), weights, (weights * decay) + of_list(1), {}};
    for (std::size_t list = 2; list < lists; ++list) trained.state.push_back(of_list(list));
    const std::vector<Term> results = update(trained);
    for (std::size_t list = 0; list < results.size(); ++list)
      call.set_output((list * count) + i, results[list].cast(dtype));
  }
  return {};
}

Value adagrad(GraphBuilder& builder, Call& call) {
  return optimize(builder, call, 1, [&](const Trained& t) -> std::vector<Term> {
    const Term rate = t.rate / ((t.step * call.real("decay_factor", 0.0F)) + 1);
    const Term squares = t.state[0] + (t.gradient * t.gradient);
    const Term root = squares.map(Op::sqrt) + call.real("epsilon", 1e-6F);
    return {t.weights - (rate * t.gradient / root), squares};
  });
}

Value adam(GraphBuilder& builder, Call& call) {
  const double alpha = call.real("alpha", 0.9F);
  const double beta = call.real("beta", 0.999F);
  return optimize(builder, call, 2, [&](const Trained& t) -> std::vector<Term> {
    const Term mean = (t.state[0] * alpha) + (t.gradient * (1 - alpha));
    const Term squares = (t.state[1] * beta) + (t.gradient * t.gradient * (1 - beta));
    const Term correction = (1 - t.step.like(beta).map(Op::pow, t.step)).map(Op::sqrt) /
                            (1 - t.step.like(alpha).map(Op::pow, t.step));
    const Term rate = choose(t.step > 0, t.rate * correction, t.rate);
    const Term root = squares.map(Op::sqrt) + call.real("epsilon", 1e-6F);
    const double kept = 1 - call.real("norm_coefficient_post", 0.0F);
    return {(t.weights - (rate * mean / root)) * kept, mean, squares};
  });
}

Value momentum(GraphBuilder& builder, Call& call) {
  const std::string_view mode = read_choice(call, "mode", {"standard", "nesterov"});
  const double alpha = call.real("alpha");
  return optimize(builder, call, 1, [&](const Trained& t) -> std::vector<Term> {
    const Term push = choose(t.step > 0, t.gradient * call.real("beta"), t.gradient);
    const Term velocity = (t.state[0] * alpha) + push;
    const Term change = mode == "standard" ? velocity : t.gradient + (velocity * alpha);
    return {t.weights - (t.rate * change), velocity};
  });
}

constexpr auto operators = std::to_array<Operator>({
    {"Dropout", dropout},
    {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
    {"ai.onnx.preview.training.Adagrad", adagrad},
    {"ai.onnx.preview.training.Adam", adam},
    {"ai.onnx.preview.training.Momentum", momentum},
});

}  // namespace

std::span<const Operator> training_operators() { return operators; }

}  // namespace turnout::onnx

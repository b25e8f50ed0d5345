// Dropout, losses and optimizers.
#include <functional>

#include "base/required.h"
#include "formats/onnx/arrays/random.h"
#include "formats/onnx/networks/quantization.h"
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Tensor dropout(Call& call) {
  Tensor x = call.tensor(0);
  call.ignore("ratio");  // before opset 12, which has no training mode
  call.ignore("seed");   // read only in training
  const auto scalar = [&](std::size_t index, DType dtype, double fallback) {
    const std::optional<Tensor> given = call.optional(index);
    return given ? astype(reshape(*given, {}), dtype) : astype(fallback, dtype);
  };
  const Tensor training = scalar(2, DType::boolean, 0);
  const Tensor ratio = where(training, scalar(1, compute_type(x.dtype()), 0.5), 0);
  if (is_everywhere(training, 0) || is_everywhere(ratio, 0)) {
    const DType dtype = call.opset() < 10 ? x.dtype() : DType::boolean;
    if (call.wants(1)) call.set_output(1, full(x.shape(), 1, dtype));
    return x;
  }
  const Tensor key = random_key(
      call, call.has("seed") ? std::optional<uint64_t>(call.integer("seed")) : std::nullopt);
  const Tensor kept = astype(ratio, DType::f32) <= unit_uniform(key, {DType::f32, x.shape()});
  call.set_output(1, kept);
  return astype(where(kept, widen(x) / (1 - ratio), 0), x.dtype());
}

/// `logarithms` is [batch, classes, space...].
Tensor likelihood_loss(const Tensor& logarithms, Call& call) {
  Shape shape = logarithms.shape();
  const Size classes = shape[1];
  shape.erase(shape.begin() + 1);
  const Tensor targets = astype(with_shape(call.tensor(1), shape, "the targets"), DType::i64);
  std::optional<Tensor> weights = call.optional(2);
  if (weights) weights = with_shape(*weights, {classes}, "the weights");
  // Unlike PyTorch, ONNX does not ignore -100 by default.
  return nn::nll_loss(
      logarithms, targets,
      {.weight = weights,
       .ignore_index = call.integer("ignore_index", INT64_MIN),
       .reduction = std::string(call.choice("reduction", {"mean", "sum", "none"}))});
}

Tensor negative_log_likelihood_loss(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 2);
  return astype(likelihood_loss(widen(x), call), x.dtype());
}

Tensor softmax_cross_entropy_loss(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 2);
  const Tensor logarithms = nn::log_softmax(widen(x), 1);
  call.set_output(1, astype(logarithms, x.dtype()));
  return astype(likelihood_loss(logarithms, call), x.dtype());
}

/// One tensor that an optimizer updates.
struct Trained {
  Tensor rate, step, weights;
  Tensor gradient;  // with that of the regularization
  Tensors state;
};

/// `update` gives the new weights, then the new state.
Tensor optimize(Call& call, std::size_t states,
                const std::function<Tensors(const Trained&)>& update) {
  const std::size_t lists = 2 + states;
  expect(call.input_count() > 2 && (call.input_count() - 2) % lists == 0,
         "expected 2 inputs and {} for each tensor, found {}", lists, call.input_count());
  const std::size_t count = (call.input_count() - 2) / lists;
  std::optional<Tensor> first;
  const double decay = call.real("norm_coefficient", 0.0F);
  for (std::size_t i = 0; i < count; ++i) {
    const DType dtype = call.tensor(2 + i).dtype();
    const auto of_list = [&](std::size_t list) {
      return widen(call.tensor(2 + (list * count) + i));
    };
    const Tensor weights = of_list(0);
    const auto scalar = [&](std::size_t index) {
      return astype(reshape(call.tensor(index), {}), weights.dtype());
    };
    Trained trained{scalar(0), scalar(1), weights, (weights * decay) + of_list(1), {}};
    for (std::size_t list = 2; list < lists; ++list) trained.state.push_back(of_list(list));
    const Tensors results = update(trained);
    if (!first) first = astype(results[0], dtype);
    for (std::size_t list = 0; list < results.size(); ++list)
      call.set_output((list * count) + i, astype(results[list], dtype));
  }
  return required(first);
}

Tensor adagrad(Call& call) {
  return optimize(call, 1, [&](const Trained& t) -> Tensors {
    const Tensor rate = t.rate / ((t.step * call.real("decay_factor", 0.0F)) + 1);
    const Tensor squares = t.state[0] + (t.gradient * t.gradient);
    const Tensor root = sqrt(squares) + call.real("epsilon", 1e-6F);
    return {t.weights - (rate * t.gradient / root), squares};
  });
}

Tensor adam(Call& call) {
  const double alpha = call.real("alpha", 0.9F);
  const double beta = call.real("beta", 0.999F);
  return optimize(call, 2, [&](const Trained& t) -> Tensors {
    const Tensor mean = (t.state[0] * alpha) + (t.gradient * (1 - alpha));
    const Tensor squares = (t.state[1] * beta) + (t.gradient * t.gradient * (1 - beta));
    const Tensor correction = sqrt(1 - pow(astype(beta, t.step.dtype()), t.step)) /
                              (1 - pow(astype(alpha, t.step.dtype()), t.step));
    const Tensor rate = where(t.step > 0, t.rate * correction, t.rate);
    const Tensor root = sqrt(squares) + call.real("epsilon", 1e-6F);
    const double kept = 1 - call.real("norm_coefficient_post", 0.0F);
    return {(t.weights - (rate * mean / root)) * kept, mean, squares};
  });
}

Tensor momentum(Call& call) {
  const std::string_view mode = call.choice("mode", {"standard", "nesterov"});
  const double alpha = call.real("alpha");
  return optimize(call, 1, [&](const Trained& t) -> Tensors {
    const Tensor push = where(t.step > 0, t.gradient * call.real("beta"), t.gradient);
    const Tensor velocity = (t.state[0] * alpha) + push;
    const Tensor change = mode == "standard" ? velocity : t.gradient + (velocity * alpha);
    return {t.weights - (t.rate * change), velocity};
  });
}

const Family family{
    {"Dropout", dropout},
    {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
    {"ai.onnx.preview.training.Adagrad", adagrad},
    {"ai.onnx.preview.training.Adam", adam},
    {"ai.onnx.preview.training.Momentum", momentum},
};

}  // namespace

}  // namespace turnout::onnx

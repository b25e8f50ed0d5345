// Linear models and support vector machines.
#include <numeric>

#include "formats/onnx/classical/scores.h"
#include "turnout/transforms.h"

namespace turnout::onnx {
namespace {

Tensor attribute_table(Call& call, const std::string& name, int64_t rows, const Tensor& like) {
  return table_of(numbers_of(call, name), rows, like.dtype(), name);
}

Tensor linear_scores(Call& call, int64_t targets) {
  const Tensor x = samples_of(call);
  Tensor scores = nn::linear(x, attribute_table(call, "coefficients", targets, x));
  if (numbers_of(call, "intercepts").empty()) return scores;
  return scores + with_shape(attribute_table(call, "intercepts", 1, x), {1, targets}, "intercepts");
}

Tensor linear_regressor(Call& call) {
  const Tensor scores = linear_scores(call, call.integer("targets", 1));
  return astype(transformed(scores, transform_of(call)), DType::f32);
}

Tensor linear_classifier(Call& call) {
  call.ignore("multi_class");  // says how it was trained
  const Extents labels = labels_of(call, "classlabels_ints");
  const Transform transform = transform_of(call);
  const bool has_one_score = labels.size() == 2 && numbers_of(call, "intercepts").size() == 1;
  const Tensor scores = linear_scores(call, has_one_score ? 1 : std::ssize(labels));
  if (!has_one_score)
    return classified(call, labels, argmax(scores, 1), transformed(scores, transform));
  if (transform != Transform::none)
    fail(ErrorCode::unsupported, "ONNX does not say how one score for two classes is transformed");
  return classified(call, labels, picked(scores, 1, 0) > 0, concat({1 - scores, scores}, 1));
}

/// Of each sample with each of `vectors`.
Tensor kernel_values(Call& call, const Tensor& x, const Tensor& vectors) {
  std::vector<double> parameters = numbers_of(call, "kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  const std::string_view kernel = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel == "RBF") {
    // As differences, since a product's terms would cancel for data far from the origin.
    const Tensor rows = with_shape(x, {x.extent(0), vectors.extent(1)}, "the input");
    return exp(reduce(Op::add, square(expand_dims(rows, 1) - vectors), {2}) * -gamma);
  }
  Tensor products = nn::linear(x, vectors);
  if (kernel == "LINEAR") return products;
  const Tensor shifted = (products * gamma) + parameters[1];
  return kernel == "POLY" ? pow(shifted, parameters[2]) : tanh(shifted);
}

/// A machine without support vectors, whose coefficients weigh the features themselves.
Tensor primal_scores(Call& call, const Tensor& x, int64_t targets) {
  call.ignore("support_vectors");
  if (call.text("kernel_type", "LINEAR") != "LINEAR")
    fail(ErrorCode::invalid_graph, "a kernel needs support vectors");
  return kernel_values(call, x, attribute_table(call, "coefficients", targets, x));
}

Tensor svm_regressor(Call& call) {
  const Tensor x = samples_of(call);
  const int64_t count = call.integer("n_supports", 0);
  Tensor scores =
      count == 0
          ? primal_scores(call, x, 1)
          : nn::linear(kernel_values(call, x, attribute_table(call, "support_vectors", count, x)),
                       attribute_table(call, "coefficients", 1, x));
  scores = scores + with_shape(attribute_table(call, "rho", 1, x), {1, 1}, "rho");
  if (call.flag("one_class")) scores = where(scores > 0, ones_like(scores), -1);
  return astype(transformed(scores, transform_of(call)), DType::f32);
}

/// Each pair of classes has a machine of its own.
struct Duels {
  explicit Duels(int64_t classes) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        first.push_back(i);
        second.push_back(j);
      }
    }
  }
  int64_t count() const { return std::ssize(first); }
  Tensor as_tensor(const Extents& side) const {
    return Tensor(Array::of_integers(DType::i64, {count()}, side));
  }

  Extents first, second;
};

/// [duels, vectors]. A vector has a coefficient for each class but its own.
Tensor duel_weights(const Tensor& coefficients, const Extents& sizes, const Duels& duels) {
  Extents owners;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) owners.insert(owners.end(), sizes[i], i);
  const Tensor owner(Array::of_integers(DType::i64, {std::ssize(owners)}, owners));
  const Tensor first = duels.as_tensor(duels.first);
  const Tensor second = duels.as_tensor(duels.second);
  return where(equal(owner, append_axes(first)), take(coefficients, second - 1),
               where(equal(owner, append_axes(second)), take(coefficients, first), 0));
}

/// The probabilities of the classes that best explain `beats`, which is [samples, winner, loser].
/// This is the second method of Wu, Lin and Weng. It stops where LIBSVM does, as ONNX Runtime's.
Tensor coupled(const Tensor& beats, int64_t classes) {
  constexpr int64_t most_sweeps = 100;
  const Tensor loses = matrix_transpose(beats);
  const Tensor diagonal = reduce(Op::add, square(loses), {2});
  const Tensor q = where(equal(count_to(classes, 1), count_to(classes)), append_axes(diagonal),
                         -(loses * beats));
  const auto residuals = [&](const Tensor& p) {
    const Tensor slopes = reduce(Op::add, q * expand_dims(p, 1), {2});
    return reduce(Op::add, p * slopes, {1}, true) - slopes;
  };
  const auto is_unsettled = [&](const Tensor& p) {
    return reduce(Op::maximum, abs(residuals(p)), {1}, true) >=
           0.005 / static_cast<double>(classes);
  };
  const auto sweep = [&](const Tensors& state) -> Tensors {
    Tensor p = state[0];
    for (int64_t i = 0; i < classes; ++i) {
      const Tensor step = narrow(residuals(p) / diagonal, 1, i, 1);
      p = where(equal(count_to(classes), i), p + step, p) / (step + 1);
    }
    return {where(is_unsettled(state[0]), p, state[0])};
  };
  return while_loop([&](const Tensors& state) { return Tensors{any(is_unsettled(state[0]))}; },
                    sweep, {full_like(diagonal, 1 / static_cast<double>(classes))}, most_sweeps)[0];
}

Tensor probabilities(Call& call, const Tensor& margins, const Duels& duels, int64_t classes) {
  const auto platt = [&](const std::string& name) {
    return with_shape(attribute_table(call, name, 1, margins), {1, duels.count()}, name);
  };
  const Tensor chances =
      clip(nn::sigmoid(-((margins * platt("prob_a")) + platt("prob_b"))), 1e-7, 1 - 1e-7);
  // Where each entry lies among the chances, their complements and a zero.
  Extents places(classes * classes, 2 * duels.count());
  for (int64_t i = 0; i < duels.count(); ++i) {
    places[(duels.first[i] * classes) + duels.second[i]] = i;
    places[(duels.second[i] * classes) + duels.first[i]] = duels.count() + i;
  }
  const Tensor all = concat({chances, 1 - chances, zeros_like(narrow(chances, 1, 0, 1))}, 1);
  return coupled(take(all, Tensor(Array::of_integers(DType::i64, {classes, classes}, places)), 1),
                 classes);
}

Tensor svm_classifier(Call& call) {
  const Tensor x = samples_of(call);
  const Extents labels = labels_of(call, "classlabels_ints");
  const int64_t classes = std::ssize(labels);
  const Transform transform = transform_of(call);
  const Tensor rho = attribute_table(call, "rho", 1, x);
  const Extents sizes = call.integers("vectors_per_class", Extents{});
  if (sizes.empty()) {
    const Tensor scores = primal_scores(call, x, classes) + narrow(rho, 1, 0, 1);
    return classified(call, labels, argmax(scores, 1), transformed(scores, transform));
  }
  const Tensor coefficients = attribute_table(call, "coefficients", classes - 1, x);
  const int64_t count = coefficients.extent(1);
  expect(std::ssize(sizes) == classes && std::ranges::min(sizes) >= 0 &&
             std::ranges::max(sizes) <= count && std::reduce(sizes.begin(), sizes.end()) == count,
         "vectors_per_class does not suit {} classes and {} vectors", classes, count);
  expect(rho.extent(1) == classes * (classes - 1) / 2,
         "rho needs a number for each pair of classes");
  const Duels duels(classes);
  const Tensor values = kernel_values(call, x, attribute_table(call, "support_vectors", count, x));
  const Tensor margins = nn::linear(values, duel_weights(coefficients, sizes, duels)) + rho;
  const Tensor winners =
      where(margins > 0, duels.as_tensor(duels.first), duels.as_tensor(duels.second));
  const Tensor votes = astype(equal(append_axes(winners), count_to(classes)), DType::i32);
  Tensor scores = classes == 2 ? concat({-margins, margins}, 1) : margins;
  if (!numbers_of(call, "prob_a").empty()) scores = probabilities(call, margins, duels, classes);
  call.ignore("prob_b");
  return classified(call, labels, argmax(reduce(Op::add, votes, {1}), 1),
                    transformed(scores, transform));
}

const Family family{
    {"ai.onnx.ml.LinearClassifier", linear_classifier},
    {"ai.onnx.ml.LinearRegressor", linear_regressor},
    {"ai.onnx.ml.SVMClassifier", svm_classifier},
    {"ai.onnx.ml.SVMRegressor", svm_regressor},
};

}  // namespace

}  // namespace turnout::onnx

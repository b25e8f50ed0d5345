#include "lazy/building.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/checks.h"
#include "ops/nn/formulas.h"
#include "ops/reductions/reductions.h"
#include "turnout/nn.h"

namespace turnout::nn {
namespace {

/// The mean divides by `count`, if there is one.
Tensor reduced(std::string_view name, const Tensor& losses, std::string_view reduction, DType dtype,
               const std::optional<Tensor>& count = {}) {
  if (reduction == "none") return astype(losses, as_float(dtype));
  if (reduction == "sum") return astype(sum(losses), as_float(dtype));
  require(reduction == "mean", "{}: the reduction is mean, sum or none, not '{}'", name, reduction);
  return astype(count ? sum(losses) / astype(*count, losses.dtype()) : mean(losses),
                as_float(dtype));
}

/// A run fails if one of `labels` is negative, which as an index would count from the end.
Tensor natural_labels(std::string_view name, const Tensor& labels) {
  const std::string complaint =
      fmt::format("{}: the label -{{}} is negative, and is not ignore_index", name);
  return lazy::operation(name, {}, {labels}, [=](GraphBuilder& b, const Values& in) {
    return unless_failed(b, in[0], b.apply(Op::maximum, b.apply(Op::negative, in), 0), complaint);
  });
}

/// `scores` are logits, or else logarithms of probabilities.
Tensor class_loss(std::string_view name, const Tensor& scores, bool are_logits,
                  const Tensor& target, const ClassOptions& options) {
  const double smoothing = options.label_smoothing;
  require(smoothing >= 0 && smoothing <= 1, "{}: label_smoothing must lie in [0, 1], found {}",
          name, smoothing);
  require(scores.ndim() > 0, "{}: expected [batch, classes, ...] or [classes], found []", name);
  const auto classes_last = [](const Tensor& x) { return x.ndim() > 2 ? moveaxis(x, 1, -1) : x; };
  Tensor wide = classes_last(to_compute_type(scores));
  const bool is_soft = is_float(target.dtype());
  require(target.shape() ==
              (is_soft ? scores.shape() : Integers(wide.shape().begin(), wide.shape().end() - 1)),
          "{}: expected [batch, classes] and [batch], or probabilities in the shape of the first, "
          "found {} and {}",
          name, scores.shape(), target.shape());
  std::optional<Tensor> weight;
  if (options.weight) {
    require(options.weight->shape() == Integers{wide.extent(-1)},
            "{}: expected a weight for each of {} classes, found {}", name, wide.extent(-1),
            options.weight->shape());
    weight = astype(*options.weight, wide.dtype());
  }
  const Extents row = {-1};
  const Tensor even_share = smoothing / astype(extent_of(wide, -1), wide.dtype());
  // A class that has no share costs nothing, even if its logit is minus infinity.
  const auto cost_of = [&](const Tensor& shares) {
    const Tensor logs = are_logits ? log_softmax(wide) : wide;
    const Tensor weighted = weight ? shares * *weight : shares;
    return -sum(where((weighted == 0) & isinf(logs), 0, logs) * weighted, row);
  };
  if (is_soft) {
    const Tensor shares = classes_last(astype(target, wide.dtype()));
    return reduced(name, cost_of(smoothing == 0 ? shares : shares * (1 - smoothing) + even_share),
                   options.reduction, scores.dtype());
  }

  const Tensor labels = astype(as_index(target), DType::i64);
  const Tensor counts = labels != options.ignore_index;
  // Taking the class numbers checks their range. A mask then has a parallel gradient, which a
  // gather has not.
  const Tensor classes = flatten(positions(wide, wide.ndim() - 1));
  const Tensor chosen = take(classes, natural_labels(name, where(counts, labels, 0)));
  wide = where(expand_dims(counts, -1), wide, 0);
  const Tensor picked = sum(where(expand_dims(chosen, -1) == classes, wide, 0), row, true);
  Tensor losses = squeeze(-picked, row);
  if (are_logits) {
    // As in log_softmax, but taken apart, so that the gradient needs no further sum over the
    // classes.
    const Tensor shift = ceil(max(wide, row, true));
    losses = squeeze(log(sum(exp(wide - shift), row, true)) - (picked - shift), row);
    losses = where(losses < 0, 0, losses);
  }
  Tensor total = count_nonzero(counts);
  if (weight) {
    const Tensor own = where(counts, take(*weight, chosen), 0);
    losses = losses * own;
    total = sum(own);
  }
  if (smoothing != 0) losses = losses * (1 - smoothing) + cost_of(even_share);
  return reduced(name, where(counts, losses, 0), options.reduction, scores.dtype(), total);
}

/// `formula` of the two, in the type that they are computed in.
Tensor pair_loss(std::string_view name, const Tensor& x, const Tensor& target,
                 const std::optional<Tensor>& weight, std::string_view reduction,
                 const auto& formula) {
  // Broadcasting [n] against [n, 1] would train on all pairs.
  require(x.shape() == target.shape(), "{}: the target has the shape {}, not {}", name,
          target.shape(), x.shape());
  const DType dtype = is_inexact(target.dtype()) ? result_type({x, target}) : x.dtype();
  const DType wide = compute_type(as_float(dtype));
  Tensor losses = formula(astype(x, wide), astype(target, wide));
  if (weight) {
    require(broadcasts_to(*weight, x.shape()), "{}: a weight of {} does not suit {}", name,
            weight->shape(), x.shape());
    losses = losses * astype(*weight, wide);
  }
  return reduced(name, losses, reduction, part_type(dtype));
}

}  // namespace

Tensor one_hot(const Tensor& x, const std::optional<Integer>& num_classes, DType dtype) {
  require(is_integer(x.dtype()), "one_hot: expected integers, found {}", x.dtype());
  const Tensor labels = astype(as_index(x), DType::i64);
  const Integer count =
      num_classes ? *num_classes : count_of_bins("one_hot", labels, "num_classes");
  require(count >= 0, "one_hot: there cannot be {} classes", count);
  const Tensor checked = unless_any((labels < 0) | (labels >= count), labels,
                                    "one_hot: an index is negative, or not below num_classes");
  return astype(expand_dims(checked, -1) == count_to(count), dtype);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassOptions& options) {
  return class_loss("cross_entropy", logits, true, target, options);
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const ClassOptions& options) {
  return class_loss("nll_loss", x, false, target, options);
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target,
                            const std::optional<Tensor>& weight, std::string_view reduction) {
  return pair_loss(
      "binary_cross_entropy", x, target, weight, reduction, [](const Tensor& p, const Tensor& t) {
        constexpr double least = -100;
        const Tensor yes = where(p == 0, least, maximum(log(where(p == 0, 1, p)), least));
        const Tensor no = where(p == 1, least, log1p(-where(p == 1, 0, p)));
        return (t - 1) * no - t * yes;
      });
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& weight,
                                        std::string_view reduction,
                                        const std::optional<Tensor>& pos_weight) {
  constexpr std::string_view name = "binary_cross_entropy_with_logits";
  if (pos_weight)
    require(broadcasts_to(*pos_weight, logits.shape()), "{}: a pos_weight of {} does not suit {}",
            name, pos_weight->shape(), logits.shape());
  return pair_loss(name, logits, target, weight, reduction, [&](const Tensor& x, const Tensor& t) {
    const Tensor positive = pos_weight ? t * astype(*pos_weight, t.dtype()) : t;
    return positive * log_one_plus_exp(-x) + (1 - t) * log_one_plus_exp(x);
  });
}

Tensor mse_loss(const Tensor& x, const Tensor& target, std::string_view reduction) {
  return pair_loss("mse_loss", x, target, {}, reduction,
                   [](const Tensor& a, const Tensor& b) { return real((a - b) * conj(a - b)); });
}

Tensor l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction) {
  return pair_loss("l1_loss", x, target, {}, reduction,
                   [](const Tensor& a, const Tensor& b) { return abs(a - b); });
}

Tensor huber_loss(const Tensor& x, const Tensor& target, std::string_view reduction, double delta) {
  require(delta > 0, "huber_loss: delta must be positive, found {}", delta);
  return pair_loss("huber_loss", x, target, {}, reduction, [&](const Tensor& a, const Tensor& b) {
    const Tensor gap = a - b;
    const Tensor slope = hardtanh(gap, -delta, delta);
    return slope * (gap - slope * 0.5);
  });
}

}  // namespace turnout::nn

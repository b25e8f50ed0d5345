#include "turnout/random.h"

#include <atomic>
#include <random>
#include <utility>

#include "base/process.h"
#include "lazy/scope.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/elementwise/checks.h"
#include "ops/random/distributions.h"
#include "ops/random/rejection.h"
#include "ops/random/splitmix.h"
#include "ops/reductions/reductions.h"
#include "turnout/nn.h"
#include "turnout/order.h"
#include "turnout/transforms.h"
#include "turnout/type_info.h"

namespace turnout::random {
namespace {

Tensor word(uint64_t number) { return astype(number, DType::u64); }

/// A tensor whose shape and device a draw takes. Its value is never computed.
Tensor pattern(std::string_view name, const Integers& size, const DrawOptions& options) {
  const Tensor anchor = word(0);
  if (options.device) anchor.state()->pin = &lazy::place_of(*options.device);
  return with_context(name, [&] { return broadcast_to(anchor, size); });
}

Tensor pattern(std::string_view name, const DrawSize& size, const DrawOptions& options,
               const Tensor& first, const Tensor& second) {
  if (size) {
    require(both(broadcasts_to(first, *size), broadcasts_to(second, *size)),
            "{}: parameters of {} and {} do not suit the size {}", name, first.shape(),
            second.shape(), *size);
  }
  const Tensor sized = pattern(name, size.value_or(Integers{}), options);
  return with_context(name, [&] { return broadcast_arrays({sized, first, second})[0]; });
}

DType float_type(std::string_view name, const DrawOptions& options,
                 DType otherwise = get_default_dtype()) {
  const DType dtype = options.dtype.value_or(as_float(otherwise));
  require(is_float(dtype), "{}: expected a floating-point type, found {}", name, dtype);
  return dtype;
}

std::function<Tensor()> drawing(const Generator& generator, const Tensor& like) {
  return [=] { return generator.bits_like(like); };
}

/// A u64 in [0, `most`]. Twice as many bits as the range has keep the bias below 2^-32.
Tensor at_most(const Generator& generator, const Tensor& like, uint64_t most) {
  Tensor bits = generator.bits_like(like);
  if (most == UINT64_MAX) return bits;
  const uint64_t range = most + 1;
  if (most <= UINT32_MAX) return scale_to_range(bits, range);
  return scale_to_range(bits, generator.bits_like(like), range);
}

/// The type of integers from `lowest` to `highest`.
DType integer_type(std::string_view name, const DrawOptions& options, const Integer& lowest,
                   const Integer& highest) {
  const DType dtype = options.dtype.value_or(DType::i64);
  require(is_integer(dtype) || dtype == DType::boolean, "{}: expected an integer type, found {}",
          name, dtype);
  const IntegerInfo limits = is_integer(dtype) ? iinfo(dtype) : IntegerInfo{.max = 1};
  require(both(lowest >= limits.min, highest <= std::min<uint64_t>(limits.max, INT64_MAX)),
          ErrorCode::out_of_range, "{}: {} to {} do not fit {}", name, lowest, highest, dtype);
  return dtype;
}

/// A parameter from `least` up to below `most`, which a number is checked for at once.
Tensor parameter(const std::string& complaint, const Tensor& given, const Tensor& like, DType dtype,
                 double least, double most = INFINITY) {
  Tensor x = astype(given, compute_type(dtype));
  if (const std::optional<lazy::Number>& known = given.state()->number) {
    require(known->real >= least && known->real < most, "{}", complaint);
  } else {
    x = unless_any(!((x >= least) & (x < most)), x, complaint);
  }
  return broadcast_like(x, like);
}

}  // namespace

struct Generator::Sequence {
  std::atomic<uint64_t> state;
  std::atomic<uint64_t> seeded;  // when the user gave a seed, or 0
  std::atomic<uint32_t> generation;

  void start(std::optional<uint64_t> seed) {
    if (!seed) {
      std::random_device entropy;
      seed = std::uniform_int_distribution<uint64_t>()(entropy);
    }
    state = splitmix<uint64_t>(*seed);
    generation = process_generation();
  }

  /// Or every forked child would draw the same numbers.
  void leave_parent() {
    if (generation != process_generation() && seeded == 0) start(std::nullopt);
  }

  uint64_t next() {
    leave_parent();
    return splitmix(state += splitmix_step);
  }

  /// A u64 scalar. Under a transform, each call of the function gets a new one.
  static Tensor next_key(const std::shared_ptr<Sequence>& sequence) {
    const auto draw = [sequence] { return word(sequence->next()); };
    return lazy::renewed(draw, sequence->seeded);
  }
};

Generator::Generator(std::optional<uint64_t> seed) : sequence_(std::make_shared<Sequence>()) {
  this->seed(seed);
}

void Generator::seed(std::optional<uint64_t> seed) const {
  sequence_->seeded = seed ? lazy::now() : 0;
  sequence_->start(seed);
}

uint64_t Generator::state() const {
  sequence_->leave_parent();
  return sequence_->state;
}

void Generator::set_state(uint64_t state) const {
  seed(0);
  sequence_->state = state;
}

Tensor Generator::bits_like(const Tensor& x) const {
  return random_bits(Sequence::next_key(sequence_), x);
}

Tensor Generator::random(const Integers& size, const DrawOptions& options) const {
  const DType dtype = float_type("random", options);
  return astype(unit_uniform(bits_like(pattern("random", size, options)), dtype), dtype);
}

Tensor Generator::uniform(const Tensor& low, const Tensor& high, const DrawSize& size,
                          const DrawOptions& options) const {
  const DType dtype = float_type("uniform", options, result_type({low, high}));
  const Tensor unit = unit_uniform(bits_like(pattern("uniform", size, options, low, high)), dtype);
  const std::optional<lazy::Number>& first = low.state()->number;
  const std::optional<lazy::Number>& last = high.state()->number;
  // Subtracting two numbers on the device would take a kernel of its own.
  const Tensor span = first && last ? Tensor(last->real - first->real)
                                    : astype(high, unit.dtype()) - astype(low, unit.dtype());
  return astype(unit * span + astype(low, unit.dtype()), dtype);
}

Tensor Generator::standard_normal(const Integers& size, const DrawOptions& options) const {
  const DType dtype = float_type("standard_normal", options);
  return astype(unit_normal(drawing(*this, pattern("standard_normal", size, options)), dtype),
                dtype);
}

Tensor Generator::normal(const Tensor& loc, const Tensor& scale, const DrawSize& size,
                         const DrawOptions& options) const {
  const DType dtype = float_type("normal", options, result_type({loc, scale}));
  if (const double known = scale.state()->number.value_or(lazy::Number{}).real; known < 0)
    fail(ErrorCode::invalid_argument, "normal: the scale {} is negative", known);
  const Tensor unit =
      unit_normal(drawing(*this, pattern("normal", size, options, loc, scale)), dtype);
  return astype(unit * astype(scale, unit.dtype()) + astype(loc, unit.dtype()), dtype);
}

Tensor Generator::integers(const Integer& low, const Integer& high, const Integers& size,
                           const DrawOptions& options, bool endpoint) const {
  require(endpoint ? low <= high : low < high, "integers: there are none from {} to {}", low, high);
  const Integer highest = endpoint ? high : high - 1;
  const DType dtype = integer_type("integers", options, low, highest);
  const Tensor like = pattern("integers", size, options);
  if (low.is_constant() && high.is_constant()) {
    const auto start = static_cast<uint64_t>(low.value());
    return astype(
        at_most(*this, like, static_cast<uint64_t>(highest.value()) - start) + word(start), dtype);
  }
  require(highest - low <= UINT32_MAX, "integers: an open range holds at most 2^32 numbers");
  return astype(astype(scale_to_range(bits_like(like), highest - low + 1), DType::i64) + low,
                dtype);
}

Tensor Generator::permutation(const Integer& count, const DrawOptions& options) const {
  const Tensor like = pattern("permutation", {count}, options);
  const DType dtype = integer_type("permutation", options, 0, count - 1);
  return astype(shuffled(Sequence::next_key(sequence_), like, 0), dtype);
}

Tensor Generator::permutation(const Tensor& x, int64_t axis) const {
  axis = axis_of("permutation", x, axis);
  return take(x, shuffled(Sequence::next_key(sequence_), x, axis), axis);
}

Tensor Generator::chosen_indices(const Integer& count, const Integers& size, bool replace,
                                 const std::optional<Tensor>& p, const DrawOptions& options) const {
  const Tensor like = pattern("choice", size, options);
  const Integer wanted = like.size();
  require(both(count >= 0, replace ? either(count > 0, wanted == 0) : wanted <= count),
          "choice: cannot draw {} of {}{}", wanted, count, replace ? "" : " without replacement");
  const DType dtype = integer_type("choice", options, 0, count - 1);
  if (is_certain(wanted == 0)) return astype(like, dtype);
  if (!p && replace) return integers(0, count, size, options);
  if (!p) {
    const Tensor all = pattern("choice", {count}, options);
    return astype(reshape_like(shuffled(Sequence::next_key(sequence_), all, 0, like), like), dtype);
  }

  require(p->shape() == Integers{count}, "choice: expected {} weights, found {}", count,
          p->shape());
  Tensor weights = stop_gradient(to_compute_type(*p));
  const Tensor is_wrong = any(!((weights >= 0) & isfinite(weights))) |
                          (count_nonzero(weights) < (replace ? Integer(1) : wanted));
  weights = unless_any(
      is_wrong, weights,
      "choice: the weights must be finite and not negative, and enough of them positive");
  if (!replace) {
    // Each waits for an exponential time at its own rate, and the first to come are chosen.
    const Tensor wait =
        -log(1 - unit_uniform(bits_like(pattern("choice", {count}, options)), weights.dtype()));
    return astype(
        reshape(topk(where(weights > 0, log(weights) - log(wait), -INFINITY), wanted).indices,
                size),
        dtype);
  }
  // Sums that are made in parallel may rise by a rounding at a weight of 0, or fall.
  const Tensor bounds =
      accumulate(Op::maximum, where(weights > 0, cumulative_sum(weights, 0), 0), 0);
  const Tensor level = (1 - unit_uniform(bits_like(like), weights.dtype())) * picked(bounds, 0, -1);
  return astype(minimum(searchsorted(bounds, level), count - 1), dtype);
}

Tensor Generator::choice(const Tensor& x, const Integers& size, bool replace,
                         const std::optional<Tensor>& p, int64_t axis) const {
  axis = axis_of("choice", x, axis);
  return take(x, chosen_indices(x.extent(axis), size, replace, p, {}), axis);
}

Tensor Generator::gamma(const Tensor& shape, const Tensor& scale, const DrawSize& size,
                        const DrawOptions& options) const {
  const DType dtype = float_type("gamma", options, result_type({shape, scale}));
  const Tensor like = pattern("gamma", size, options, shape, scale);
  const std::string complaint = "gamma: the shape and the scale must be finite, and not negative";
  const Tensor unit = exp(log_of_gamma(*this, parameter(complaint, shape, like, dtype, 0)));
  return astype(unit * parameter(complaint, scale, like, dtype, 0), dtype);
}

Tensor Generator::beta(const Tensor& a, const Tensor& b, const DrawSize& size,
                       const DrawOptions& options) const {
  const DType dtype = float_type("beta", options, result_type({a, b}));
  const Tensor like = pattern("beta", size, options, a, b);
  const auto part = [&](const Tensor& shape) {
    return log_of_gamma(
        *this, parameter("beta: a and b must be finite and positive", shape, like, dtype, 1e-36));
  };
  const Tensor first = part(a);
  return astype(nn::sigmoid(first - part(b)), dtype);
}

Tensor Generator::poisson(const Tensor& lam, const DrawSize& size,
                          const DrawOptions& options) const {
  const Tensor mean =
      parameter("poisson: lam must lie in [0, 1e18)", stop_gradient(lam),
                pattern("poisson", size, options, lam, lam), as_float(lam.dtype()), 0, 1e18);
  const DType dtype = integer_type("poisson", options, 0, 0);
  Tensor counts = poisson_counts(*this, mean);
  if (dtype == DType::i64) return counts;
  return astype(unless_any(astype(counts, dtype) != counts, counts,
                           fmt::format("poisson: a count does not fit {}", dtype)),
                dtype);
}

const Generator& default_generator() {
  static const Generator generator;
  return generator;
}

}  // namespace turnout::random

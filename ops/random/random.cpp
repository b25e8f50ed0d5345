#include "turnout/random.h"

#include <atomic>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>

#include "lazy/scope.h"
#include "ops/arrays/axes.h"
#include "ops/random/random_words.h"
#include "turnout/type_info.h"

namespace turnout::random {
namespace {

using lazy::operation;

/// SplitMix64: consecutive states, a step apart, give unrelated outputs.
constexpr uint64_t splitmix_step = 0x9E3779B97F4A7C15;
uint64_t splitmix(uint64_t state) {
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return state ^ (state >> 31);
}

Tensor word(uint64_t number) { return astype(number, DType::u64); }

/// A tensor whose shape and device a draw takes. Its value is never computed.
Tensor pattern(std::string_view name, const Extents& size, const DrawOptions& options) {
  const Tensor anchor = word(0);
  if (options.device) anchor.state()->pin = &lazy::place_of(*options.device);
  return with_context(name, [&] { return broadcast_to(anchor, size); });
}

Tensor pattern(std::string_view name, const DrawSize& size, const DrawOptions& options,
               const Tensor& first, const Tensor& second) {
  if (size && !(broadcasts_to(first, *size) && broadcasts_to(second, *size))) {
    fail(ErrorCode::invalid_argument, "{}: parameters of {} and {} do not suit the size {}", name,
         shape_text(first), shape_text(second), to_string(to_shape(*size)));
  }
  const Tensor sized = pattern(name, size.value_or(Extents{}), options);
  return with_context(name, [&] { return broadcast_arrays({sized, first, second})[0]; });
}

DType float_type(std::string_view name, const DrawOptions& options, DType otherwise = DType::f32) {
  const DType dtype = options.dtype.value_or(as_float(otherwise));
  if (!is_float(dtype))
    fail(ErrorCode::invalid_argument, "{}: expected a floating-point type, found {}", name, dtype);
  return dtype;
}

/// `bits`, of which there are `count`, over 2^count.
Value fraction(const Word& bits, int count, DType dtype) {
  GraphBuilder& b = *bits.b;
  // Signed and narrow integers are the ones that convert in one instruction.
  const Value whole = b.cast(bits.value, count < 32 ? DType::i32 : DType::i64);
  return b.apply(Op::multiply, b.cast(whole, dtype), std::ldexp(1, -count));
}

/// In the compute type, but with no more bits than `dtype` has, so that none rounds to 1.
Tensor unit_uniform(const Generator& generator, const Tensor& like, DType dtype) {
  const int count = 1 - std::ilogb(finfo(dtype).eps);
  return operation("uniform", {count}, {generator.bits_like(like)},
                   [=](GraphBuilder& b, const Values& in) {
                     return fraction(Word{&b, in[0]} >> (64 - count), count, compute_type(dtype));
                   });
}

/// By Box and Muller's transform, in the compute type. An f32 needs only one block of bits.
Tensor unit_normal(const Generator& generator, const Tensor& like, DType dtype) {
  dtype = compute_type(dtype);
  const int radius_bits = dtype == DType::f64 ? 63 : 40;
  const int angle_bits = dtype == DType::f64 ? 53 : 24;
  Tensors blocks = {generator.bits_like(like)};
  if (dtype == DType::f64) blocks.push_back(generator.bits_like(like));
  return operation("normal", {radius_bits}, blocks, [=](GraphBuilder& b, const Values& in) {
    const Word first{&b, in.front()};
    const Word last{&b, in.back()};
    // Half a step keeps the logarithm finite.
    const Value level = b.apply(Op::add, fraction(first >> (64 - radius_bits), radius_bits, dtype),
                                std::ldexp(0.5, -radius_bits));
    const Value radius = b.apply(Op::sqrt, {b.apply(Op::multiply, b.apply(Op::log, {level}), -2)});
    const Word turn = last(Op::bitwise_and, last.number((uint64_t{1} << angle_bits) - 1));
    const Value angle =
        b.apply(Op::multiply, fraction(turn, angle_bits, dtype), 2 * std::numbers::pi);
    return b.apply(Op::multiply, {radius, b.apply(Op::cos, {angle})});
  });
}

/// A u64 in [0, `most`]. Twice as many bits as the range has keep the bias below 2^-32.
Tensor at_most(const Generator& generator, const Tensor& like, uint64_t most) {
  Tensor bits = generator.bits_like(like);
  if (most == UINT64_MAX) return bits;
  const uint64_t range = most + 1;
  if (most <= UINT32_MAX) {
    return operation("integers", {}, {bits, word(range)}, [](GraphBuilder& b, const Values& in) {
      return scale_to_range({&b, in[0]}, {&b, in[1]}).value;
    });
  }
  const Tensors operands = {bits, generator.bits_like(like), word(range >> 32),
                            word(range & UINT32_MAX)};
  return operation("wide_integers", {}, operands, [](GraphBuilder& b, const Values& in) {
    return scale_to_range({&b, in[0]}, {&b, in[1]}, {&b, in[2]}, {&b, in[3]}).value;
  });
}

/// The type of integers from `lowest` to `highest`.
DType integer_type(std::string_view name, const DrawOptions& options, int64_t lowest,
                   int64_t highest) {
  const DType dtype = options.dtype.value_or(DType::i64);
  if (!is_integer(dtype) && dtype != DType::boolean)
    fail(ErrorCode::invalid_argument, "{}: expected an integer type, found {}", name, dtype);
  const IntegerInfo limits = is_integer(dtype) ? iinfo(dtype) : IntegerInfo{.max = 1};
  if (lowest < limits.min || std::cmp_greater(highest, limits.max))
    fail(ErrorCode::out_of_range, "{}: {} to {} do not fit {}", name, lowest, highest, dtype);
  return dtype;
}

Tensor shuffled_axis(const Tensor& key, const Tensor& x, int64_t axis) {
  return operation("permutation", {axis}, {key, x}, [=](GraphBuilder& b, const Values& in) {
    return shuffled({&b, in[0]}, b.shape(in[1])[axis]);
  });
}

}  // namespace

struct Generator::Sequence {
  std::atomic<uint64_t> state;
  std::atomic<uint64_t> seeded;  // when the user gave a seed, or 0

  /// A u64 scalar. Under a transform, each call of the function gets a new one.
  static Tensor next_key(const std::shared_ptr<Sequence>& sequence) {
    const auto draw = [sequence] { return word(splitmix(sequence->state += splitmix_step)); };
    return lazy::renewed(draw, sequence->seeded);
  }
};

Generator::Generator(std::optional<uint64_t> seed) : sequence_(std::make_shared<Sequence>()) {
  this->seed(seed);
}

void Generator::seed(std::optional<uint64_t> seed) const {
  sequence_->seeded = seed ? lazy::now() : 0;
  if (!seed) {
    std::random_device entropy;
    seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  sequence_->state = splitmix(*seed);
}

Tensor Generator::bits_like(const Tensor& x) const {
  return operation("random_bits", {}, {Sequence::next_key(sequence_), x},
                   [](GraphBuilder& b, const Values& in) {
                     return random_bits({&b, in[0]}, b.shape(in[1])).value;
                   });
}

Tensor Generator::random(const Extents& size, const DrawOptions& options) const {
  const DType dtype = float_type("random", options);
  return astype(unit_uniform(*this, pattern("random", size, options), dtype), dtype);
}

Tensor Generator::uniform(const Tensor& low, const Tensor& high, const DrawSize& size,
                          const DrawOptions& options) const {
  const DType dtype = float_type("uniform", options, result_type({low, high}));
  const Tensor unit = unit_uniform(*this, pattern("uniform", size, options, low, high), dtype);
  const std::optional<lazy::Number>& first = low.state()->number;
  const std::optional<lazy::Number>& last = high.state()->number;
  // Subtracting two numbers on the device would take a kernel of its own.
  const Tensor span = first && last ? Tensor(last->real - first->real)
                                    : astype(high, unit.dtype()) - astype(low, unit.dtype());
  return astype(unit * span + astype(low, unit.dtype()), dtype);
}

Tensor Generator::standard_normal(const Extents& size, const DrawOptions& options) const {
  const DType dtype = float_type("standard_normal", options);
  return astype(unit_normal(*this, pattern("standard_normal", size, options), dtype), dtype);
}

Tensor Generator::normal(const Tensor& loc, const Tensor& scale, const DrawSize& size,
                         const DrawOptions& options) const {
  const DType dtype = float_type("normal", options, result_type({loc, scale}));
  if (const double known = scale.state()->number.value_or(lazy::Number{}).real; known < 0)
    fail(ErrorCode::invalid_argument, "normal: the scale {} is negative", known);
  const Tensor unit = unit_normal(*this, pattern("normal", size, options, loc, scale), dtype);
  return astype(unit * astype(scale, unit.dtype()) + astype(loc, unit.dtype()), dtype);
}

Tensor Generator::integers(int64_t low, int64_t high, const Extents& size,
                           const DrawOptions& options, bool endpoint) const {
  if (endpoint ? low > high : low >= high)
    fail(ErrorCode::invalid_argument, "integers: there are none from {} to {}", low, high);
  const int64_t highest = endpoint ? high : high - 1;
  const DType dtype = integer_type("integers", options, low, highest);
  const auto start = static_cast<uint64_t>(low);
  const Tensor like = pattern("integers", size, options);
  return astype(at_most(*this, like, static_cast<uint64_t>(highest) - start) + word(start), dtype);
}

Tensor Generator::permutation(int64_t count, const DrawOptions& options) const {
  const Tensor like = pattern("permutation", {count}, options);
  const DType dtype = integer_type("permutation", options, 0, count - 1);
  return astype(shuffled_axis(Sequence::next_key(sequence_), like, 0), dtype);
}

Tensor Generator::permutation(const Tensor& x, int64_t axis) const {
  axis = axis_of("permutation", x, axis);
  return take(x, shuffled_axis(Sequence::next_key(sequence_), x, axis), axis);
}

const Generator& default_generator() {
  static const Generator generator;
  return generator;
}

Tensor philox(const Tensor& counter, const Tensor& key) {
  if (!is_integer(counter.dtype()) || !is_integer(key.dtype())) {
    fail(ErrorCode::invalid_argument, "philox: expected integers, found {} and {}", counter.dtype(),
         key.dtype());
  }
  return operation("philox", {}, {astype(counter, DType::u64), astype(key, DType::u64)},
                   [](GraphBuilder& b, const Values& in) {
                     const Word words{&b, in[0]};
                     return philox(words.low(), words.high(), {&b, in[1]}).value;
                   });
}

}  // namespace turnout::random

// Random numbers. An element is a function of its position and of the node's key.
#include "formats/onnx/arrays/random.h"

#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>
#include <set>

#include "api/random_words.h"
#include "base/log.h"
#include "turnout/type_info.h"

namespace turnout::onnx {
namespace {

/// A model may be imported several times, as when it is compiled again.
void warn_once(const std::string& node) {
  static std::mutex mutex;
  static std::set<std::string> warned;
  const std::scoped_lock lock(mutex);
  if (warned.insert(node).second)
    log(LogLevel::warning, "node '{}' has no seed, but draws the same numbers in every run", node);
}

uint64_t read_key(const GraphBuilder& builder, Call& call) {
  return random_key(
      builder, call.has("seed") ? std::optional(fmt::to_string(call.real("seed"))) : std::nullopt);
}

Value uniform(GraphBuilder& builder, Call& call, const TensorType& type) {
  const double low = call.real("low", 0.0F);
  const Term unit = unit_uniform(builder, read_key(builder, call), type);
  return ((unit * (call.real("high", 1.0F) - low)) + low).cast(type.dtype);
}

/// By Box and Muller's transform.
Value normal(GraphBuilder& builder, Call& call, const TensorType& type) {
  const uint64_t key = read_key(builder, call);
  const TensorType wide{compute_type(type.dtype), type.shape};
  const Term level = -unit_uniform(builder, key, wide) + 1;
  const Term angle = unit_uniform(builder, std::rotl(~key, 17), wide) * (2 * std::numbers::pi);
  const Term unit = (level.map(Op::log) * -2).map(Op::sqrt) * angle.map(Op::cos);
  return ((unit * call.real("scale", 1.0F)) + call.real("mean", 0.0F)).cast(type.dtype);
}

using Distribution = Value (*)(GraphBuilder& builder, Call& call, const TensorType& type);

template <Distribution draw>
Value of_shape(GraphBuilder& builder, Call& call) {
  return draw(builder, call,
              {to_dtype(call.integer("dtype", 1)), to_shape(call.integers("shape"))});
}

TensorType type_like_input(const GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  return {call.has("dtype") ? to_dtype(call.integer("dtype")) : builder.dtype(x), builder.shape(x)};
}

template <Distribution draw>
Value like_input(GraphBuilder& builder, Call& call) {
  return draw(builder, call, type_like_input(builder, call));
}

Value bernoulli(GraphBuilder& builder, Call& call) {
  const Term chance = input_term(builder, call, 0).widened();
  const Term unit =
      unit_uniform(builder, read_key(builder, call), {chance.dtype(), chance.shape()});
  return (unit < chance).cast(type_like_input(builder, call).dtype);
}

Value multinomial(GraphBuilder& builder, Call& call) {
  const Term logits = input_term(builder, call, 0, 2).widened();
  const DType dtype = to_dtype(call.integer("dtype", 6));
  expect(dtype == DType::i32 || dtype == DType::i64, "dtype is {}, expected i32 or i64", dtype);
  const Size rows = logits.extent(0);
  const Size classes = logits.extent(1);
  call.require(1 - is_positive(classes), "there are no classes");
  const Term bounds = logits.like(builder.softmax(logits, {1})).scan(Op::add, 1);
  const Term unit = unit_uniform(builder, read_key(builder, call),
                                 {logits.dtype(), {rows, call.integer("sample_size", 1)}});
  const Term level = unit * bounds.slice(1, classes - 1, 1);
  const Term passed = bounds.reshape({rows, 1, classes}) <= level.extended();
  return passed.cast(dtype).reduce_away(Op::add, {2}).at_most(classes - 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"RandomNormal", of_shape<normal>},
    {"RandomNormalLike", like_input<normal>},
    {"RandomUniform", of_shape<uniform>},
    {"RandomUniformLike", like_input<uniform>},
});

}  // namespace

uint64_t random_key(const GraphBuilder& builder, const std::optional<std::string>& seed) {
  if (!seed) warn_once(builder.name());
  // By FNV-1a, so that it is the same on every platform.
  uint64_t key = 0xCBF29CE484222325;
  for (const char c : seed.value_or(builder.name()))
    key = (key ^ static_cast<unsigned char>(c)) * 0x100000001B3;
  return key;
}

Term unit_uniform(GraphBuilder& builder, uint64_t key, const TensorType& type) {
  expect(is_float(type.dtype), "expected a floating-point type, found {}", type.dtype);
  const int count = 1 - std::ilogb(finfo(type.dtype).eps);
  const random::Word bits =
      random::random_bits(random::Word{&builder, {}}.number(key), type.shape) >> (64 - count);
  const Term whole = Term(builder, bits.value).cast(count < 32 ? DType::i32 : DType::i64);
  return whole.cast(compute_type(type.dtype)) * std::ldexp(1, -count);
}

std::span<const Operator> random_operators() { return operators; }

}  // namespace turnout::onnx

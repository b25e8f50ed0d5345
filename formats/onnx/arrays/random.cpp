// Random numbers. An element is a function of its position and of the node's key.
#include "formats/onnx/arrays/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/random/splitmix.h"

namespace turnout::onnx {
namespace {

Tensor read_key(Call& call) {
  if (!call.has("seed")) return random_key(call, std::nullopt);
  return random_key(call, std::bit_cast<uint64_t>(call.real("seed")));
}

Tensor uniform(Call& call, const TensorType& type) {
  const double low = call.real("low", 0.0F);
  const Tensor unit = unit_uniform(read_key(call), type);
  return astype((unit * (call.real("high", 1.0F) - low)) + low, type.dtype);
}

Tensor normal(Call& call, const TensorType& type) {
  expect(is_float(type.dtype), "expected a floating-point type, found {}", type.dtype);
  const auto draw = [key = read_key(call), like = zeros(type.shape)]() mutable {
    return random::random_bits(std::exchange(key, random::splitmix_next(key)), like);
  };
  const Tensor unit = random::unit_normal(draw, type.dtype);
  return astype(unit * call.real("scale", 1.0F) + call.real("mean", 0.0F), type.dtype);
}

using Distribution = Tensor (*)(Call& call, const TensorType& type);

template <Distribution draw>
Tensor of_shape(Call& call) {
  return draw(call, {to_dtype(call.integer("dtype", 1)), to_shape(call.integers("shape"))});
}

TensorType type_like_input(Call& call) {
  const Tensor x = call.tensor(0);
  return {call.has("dtype") ? to_dtype(call.integer("dtype")) : x.dtype(), x.shape()};
}

template <Distribution draw>
Tensor like_input(Call& call) {
  return draw(call, type_like_input(call));
}

Tensor bernoulli(Call& call) {
  const Tensor chance = widen(call.tensor(0));
  const Tensor unit = unit_uniform(read_key(call), {chance.dtype(), chance.shape()});
  return astype(unit < chance, type_like_input(call).dtype);
}

Tensor multinomial(Call& call) {
  const Tensor logits = widen(call.tensor(0, 2));
  const DType dtype = to_dtype(call.integer("dtype", 6));
  expect(dtype == DType::i32 || dtype == DType::i64, "dtype is {}, expected i32 or i64", dtype);
  const Size& rows = logits.extent(0);
  const Size& classes = logits.extent(1);
  call.require(1 - is_positive(classes), "there are no classes");
  const Tensor bounds = accumulate(Op::add, nn::softmax_over(logits, {1}), 1);
  const Tensor unit =
      unit_uniform(read_key(call), {logits.dtype(), {rows, call.integer("sample_size", 1)}});
  const Tensor level = unit * narrow(bounds, 1, classes - 1, 1);
  const Tensor passed = reshape(bounds, {rows, 1, classes}) <= append_axes(level);
  return minimum(reduce(Op::add, astype(passed, dtype), {2}), classes - 1);
}

const Family family{
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"RandomNormal", of_shape<normal>},
    {"RandomNormalLike", like_input<normal>},
    {"RandomUniform", of_shape<uniform>},
    {"RandomUniformLike", like_input<uniform>},
};

}  // namespace

bool is_random_operator(std::string_view type) { return family.has(type); }

Tensor random_key(const Call& call, std::optional<uint64_t> seed) {
  const Context& context = call.context();
  if (!context.streams) fail(ErrorCode::internal, "it has no source of random numbers");
  return random::splitmix_next(picked(lazy::tensor_of(*context.streams), 0, seed ? 0 : 1) +
                               random::splitmix_next(seed.value_or(context.place)));
}

Tensor unit_uniform(const Tensor& key, const TensorType& type) {
  expect(is_float(type.dtype), "expected a floating-point type, found {}", type.dtype);
  return random::unit_uniform(random::random_bits(key, zeros(type.shape)), type.dtype);
}

}  // namespace turnout::onnx

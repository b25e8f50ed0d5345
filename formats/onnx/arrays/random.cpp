// Random numbers. An element is a function of its position and of the node's key.
#include "formats/onnx/arrays/random.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "ops/random/random_words.h"
#include "turnout/type_info.h"

namespace turnout::onnx {
namespace {

/// A bijection of u64 in which each bit changes about half of the others: SplitMix64's step.
template <typename Word, typename Xor>
Word mixed(Word x, Xor exclusive_or) {
  x = x + uint64_t{0x9E3779B97F4A7C15};
  x = exclusive_or(x, x >> 30) * uint64_t{0xBF58476D1CE4E5B9};
  x = exclusive_or(x, x >> 27) * uint64_t{0x94D049BB133111EB};
  return exclusive_or(x, x >> 31);
}

uint64_t mixed(uint64_t x) { return mixed(x, std::bit_xor()); }

Term mixed(const Term& x) {
  return mixed(x, [](const Term& a, const Term& b) { return a.map(Op::bitwise_xor, b); });
}

Term read_key(GraphBuilder& builder, Call& call) {
  if (!call.has("seed")) return random_key(builder, call, std::nullopt);
  return random_key(builder, call, std::bit_cast<uint64_t>(call.real("seed")));
}

Value uniform(GraphBuilder& builder, Call& call, const TensorType& type) {
  const double low = call.real("low", 0.0F);
  const Term unit = unit_uniform(read_key(builder, call), type);
  return ((unit * (call.real("high", 1.0F) - low)) + low).cast(type.dtype);
}

/// By Box and Muller's transform.
Value normal(GraphBuilder& builder, Call& call, const TensorType& type) {
  const Term key = read_key(builder, call);
  const TensorType wide{compute_type(type.dtype), type.shape};
  const Term level = -unit_uniform(key, wide) + 1;
  const Term angle = unit_uniform(mixed(key), wide) * (2 * std::numbers::pi);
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
  const Term unit = unit_uniform(read_key(builder, call), {chance.dtype(), chance.shape()});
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
  const Term unit = unit_uniform(read_key(builder, call),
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

bool may_draw(const ModelProto& model, const GraphProto& graph) {
  std::vector<const GraphProto*> pending = {&graph};
  std::set<const FunctionProto*> called;
  const auto add_subgraphs = [&](const std::vector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) pending.push_back(attribute.graph.get());
    }
  };
  while (!pending.empty()) {
    const GraphProto& next = *pending.back();
    pending.pop_back();
    for (const NodeProto& node : next.nodes) {
      const bool may_train = node.type == "Dropout" && node.inputs.size() > 2;
      if (may_train || std::ranges::count(operators, node.type, &Operator::type) != 0) return true;
      add_subgraphs(node.attributes);
      // A branch or a body that a function is given may hold anything.
      if (&graph != &model.graph &&
          std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
            return attribute.kind == AttributeProto::Kind::graph && !attribute.reference.empty();
          }))
        return true;
      const FunctionProto* function = model.function_for(node);
      if (!function || !called.insert(function).second) continue;
      pending.push_back(&function->body);
      add_subgraphs(function->defaults);
    }
  }
  return false;
}

Value streams_in_run(const Term& draws) { return mixed(draws); }

Value streams_in_pass(const Term& streams, Value pass) {
  return mixed(streams + streams.like(pass).cast(DType::u64));
}

uint64_t random_place(uint64_t around, int64_t position) { return mixed(mixed(around) + position); }

Term random_key(GraphBuilder& builder, const Call& call, std::optional<uint64_t> seed) {
  const Context& context = call.context();
  if (!context.streams) fail(ErrorCode::internal, "it has no source of random numbers");
  return mixed(Term(builder, *context.streams).at(0, seed ? 0 : 1) +
               mixed(seed.value_or(context.place)));
}

Term unit_uniform(const Term& key, const TensorType& type) {
  GraphBuilder& builder = key.builder();
  expect(is_float(type.dtype), "expected a floating-point type, found {}", type.dtype);
  const int count = 1 - std::ilogb(finfo(type.dtype).eps);
  const random::Word bits = random::random_bits({&builder, key}, type.shape) >> (64 - count);
  const Term whole = Term(builder, bits.value).cast(count < 32 ? DType::i32 : DType::i64);
  return whole.cast(compute_type(type.dtype)) * std::ldexp(1, -count);
}

std::span<const Operator> random_operators() { return operators; }

}  // namespace turnout::onnx

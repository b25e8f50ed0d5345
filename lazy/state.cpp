#include "lazy/state.h"

#include <mutex>

#include "executor/allocator.h"
#include "executor/devices.h"
#include "lazy/backlog.h"
#include "lazy/building.h"
#include "lazy/evaluation.h"
#include "lazy/ranks.h"
#include "lazy/scope.h"
#include "lazy/settings.h"

namespace turnout::lazy {
namespace {

/// A longer chain is evaluated as it is recorded, which bounds memory and compile time.
constexpr int deepest = 1000;

thread_local bool are_indices_in_range = false;

void expect_value(const State& state) {
  if (state.value || state.number) return;
  if (state.sharding) {
    const State& part = *state.sharding->part.state();
    if (part.depth == 0) expect_value(part);
    return;
  }
  if (state.loss) std::rethrow_exception(state.loss);
  fail(ErrorCode::invalid_argument, "the tensor was donated, and has no value any more");
}

uint64_t level_of(const Tensors& operands, const Shape& integers) {
  if (!integers.empty() && !is_static(integers)) {
    if (!Scope::guards() && !Scope::building())
      fail(ErrorCode::invalid_argument, "an open size is used after its function has been traced");
    return Scope::innermost()->level;
  }
  uint64_t level = 0;
  for (const Tensor& operand : operands) level = std::max(level, operand.state()->level);
  return level;
}

const Settings* settings_of(const Provenance* provenance) {
  const Settings* const settings =
      provenance ? provenance->settings : recorded_part(current_settings());
  if (settings && Scope::building()) {
    fail(ErrorCode::invalid_argument,
         "a compiled function has one set of options, apart from compute; give them to compile");
  }
  return settings;
}

/// The steps of a traced function have their compute type already.
std::optional<DType> compute_type_of(const Provenance* provenance) {
  const Settings* const settings = provenance ? nullptr : current_settings();
  return settings ? settings->options.compute : std::nullopt;
}

struct Recorded {
  std::shared_ptr<Call> call;
  std::shared_ptr<const Outline> outline;
  Allocator* pin = nullptr;
  const Settings* settings;
  int64_t examined;
  uint64_t level;
  int depth = 1;
  bool reads_much = false;

  Recorded(RecipePointer recipe, Tensors operands, Shape integers, uint64_t level,
           const Provenance* provenance)
      : settings(settings_of(provenance)), examined(limit_backlog(operands)), level(level) {
    for (const Tensor& operand : operands) {
      const State& state = *operand.state();
      if (pin && state.pin && pin != state.pin) {
        fail(ErrorCode::invalid_argument,
             "{}: one operand is on {} and another on {}; move one of them", recipe->name,
             pin->device()->info().name, state.pin->device()->info().name);
      }
      if (state.pin) pin = state.pin;
      reads_much |= bytes_of(state) >= least_counted_bytes;
      if (state.depth == 0 && state.level == 0) expect_value(state);
      if (state.depth >= deepest && state.level == 0) evaluate({operand}, Waiting::on_the_cpu);
    }
    // Only now, since evaluating one operand may have computed another.
    for (const Tensor& operand : operands)
      depth = std::max(depth, operand.state()->depth + recipe->weight);
    outline = outline_of(*recipe, operands, integers);
    if (const std::optional<DType> half = compute_type_of(provenance);
        half && outline->traits.multiplies)
      recipe = computing_in(*half, recipe);
    call = std::make_shared<Call>(std::move(recipe), std::move(operands), std::move(integers));
    call->traits = outline->traits;
    bool& may_fail = call->traits.may_fail;
    may_fail = provenance ? provenance->origin.inner != nullptr : may_fail && !are_indices_in_range;
    if (may_fail) call->origin = provenance ? provenance->origin : origin_here();
  }

  Tensor next_result() const {
    auto state = std::make_shared<State>();
    state->result = static_cast<int>(call->results.size());
    state->type = outline->results[state->result];
    state->pin = pin;
    state->settings = settings;
    state->examined.store(examined, std::memory_order_relaxed);
    state->level = level;
    state->born = now();
    state->depth.store(depth, std::memory_order_relaxed);
    state->call = call;
    call->results.push_back(state);
    return Tensor(std::move(state));
  }

  /// Once all results are made.
  void finish(const Tensor& first) const {
    const State& state = *first.state();
    if (reads_much && level == 0 && bytes_of(state) < least_counted_bytes &&
        !is_quantized(state.type->dtype))
      note_summary(first);
  }
};

}  // namespace

Call::Call(RecipePointer recipe, Tensors operands, Shape integers)
    : recipe(std::move(recipe)), operands(std::move(operands)), integers(std::move(integers)) {
  for (const Tensor& operand : this->operands) ++operand.state()->readers;
}

Call::~Call() {
  for (const Tensor& operand : operands) --operand.state()->readers;
  thread_local std::vector<Tensors>* doomed = nullptr;
  if (doomed) {
    doomed->push_back(std::move(operands));
    return;
  }
  std::vector<Tensors> pending;
  doomed = &pending;
  for (operands.clear(); !pending.empty(); operands.clear()) {
    operands = std::move(pending.back());
    pending.pop_back();
  }
  doomed = nullptr;
}

void State::set_value(DeviceArray computed) {
  value = std::move(computed);
  is_uncounted.store(bytes_of(*this) >= least_counted_bytes, std::memory_order_relaxed);
}

IndicesInRange::IndicesInRange(bool are_known)
    : outer_(std::exchange(are_indices_in_range, are_known)) {}

IndicesInRange::~IndicesInRange() { are_indices_in_range = outer_; }

Tensors record(RecipePointer recipe, Tensors operands, Shape integers,
               const Provenance* provenance) {
  if (has_ranks())
    return record_among_ranks(std::move(recipe), std::move(operands), std::move(integers),
                              provenance);
  return record_here(std::move(recipe), std::move(operands), std::move(integers), provenance);
}

Tensors record_here(RecipePointer recipe, Tensors operands, Shape integers,
                    const Provenance* provenance, uint64_t least_level) {
  const uint64_t level = std::max(level_of(operands, integers), least_level);
  if (Building* building = Building::innermost(); building && building->takes(level)) {
    settings_of(provenance);  // which refuses any
    const std::optional<DType> half = compute_type_of(provenance);
    if (half && outline_of(*recipe, operands, integers)->traits.multiplies)
      recipe = computing_in(*half, recipe);
    return building->add(*recipe, operands, integers);
  }
  const Recorded recorded(std::move(recipe), std::move(operands), std::move(integers), level,
                          provenance);
  const std::size_t count = recorded.outline->results.size();
  Tensors results;
  results.reserve(count);
  recorded.call->results.reserve(count);
  while (results.size() < count) results.push_back(recorded.next_result());
  if (count != 0) recorded.finish(results[0]);
  return results;
}

Tensor record_one(RecipePointer recipe, Tensors operands, Shape integers) {
  if (Building::innermost() || has_ranks())
    return record(std::move(recipe), std::move(operands), std::move(integers))[0];
  const uint64_t level = level_of(operands, integers);
  const Recorded recorded(std::move(recipe), std::move(operands), std::move(integers), level,
                          nullptr);
  Tensor result = recorded.next_result();
  recorded.finish(result);
  return result;
}

Tensor placeholder(Type type, uint64_t level) {
  auto state = std::make_shared<State>();
  state->type = std::move(type);
  state->level = level;
  return Tensor(std::move(state));
}

void write_number(const State& state, Array& array, int64_t position) {
  const Number number = state.number.value_or(Number{});
  if (is_inexact(array.dtype()) || is_float8(array.dtype())) {
    array.set_real(position, number.real);
  } else {
    array.set_integer(position, number.integer);
  }
  if (is_pair(array.dtype())) array.parts().set_real((2 * position) + 1, number.imaginary);
}

Tensor holding(DeviceArray value, Allocator* pin) {
  auto state = std::make_shared<State>();
  state->type = type_of(value.array.dtype(), value.array.extents());
  state->set_value(std::move(value));
  state->pin = pin;
  return Tensor(std::move(state));
}

Tensor holding(const DeviceArray& value, Allocator* pin, Type type) {
  auto state = std::make_shared<State>();
  state->type = std::move(type);
  state->set_value(value.viewed_as(state->type->dtype, state->type->shape));
  state->pin = pin;
  return Tensor(std::move(state));
}

Tensor take_over(const Tensor& tensor) {
  State& state = *tensor.state();
  if (state.sharding) return with_part(tensor, take_over(part_of(tensor)));
  if (!state.value || state.readers != 0) return tensor;
  Tensor heir = holding(std::move(*state.value), state.pin);
  state.value.reset();
  const std::scoped_lock lock(state.mutex);
  heir.state()->residence = std::move(state.residence);
  heir.state()->symbolic_axes = state.symbolic_axes.load();
  heir.state()->is_given_up = true;
  return heir;
}

Tensor size_operand(const Size& size) {
  if (size.is_constant()) return holding({Array::absent(DType::u8, {size.value(), 0})}, nullptr);
  return operation("size", {}, {}, {size}, [](GraphBuilder& b, const Values&, Sizes sizes) {
    return b.full({DType::u8, {sizes[0], 0}}, 0);
  });
}

Tensor integer_scalar(const Size& integer) {
  return operation("integer", {}, {}, {integer}, [](GraphBuilder& b, const Values&, Sizes sizes) {
    return b.sizes({sizes[0]}, {});
  });
}

DeviceArray value_of(const Tensor& tensor) {
  if (is_sharded(tensor)) return value_of(gathered(tensor));
  expect_value(*tensor.state());
  if (const std::optional<DeviceArray>& value = tensor.state()->value) return *value;
  Array array(tensor.dtype(), {});
  write_number(*tensor.state(), array, 0);
  return {array};
}

DeviceArray flat_value_of(const Tensor& tensor) {
  const std::optional<DeviceArray>& value = tensor.state()->value;
  return value ? value->viewed_as(tensor.dtype(), {tensor.size()})
               : value_of(tensor).viewed_as(tensor.dtype(), {1});
}

}  // namespace turnout::lazy

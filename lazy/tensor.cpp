#include "executor/allocator.h"
#include "lazy/building.h"
#include "lazy/evaluation.h"
#include "lazy/questions.h"
#include "lazy/ranks.h"
#include "lazy/residence.h"
#include "lazy/settings.h"

namespace turnout {
namespace {

constinit std::atomic<DType> default_dtype = DType::f32;

}  // namespace

DType get_default_dtype() {
  // A model means the same in any process, and a recipe whenever it is built.
  const lazy::Building* const building = lazy::Scope::building();
  const bool is_library = building && building->author() == lazy::Building::Author::library;
  return is_library ? DType::f32 : default_dtype.load(std::memory_order_relaxed);
}

void set_default_dtype(DType dtype) {
  require(dtype == DType::f32 || dtype == DType::f64,
          "set_default_dtype: expected f32 or f64, found {}", dtype);
  default_dtype = dtype;
}

Tensor::Tensor(const Array& array) : Tensor(lazy::holding({array}, nullptr)) {}

Tensor Tensor::of_number(double real, int64_t integer, DType dtype) {
  if (dtype == DType::i64 && real > 0 && integer < 0) dtype = DType::u64;
  if (dtype == DType::f32) dtype = get_default_dtype();
  auto state = std::make_shared<lazy::State>();
  state->type = lazy::type_of(dtype, Extents{});
  state->number = {real, integer, true};
  return Tensor(std::move(state));
}

Tensor Tensor::of_complex(double real, double imaginary) {
  auto state = std::make_shared<lazy::State>();
  state->type = lazy::type_of(pair_type(get_default_dtype()), Extents{});
  state->number = {real, 0, true, imaginary};
  return Tensor(std::move(state));
}

Tensor Tensor::of_size(const Size& size) {
  if (size.is_constant()) return size.value();
  Tensor number = lazy::integer_scalar(size);
  number.state()->stands_for_number = true;
  return number;
}

Tensor Tensor::of_truth(const Truth& truth) {
  if (truth.zero().is_constant()) return static_cast<bool>(truth);
  return lazy::operation("truth", {}, {}, {truth.zero()},
                         [](GraphBuilder& b, const Values&, lazy::Sizes zero) {
                           return b.apply(Op::equal, b.sizes({zero[0]}, {}), 0);
                         });
}

DType Tensor::dtype() const { return state_->type->dtype; }

const Integers& Tensor::shape() const { return state_->type->shape; }
const Integer& Tensor::extent(int64_t axis) const { return shape()[normalize_axis(axis, ndim())]; }

std::string Tensor::device() const {
  if (state_->sharding) return state_->sharding->part.device();
  if (state_->pin) return state_->pin->device()->info().name;
  if (const lazy::Settings* settings = state_->settings; settings && !is_evaluated()) {
    if (settings->places.size() == 1) return settings->places[0]->device()->info().name;
    if (!settings->places.empty() && state_->level == 0 && !is_quantized(dtype()))
      lazy::evaluate({*this}, lazy::Waiting::on_the_cpu);
  }
  const Device* holder = is_evaluated() ? lazy::value_of(*this).device : nullptr;
  return holder ? holder->info().name : "cpu";
}

bool Tensor::is_pinned() const { return state_->pin != nullptr; }

Tensor Tensor::to(std::string_view device) const {
  Allocator& place = lazy::place_of(device);
  if (state_->pin == &place) return *this;
  if (state_->sharding) return lazy::with_part(*this, state_->sharding->part.to(device));
  lazy::expect_readable(*this, "a move computes it, so move the arguments before the call");
  lazy::evaluate({*this}, lazy::Waiting::on_the_cpu);
  if (!lazy::holder_of(place)) lazy::note_read(*state_);
  const DeviceArray value = lazy::value_for(*this, place, false);
  return lazy::holding(value.device == place.device().get() ? value : lazy::moved(value, place),
                       &place);
}

bool Tensor::is_evaluated() const {
  const lazy::State& state = *lazy::part_of(*this).state();
  return state.depth == 0 && state.level == 0;
}

Array Tensor::array() const {
  if (!is_evaluated()) eval({*this});
  return lazy::read_on_host(*this);
}

Array Tensor::only_element() const {
  require(size() == 1, "item: expected one element, found {}", shape());
  require(!is_pair(dtype()), "item: the element is {}; read its real and imag", dtype());
  return array();
}

double Tensor::item() const {
  const Array element = only_element();
  const double real = element.real(0);
  require(
      !is_integer(dtype()) || Array::of_reals(dtype(), {}, {real}).integer(0) == element.integer(0),
      ErrorCode::out_of_range, "item: a double cannot hold this integer; use integer_item");
  return real;
}

int64_t Tensor::integer_item() const {
  require(is_integer(dtype()), "integer_item: the element is {}", dtype());
  return only_element().integer(0);
}

}  // namespace turnout

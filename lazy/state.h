#pragma once

#include <atomic>

#include "executor/device_array.h"
#include "lazy/recipe.h"
#include "turnout/tensor.h"

namespace turnout::lazy {

/// One recorded operation.
struct Call {
  Call(RecipePointer recipe, Tensors operands, Shape integers);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  /// Takes a chain of any length apart without recursing.
  ~Call();

  RecipePointer recipe;
  Tensors operands;
  Shape integers;
  std::vector<std::weak_ptr<State>> results;
};

/// A number that was written in the program. It reaches a kernel as an input, so that another value
/// needs no other kernel.
struct Number {
  double real;
  int64_t integer;
  bool is_weak;  // whether it still takes its type from what it meets
  double imaginary = 0;
};

/// What a Tensor is. It has a value, a call that will give one, or a number. With none of them it
/// is a placeholder or a value of a graph, or its value was donated.
struct State {
  Type type;
  Allocator* pin = nullptr;  // the device that the user chose
  /// If not 0, the innermost transform on whose placeholders it depends. Such a state never
  /// changes.
  uint64_t level = 0;
  uint64_t born = 0;  // the `now()` at which its call was recorded
  /// The length of the longest chain of calls that are still to be made.
  std::atomic<int> depth = 0;
  std::optional<Number> number;
  std::optional<Value> in_graph;  // of the Building whose level it has
  /// Whether it is quicker to compute again than to read, as a range is. It then gets a value only
  /// if that is asked for.
  bool is_formula = false;
  /// Whether it stands for a number that was passed to `jit`, and so takes its type as one does.
  bool stands_for_number = false;
  std::optional<Tensor> in_f64;  // the same number, if it is a float
  std::atomic<int> readers = 0;  // calls that are still to be made on it
  std::atomic<uint64_t> symbolic_axes =
      0;                     // a bit for each axis whose size the user says will vary
  bool is_given_up = false;  // whether its value may be lost if an evaluation fails

  // Evaluation changes these, under its lock.
  std::optional<DeviceArray> value;
  std::shared_ptr<Call> call;
  int result = 0;
};

/// Records a call, after checking its operands.
Tensors record(RecipePointer recipe, Tensors operands, Shape integers = {});
Tensor record_one(RecipePointer recipe, Tensors operands, Shape integers = {});

/// Records the operation `name`, which `build` adds to a graph. Whatever `build` captures must be
/// among the `parameters`.
template <typename Build>
Tensor operation(std::string_view name, const Extents& parameters, Tensors operands, Shape integers,
                 const Build& build) {
  const auto make = [&]() -> Recipe::Build {
    return [build](GraphBuilder& builder, const Values& inputs, Sizes sizes) {
      return Values{build(builder, inputs, sizes)};
    };
  };
  return record_one(find_recipe(name, parameters, make), std::move(operands), std::move(integers));
}
/// The same without integer arguments.
template <typename Build>
Tensor operation(std::string_view name, const Extents& parameters, Tensors operands,
                 const Build& build) {
  return operation(name, parameters, std::move(operands), {},
                   [build](GraphBuilder& b, const Values& in, Sizes) { return build(b, in); });
}

Tensor placeholder(Type type, uint64_t level);

/// The allocator of the device called `name`, which is opened once and stays open.
Allocator& place_of(std::string_view name);
std::vector<Allocator*> open_places();

/// A tensor that has `value`.
Tensor holding(DeviceArray value, Allocator* pin);
/// The same bytes, as a tensor of `type`.
Tensor holding(const DeviceArray& value, Allocator* pin, Type type);
/// Moves the value of an evaluated tensor to a new one, unless a pending call needs it.
Tensor take_over(const Tensor& tensor);
/// A tensor without elements whose first size is `size`. Unlike an integer argument, it counts as a
/// batch, so the first plan already serves any other size.
Tensor size_operand(const Size& size);
/// An i64 that a kernel has as a constant, until it is seen to vary.
Tensor integer_scalar(const Size& integer);

/// The value of a tensor that is evaluated.
DeviceArray value_of(const Tensor& tensor);
/// The same as a vector.
DeviceArray flat_value_of(const Tensor& tensor);
void write_number(const State& state, Array& array, int64_t position);

}  // namespace turnout::lazy

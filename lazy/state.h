#pragma once

#include <atomic>

#include "base/mutex.h"
#include "executor/device_array.h"
#include "lazy/origin.h"
#include "lazy/recipe.h"
#include "turnout/tensor.h"

namespace turnout {
struct StridedArray;
}

namespace turnout::lazy {

struct Residence;
struct Settings;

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
  Traits traits;
  Origin origin;  // if it may fail

  std::atomic<uint64_t> claim = 0;  // see Collected
  int first_slot = 0;               // in the trace of whoever has claimed it
};

/// A number that was written in the program. It reaches a kernel as an input, so that another value
/// needs no other kernel.
struct Number {
  double real;
  int64_t integer;
  bool is_weak;  // whether it still takes its type from what it meets
  double imaginary = 0;
};

/// What this rank holds of a tensor that is split along `axis`, `chunk` elements to each rank.
struct Sharding {
  Tensor part;
  int64_t axis, chunk;
};

/// What a Tensor is. It has a value, a call that will give one, a number, or a sharding. With none
/// of them it is a placeholder or a value of a graph, or its value was donated.
struct State {
  void set_value(DeviceArray computed);

  Type type;
  Allocator* pin = nullptr;            // the device that the user chose
  const Settings* settings = nullptr;  // under which its call was recorded
  /// If not 0, the innermost transform on whose placeholders it depends. Such a state never
  /// changes.
  uint64_t level = 0;
  uint64_t born = 0;  // the `now()` at which its call was recorded
  /// The length of the longest chain of calls that are still to be made. Once it is 0, `value` may
  /// be read with no lock.
  std::atomic<int> depth = 0;
  std::optional<Number> number;
  std::unique_ptr<const Sharding> sharding;
  std::optional<Value> in_graph;  // of the Building whose level it has
  /// Whether it is quicker to compute again than to read, as a range is. It then gets a value only
  /// if that is asked for.
  bool is_formula = false;
  std::shared_ptr<const StridedArray> strided;  // if it is a view of another library's array
  /// Whether it stands for a number that was passed to `jit`, and so takes its type as one does.
  bool stands_for_number = false;
  std::optional<Tensor> in_f64;  // the same number, if it is a float
  std::atomic<int> readers = 0;  // calls that are still to be made on it
  std::atomic<uint64_t> symbolic_axes =
      0;                                   // a bit for each axis whose size the user says will vary
  bool is_given_up = false;                // whether its value may be lost if an evaluation fails
  std::atomic<bool> was_used = false;      // by work under the option `device`
  std::atomic<bool> is_uncounted = false;  // these two are for lazy/backlog.h
  std::atomic<int64_t> examined = 0;

  std::optional<DeviceArray> value;
  std::exception_ptr loss;  // the error of the run that took its value, and then failed
  int result = 0;

  mutable Mutex mutex;  // for these two
  std::shared_ptr<Call> call;
  std::shared_ptr<Residence> residence;
};

inline int64_t bytes_of(const State& state) { return state.type->bytes; }

/// What a call of a traced function takes from its steps, not from where it is recorded.
struct Provenance {
  Origin origin;
  const Settings* settings = nullptr;
};

/// Records a call, after checking its operands.
Tensors record(RecipePointer recipe, Tensors operands, Shape integers = {},
               const Provenance* provenance = nullptr);
/// The same, whether or not it involves other ranks. See lazy/ranks.h.
Tensors record_here(RecipePointer recipe, Tensors operands, Shape integers,
                    const Provenance* provenance, uint64_t least_level = 0);
Tensor record_one(RecipePointer recipe, Tensors operands, Shape integers = {});

/// While it lives, the indices in what this thread records are known to be in range.
class IndicesInRange {
 public:
  explicit IndicesInRange(bool are_known);
  IndicesInRange(const IndicesInRange&) = delete;
  IndicesInRange& operator=(const IndicesInRange&) = delete;
  ~IndicesInRange();

 private:
  bool outer_;
};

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
Allocator& host();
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

/// The value of a tensor that is evaluated. If it is sharded, all ranks must ask.
DeviceArray value_of(const Tensor& tensor);
/// The same as a vector.
DeviceArray flat_value_of(const Tensor& tensor);
void write_number(const State& state, Array& array, int64_t position);

}  // namespace turnout::lazy

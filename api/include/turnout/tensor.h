#pragma once

#include <complex>
#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/array.h"
#include "base/error.h"
#include "base/telemetry.h"
#include "turnout/integer.h"

namespace turnout {

namespace lazy {
struct State;
}

/// As in Python: `start:stop:step`, with each part optional.
struct Slice {
  std::optional<Integer> start, stop;
  Integer step = 1;
};
struct NewAxis {};
struct Ellipsis {};
class Tensor;
using Tensors = std::vector<Tensor>;
using Index = std::variant<int64_t, Integer, Slice, NewAxis, Ellipsis, Tensor>;

/// An immutable array. An operation checks shapes and types at once, but only records the work.
/// Reading a value compiles and runs what it needs. Copies are the same tensor, so
/// donating one gives up all.
class Tensor {
 public:
  /// A number, which takes its type from the tensors that it meets, as a Python number does.
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Tensor(Number number) {  // implicit, so that `x * 2` works
    if constexpr (std::floating_point<Number>) {
      *this = of_number(static_cast<double>(number), 0, DType::f32);
    } else {
      *this = of_number(static_cast<double>(number), number,
                        std::same_as<Number, bool> ? DType::boolean : DType::i64);
    }
  }
  template <std::floating_point Part>
  Tensor(std::complex<Part> number) : Tensor(of_complex(number.real(), number.imag())) {}
  /// These are numbers too, also where they are open.
  template <std::derived_from<Size> Number>
  Tensor(const Number& number) : Tensor(of_size(number)) {}
  template <std::same_as<Truth> Number>
  Tensor(const Number& truth) : Tensor(of_truth(truth)) {}
  /// Shares the elements of `array`, which must not change afterwards.
  explicit Tensor(const Array& array);
  explicit Tensor(std::shared_ptr<lazy::State> state) : state_(std::move(state)) {}

  DType dtype() const;
  const Integers& shape() const;
  /// The size of `axis`, which may count from the end.
  const Integer& extent(int64_t axis) const;
  int64_t ndim() const { return std::ssize(shape()); }
  Integer size() const { return shape().product(); }

  /// Where the value is, or will be computed: `cpu`, `cuda:0`, ... If the options leave a choice,
  /// this computes it.
  std::string device() const;
  /// Whether the user chose the device, for this tensor or for one that it comes from.
  bool is_pinned() const;
  /// The same value, pinned to `device`. This computes it.
  Tensor to(std::string_view device) const;

  bool is_evaluated() const;
  /// Computes the value if need be. It also stays on its device. Do not write to the result.
  Array array() const;
  /// The only element, which must not be complex, nor an integer that a double would round.
  double item() const;
  /// The only element of an integer type. Cast the result back for a u64.
  int64_t integer_item() const;

  /// NumPy's indexing. A boolean mask among the indices is computed at once.
  Tensor operator[](const std::vector<Index>& indices) const;
  Tensor operator[](int64_t index) const;
  Tensor operator[](const Integer& index) const;

  const std::shared_ptr<lazy::State>& state() const { return state_; }

 private:
  static Tensor of_number(double real, int64_t integer, DType dtype);
  static Tensor of_complex(double real, double imaginary);
  static Tensor of_size(const Size& size);
  static Tensor of_truth(const Truth& truth);
  Array only_element() const;

  std::shared_ptr<lazy::State> state_;
};

/// Computes all of `tensors` together, which lets them share kernels. Without `wait` it returns
/// once the work is queued, and an error of that work is thrown where a result is read.
void eval(const Tensors& tensors, bool wait = true);
/// Waits for the queued work on all devices. Throws any error of it that has not been thrown yet.
void synchronize();

/// The type of Python's or C++'s floats where nothing else decides, and of functions of integers.
DType get_default_dtype();
/// Sets that type to f32 or f64, for the whole process. Tensors that exist keep their types.
void set_default_dtype(DType dtype);

struct Statistics {
  int64_t compilations = 0;
  int64_t runs = 0;
  int64_t launches = 0;  // kernels in all those runs
};
/// How many compilations, runs and launches there have been since the process began.
Statistics statistics();

/// As a model's, for all lazy work. `peak_bytes` is that of the plan that took the most.
Telemetry telemetry();
/// Starts the counts of `telemetry` afresh.
void reset_telemetry();
/// Adds each kernel's time to the telemetry. Kernels then run one at a time.
void time_kernels(bool on = true);

struct MemoryUse {
  int64_t in_use = 0;  // bytes of the tensors that Turnout computed or moved there
  int64_t cached = 0;  // bytes kept for the next ones, and the working memory of plans
};
/// The bytes that tensors take on `device`, and those that are cached there.
MemoryUse memory_use(std::string_view device);
/// Caps the bytes in use and cached on `device`. An allocation beyond that is an error.
void set_memory_limit(std::string_view device, int64_t bytes);
/// Gives back the cached memory and the compiled plans.
void release_memory();

}  // namespace turnout

#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/interpreter.h"
#include "turnout/turnout.h"

namespace turnout::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

/// For every call that may compile or run.
using WithoutGil = nb::call_guard<ReleasedGil>;

/// A list of axes or strides, where Python lets one integer stand for a list of one.
using Numbers = std::variant<int64_t, Extents>;

inline Extents to_extents(const Numbers& integers) {
  if (const auto* one = std::get_if<int64_t>(&integers)) return {*one};
  return std::get<Extents>(integers);
}

/// The same for a shape, whose sizes may be open.
using Sizes = std::variant<Integer, Integers>;

inline Integers to_sizes(const Sizes& sizes) {
  if (const auto* one = std::get_if<Integer>(&sizes)) return {*one};
  return std::get<Integers>(sizes);
}

/// An Integer or a Truth that is no plain number, as a Python object.
struct OpenSize {
  Integer value;
};
struct OpenTruth {
  Truth value;
};

/// An `axis` argument, where None means all axes.
using Axis = std::optional<Numbers>;

inline Axes to_axes(const Axis& axis) { return axis ? Axes(to_extents(*axis)) : Axes(); }

/// For the functions whose axis may be left out only where there is no choice.
inline int64_t only_axis(const char* name, const Tensor& x, std::optional<int64_t> axis) {
  if (!axis && x.ndim() > 1) {
    fail(ErrorCode::invalid_argument, "{}: a tensor of {} dimensions needs an axis", name,
         x.ndim());
  }
  return axis.value_or(0);
}

/// A `compute` argument, which may also be a name, as on the command line.
using ComputeType = std::optional<std::variant<DType, std::string>>;

inline std::optional<DType> dtype_of(const ComputeType& compute) {
  if (!compute) return std::nullopt;
  const auto* name = std::get_if<std::string>(&*compute);
  return name ? parse_dtype(*name) : std::get<DType>(*compute);
}

/// The keywords of `options` or of `jit`.
struct Changes {
  OptionChanges apply;
};

template <typename Element>
using Tuple = nb::typed<nb::tuple, Element, nb::ellipsis>;

inline Tuple<Tensor> to_tuple(const Tensors& tensors) { return nb::tuple(nb::cast(tensors)); }

/// Functions of one signature, by name.
template <typename Pointer>
using Table = std::initializer_list<std::pair<const char*, Pointer>>;
#define TURNOUT_ROW(name) {#name, &turnout::name},

/// A Python number as a weak number, or a copy of a NumPy array or scalar. Nothing for the rest.
std::optional<Tensor> to_operand(nb::handle object) noexcept;
/// Before a donation, parts a Python object from its copies, which then keep the value.
void detach(Tensor& x);

/// Computes the value, with the GIL released.
Array read(const Tensor& x);
/// NumPy's name, where NumPy has the type.
std::string python_name(DType dtype);

/// The member of the enumeration `DType`.
nb::handle to_python(DType dtype) noexcept;
/// If it `converts`, also what NumPy takes for a type.
std::optional<DType> to_dtype(nb::handle object, bool converts) noexcept;

/// Lets a recorded operation know the user's line.
void watch_lines();

void bind_dtypes(nb::module_& module);
void bind_sizes(nb::module_& module);
nb::class_<Tensor> bind_tensor(nb::module_& module);
void bind_exchange(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_numpy_runner(nb::module_& module);
void bind_tensor_runner(nb::module_& module);
void bind_operations(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_reductions(nb::module_& module);
void bind_manipulation(nb::module_& module);
void bind_indexing(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_type_info(nb::module_& module);
void bind_numerical(nb::module_& module);
void bind_bins(nb::module_& module);
void bind_documented(nb::module_& module);
void bind_sets(nb::module_& module);
void bind_coverage(nb::module_& module);
void bind_signal(nb::module_& module);
void bind_random(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_sorting(nb::module_& module);
void bind_trees(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_optimizers(nb::module_& module);
void bind_model(nb::module_& module);
void bind_requests(nb::module_& module);
void bind_distributed(nb::module_& module);

}  // namespace turnout::python

template <>
struct nanobind::detail::type_caster<turnout::DType> {
  NB_TYPE_CASTER(turnout::DType,
                 io_name("turnout._core.DType | numpy.typing.DTypeLike", "turnout._core.DType"))

  bool from_python(handle source, uint32_t flags, cleanup_list* /*cleanup*/) noexcept {
    const auto found = turnout::python::to_dtype(source, (flags & cast_flags::convert) != 0);
    value = found.value_or(turnout::DType::f32);
    return found.has_value();
  }

  static handle from_cpp(turnout::DType dtype, rv_policy, cleanup_list*) noexcept {
    return turnout::python::to_python(dtype).inc_ref();
  }
};

template <>
struct nanobind::detail::type_caster<turnout::Integer> {
  NB_TYPE_CASTER(turnout::Integer, const_name("int"))
  using OpenSize = turnout::python::OpenSize;

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (!PyLong_CheckExact(source.ptr()) && isinstance<OpenSize>(source)) {
      value = inst_ptr<OpenSize>(source)->value;
      return true;
    }
    make_caster<int64_t> number;
    if (!number.from_python(source, flags, cleanup)) return false;
    value = number.value;
    return true;
  }

  static handle from_cpp(const turnout::Integer& integer, rv_policy, cleanup_list* cleanup) {
    if (integer.is_constant()) return PyLong_FromLongLong(integer.offset());
    return make_caster<OpenSize>::from_cpp(OpenSize{integer}, rv_policy::move, cleanup);
  }
};

template <>
struct nanobind::detail::type_caster<turnout::Integers>
    : list_caster<turnout::Integers, turnout::Integer> {};

/// Lets every Tensor parameter take an operand, without making a Python object for it on the way.
template <>
struct nanobind::detail::type_caster<turnout::Tensor> : type_caster_base<turnout::Tensor> {
  using Base = type_caster_base<turnout::Tensor>;
  // NOLINTNEXTLINE(readability-identifier-naming): nanobind reads it for the type stubs
  static constexpr auto Name = io_name(
      "turnout._core.Tensor | builtins.complex | numpy.typing.NDArray[typing.Any] | numpy.generic",
      "turnout._core.Tensor");

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): casters are resolved statically
  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (source.is_none()) return false;
    if (Base::from_python(source, flags, cleanup)) {
      tensor_ = Base::operator turnout::Tensor*();
      return true;
    }
    if (!(flags & cast_flags::convert)) return false;
    converted_ = turnout::python::to_operand(source);
    tensor_ = converted_ ? &*converted_ : nullptr;
    return tensor_ != nullptr;
  }

  template <typename>
  bool can_cast() const noexcept {
    return true;
  }
  operator turnout::Tensor*() { return tensor_; }
  operator turnout::Tensor&() { return *tensor_; }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  turnout::Tensor* tensor_ = nullptr;
  std::optional<turnout::Tensor> converted_;
};

#include <nanobind/stl/pair.h>

#include "lazy/questions.h"
#include "ops/elementwise/promotion.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, function] : Table<Unary>{TURNOUT_UNARY_FUNCTIONS(TURNOUT_ROW)}) {
    if (std::string_view(name) != "round") module.def(name, function);
  }
  for (const auto& [name, function] : Table<Binary>{TURNOUT_BINARY_FUNCTIONS(TURNOUT_ROW)}) {
    if (std::string_view(name) != "matmul") module.def(name, function);
  }
  module.def("where", &where, "condition"_a, "x"_a, "y"_a);
  for (const auto& [name, function] :
       Table<decltype(&isclose)>{TURNOUT_ROW(isclose) TURNOUT_ROW(allclose)}) {
    module.def(name, function, "x"_a, "y"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
               "equal_nan"_a = false);
  }
  module.def("_clip", &clip, "x"_a, "min"_a.none(), "max"_a.none());
  module.def("affine", &affine, "x"_a, "scale"_a, "shift"_a);
  module.def("masked_fill", &masked_fill, "x"_a, "mask"_a, "value"_a);
  module.def("nan_to_num", &nan_to_num, "x"_a, nb::kw_only(), "nan"_a = 0.0,
             "posinf"_a = nb::none(), "neginf"_a = nb::none());
  module.def("round", nb::overload_cast<const Tensor&, int64_t>(&round), "x"_a, "decimals"_a = 0);
  module.def("_astype", &astype);
  module.def("_result_type", &result_type);
}

/// As in NumPy, a result may be narrowed within its kind, or go to one of a higher number.
int kind_of(DType dtype) {
  if (is_inexact(dtype)) return is_complex(dtype) ? 4 : 3;
  return is_integer(dtype) ? (is_signed(dtype) ? 2 : 1) : 0;
}

/// Gives the Python object a new value, as `x[...] = x + y` does.
nb::object update(nb::handle_t<Tensor> self, const Tensor& y, Binary function) {
  Tensor& x = *nb::inst_ptr<Tensor>(self);
  const Tensor result = function(x, y);
  if (is_weak(x)) return nb::cast(result);  // it stands for a Python number, which never changes
  require(result.shape() == x.shape(), "an operator in place cannot change the shape {} to {}",
          x.shape(), result.shape());
  if (kind_of(result.dtype()) > kind_of(x.dtype())) {
    throw nb::type_error(fmt::format("an operator in place cannot write {} into {}",
                                     python_name(result.dtype()), python_name(x.dtype()))
                             .c_str());
  }
  x = astype(result, x.dtype());
  return nb::borrow(self);
}

void bind_operators(nb::class_<Tensor>& tensor) {
  const Table<Binary> arithmetic = {{"add", add},
                                    {"sub", subtract},
                                    {"mul", multiply},
                                    {"truediv", divide},
                                    {"pow", pow},
                                    {"matmul", matmul},
                                    {"mod", remainder},
                                    {"floordiv", floor_divide},
                                    {"and", bitwise_and},
                                    {"or", bitwise_or},
                                    {"xor", bitwise_xor},
                                    {"lshift", bitwise_left_shift},
                                    {"rshift", bitwise_right_shift}};
  for (const auto& [name, function] : arithmetic) {
    tensor.def(fmt::format("__{}__", name).c_str(), function, nb::is_operator());
    tensor.def(
        fmt::format("__r{}__", name).c_str(),
        [forward = function](const Tensor& y, const Tensor& x) { return forward(x, y); },
        nb::is_operator());
    tensor.def(
        fmt::format("__i{}__", name).c_str(),
        [forward = function](nb::handle_t<Tensor> x, const Tensor& y) {
          return update(x, y, forward);
        },
        nb::is_operator());
  }
  const Table<Binary> comparisons = {{"__eq__", equal},   {"__ne__", not_equal},
                                     {"__lt__", less},    {"__le__", less_equal},
                                     {"__gt__", greater}, {"__ge__", greater_equal}};
  for (const auto& [name, function] : comparisons) tensor.def(name, function, nb::is_operator());
  tensor.def("__neg__", Unary{negative})
      .def("__abs__", Unary{abs})
      .def("__pos__", &positive)
      .def("__invert__", &bitwise_invert);
}

/// The package adds the standard's defaults and the device.
void bind_creation(nb::module_& module) {
  module.def(
      "_full",
      [](const Sizes& shape, const Tensor& value, std::optional<DType> dtype) {
        return full(to_sizes(shape), value, dtype);
      },
      "shape"_a, "value"_a, "dtype"_a.none());
  module.def("_full_like", &full_like);
  module.def("_eye", &eye);
  module.def("_arange", [](const Integer& start, const Integer& stop, int64_t step, DType dtype) {
    return arange(start, stop, step, dtype);
  });
  module.def("_float_arange", &float_arange);
  module.def("_meshgrid", &meshgrid);
  module.def("_linspace", &linspace);
}

void bind_contractions(nb::module_& module) {
  module.def(
      "matmul",
      [](const Tensor& x, const Tensor& y, std::optional<DType> dtype) {
        return dtype ? matmul(x, y, *dtype) : matmul(x, y);
      },
      "x"_a, "y"_a, nb::kw_only(), "out_dtype"_a = nb::none());
  module.def("vecdot", &vecdot, "x"_a, "y"_a, nb::kw_only(), "axis"_a = -1);
  module.def("tensordot", nb::overload_cast<const Tensor&, const Tensor&, int64_t>(&tensordot),
             "x"_a, "y"_a, "axes"_a = 2);
  module.def(
      "tensordot",
      [](const Tensor& x, const Tensor& y, const std::pair<Numbers, Numbers>& axes) {
        return tensordot(x, y, to_extents(axes.first), to_extents(axes.second));
      },
      "x"_a, "y"_a, "axes"_a);
  module.def("_einsum", &einsum);
  module.def("syrk", &syrk, "a"_a, "c"_a = nb::none(), nb::kw_only(), "alpha"_a = 1.0,
             "beta"_a = 1.0, "transpose"_a = false);
}

}  // namespace

void bind_operations(nb::module_& module, nb::class_<Tensor>& tensor) {
  bind_elementwise(module);
  bind_operators(tensor);
  bind_creation(module);
  bind_contractions(module);
}

}  // namespace turnout::python

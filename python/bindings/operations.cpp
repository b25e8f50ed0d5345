#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using Reduction = Tensor (*)(const Tensor&, const Axes&, bool);
using Axis = std::optional<Integers>;

template <typename Pointer>
using Table = std::initializer_list<std::pair<const char*, Pointer>>;

Axes to_axes(const Axis& axis) { return axis ? Axes(to_extents(*axis)) : Axes(); }

/// For the functions whose axis may be left out only where there is no choice.
int64_t only_axis(const char* name, const Tensor& x, std::optional<int64_t> axis) {
  if (!axis && x.ndim() > 1) {
    fail(ErrorCode::invalid_argument, "{}: a tensor of {} dimensions needs an axis", name,
         x.ndim());
  }
  return axis.value_or(0);
}

#define TURNOUT_ROW(name) {#name, &turnout::name},

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, function] : Table<Unary>{TURNOUT_UNARY_FUNCTIONS(TURNOUT_ROW)}) {
    module.def(name, function);
  }
  for (const auto& [name, function] : Table<Binary>{TURNOUT_BINARY_FUNCTIONS(TURNOUT_ROW)}) {
    module.def(name, function);
  }
  module.def("where", &where);
  module.def("clip", &clip, "x"_a, "min"_a = nb::none(), "max"_a = nb::none());
  module.def("astype", &astype, "x"_a, "dtype"_a);
  module.def("_result_type", &result_type);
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
  }
  const Table<Binary> comparisons = {{"__eq__", equal},   {"__ne__", not_equal},
                                     {"__lt__", less},    {"__le__", less_equal},
                                     {"__gt__", greater}, {"__ge__", greater_equal}};
  for (const auto& [name, function] : comparisons) tensor.def(name, function, nb::is_operator());
  tensor.def("__neg__", Unary{negative})
      .def("__abs__", Unary{abs})
      .def("__pos__", [](const Tensor& x) { return x; })
      .def("__invert__", &bitwise_invert);
}

void bind_reductions(nb::module_& module) {
  for (const auto& [name, function] : Table<Reduction>{TURNOUT_REDUCTIONS(TURNOUT_ROW)}) {
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, bool keepdims) {
          return reduce(x, to_axes(axis), keepdims);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : Table<decltype(&var)>{{"var", var}, {"std", stddev}}) {
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, double correction, bool keepdims) {
          return reduce(x, to_axes(axis), correction, keepdims);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "correction"_a = 0.0, "keepdims"_a = false);
  }
  for (const auto& [name, function] :
       Table<decltype(&argmin)>{TURNOUT_ROW(argmin) TURNOUT_ROW(argmax)}) {
    module.def(name, function, "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  for (const auto& row :
       Table<decltype(&cumulative_sum)>{TURNOUT_ROW(cumulative_sum) TURNOUT_ROW(cumulative_prod)}) {
    module.def(
        row.first,
        [row](const Tensor& x, std::optional<int64_t> axis) {
          return row.second(x, only_axis(row.first, x, axis));
        },
        "x"_a, "axis"_a = nb::none());
  }
}

#undef TURNOUT_ROW

/// The package adds the standard's defaults and the device.
void bind_creation(nb::module_& module) {
  module.def(
      "_full",
      [](const Integers& shape, const Tensor& value, std::optional<DType> dtype) {
        return full(to_extents(shape), value, dtype);
      },
      "shape"_a, "value"_a, "dtype"_a.none());
  module.def("_full_like", &full_like);
  module.def("_eye", &eye);
  module.def("_arange", &arange);
  module.def("_linspace", &linspace);
}

void bind_manipulation(nb::module_& module) {
  const auto with_list = [&](const char* name, decltype(&reshape) function, const char* list) {
    module.def(
        name,
        [function](const Tensor& x, const Integers& integers) {
          return function(x, to_extents(integers));
        },
        "x"_a, nb::arg(list));
  };
  with_list("reshape", reshape, "shape");
  with_list("broadcast_to", broadcast_to, "shape");
  with_list("permute_dims", permute_dims, "axes");
  with_list("squeeze", squeeze, "axis");
  module.def("moveaxis", &moveaxis, "x"_a, "source"_a, "destination"_a);
  module.def("matrix_transpose", &matrix_transpose);
  module.def("expand_dims", &expand_dims, "x"_a, "axis"_a = 0);
  module.def(
      "flip", [](const Tensor& x, const Axis& axis) { return flip(x, to_axes(axis)); }, "x"_a,
      "axis"_a = nb::none());
  module.def("concat", &concat, "arrays"_a, "axis"_a = 0);
  module.def("stack", &stack, "arrays"_a, "axis"_a = 0);
  module.def("tril", &tril, "x"_a, "k"_a = 0);
  module.def("triu", &triu, "x"_a, "k"_a = 0);
  module.def("_pad", &pad);
  module.def(
      "take",
      [](const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
        return take(x, indices, only_axis("take", x, axis));
      },
      "x"_a, "indices"_a, "axis"_a = nb::none());
  module.def("take_along_axis", &take_along_axis, "x"_a, "indices"_a, "axis"_a = -1);
  module.def("index_add", &index_add, "x"_a, "indices"_a, "updates"_a, "axis"_a = 0);
}

}  // namespace

void bind_operations(nb::module_& module, nb::class_<Tensor>& tensor) {
  bind_elementwise(module);
  bind_operators(tensor);
  bind_reductions(module);
  bind_creation(module);
  bind_manipulation(module);
}

}  // namespace turnout::python

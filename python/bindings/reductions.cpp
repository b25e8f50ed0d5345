#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Reduction = Tensor (*)(const Tensor&, const Axes&, bool);

/// Runs `function` on `x` in the standard's `dtype`, which is also that of the result.
template <typename Function>
Tensor in_type(const Tensor& x, std::optional<DType> dtype, Function function) {
  return dtype ? astype(function(astype(x, *dtype)), *dtype) : function(x);
}

void bind_scans(nb::module_& module) {
  const auto bind = [&](const char* name, auto scan) {
    module.def(
        name,
        [scan](const Tensor& x, std::optional<int64_t> axis, std::optional<DType> dtype,
               bool include_initial, bool reverse) {
          return in_type(x, dtype, [&](const Tensor& typed) {
            return scan(typed, axis, CumulativeOptions{reverse, include_initial});
          });
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(),
        "include_initial"_a = false, "reverse"_a = false);
  };
  for (const auto& row :
       Table<decltype(&cumulative_sum)>{TURNOUT_ROW(cumulative_sum) TURNOUT_ROW(cumulative_prod)}) {
    bind(row.first, [row](const Tensor& x, std::optional<int64_t> axis, CumulativeOptions options) {
      return row.second(x, only_axis(row.first, x, axis), options);
    });
  }
  for (const auto& [name, function] : Table<decltype(&cumsum)>{{"cumsum", cumsum},
                                                               {"cumprod", cumprod},
                                                               {"nancumsum", nancumsum},
                                                               {"nancumprod", nancumprod}}) {
    bind(name, function);
  }
  for (const auto& row : Table<decltype(&cummin)>{{"cummin", cummin},
                                                  {"cummax", cummax},
                                                  {"nancummin", nancummin},
                                                  {"nancummax", nancummax}}) {
    module.def(
        row.first,
        [row](const Tensor& x, std::optional<int64_t> axis, bool reverse) {
          const auto [values, indices] = row.second(x, only_axis(row.first, x, axis), reverse);
          return to_tuple({values, indices});
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "reverse"_a = false);
  }
  module.def("diff", &diff, "x"_a, "n"_a = 1, "axis"_a = -1, "prepend"_a = nb::none(),
             "append"_a = nb::none());
}

}  // namespace

void bind_reductions(nb::module_& module) {
  for (const auto& [name, function] : Table<Reduction>{TURNOUT_REDUCTIONS(TURNOUT_ROW)}) {
    if (std::string_view(name) == "sum" || std::string_view(name) == "prod") continue;
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, bool keepdims) {
          return reduce(x, to_axes(axis), keepdims);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : Table<Reduction>{{"sum", sum}, {"prod", prod}}) {
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, std::optional<DType> dtype,
                            bool keepdims) {
          return in_type(x, dtype, [&](const Tensor& typed) {
            return reduce(typed, to_axes(axis), keepdims);
          });
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : Table<decltype(&var)>{
           {"var", var}, {"std", stddev}, {"nanvar", nanvar}, {"nanstd", nanstd}}) {
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, double correction, bool keepdims) {
          return reduce(x, to_axes(axis), correction, keepdims);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "correction"_a = 0.0, "keepdims"_a = false);
  }
  for (const auto& [name, function] : Table<decltype(&argmin)>{{"argmin", argmin},
                                                               {"argmax", argmax},
                                                               {"nanargmin", nanargmin},
                                                               {"nanargmax", nanargmax}}) {
    module.def(name, function, "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  bind_scans(module);
}

}  // namespace turnout::python

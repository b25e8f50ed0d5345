// Statistics, polynomials and the structure of matrices.
#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

NanPolicy to_policy(const char* name, std::string_view text) {
  if (text == "propagate") return NanPolicy::propagate;
  if (text == "omit") return NanPolicy::omit;
  if (text == "pairwise") return NanPolicy::pairwise;
  fail(ErrorCode::invalid_argument, "{}: nan_policy is propagate, omit or pairwise, not '{}'", name,
       text);
}

void bind_statistics(nb::module_& module) {
  module.def(
      "cov",
      [](nb::handle m, nb::handle y, bool rowvar, bool bias, std::optional<double> ddof,
         nb::handle fweights, nb::handle aweights, std::string_view nan_policy) {
        constexpr const char* name = "cov";
        const Tensor x = to_tensor(name, m);
        return cov(x, to_optional(name, y, x),
                   {rowvar, ddof.value_or(bias ? 0 : 1), to_optional(name, fweights, x),
                    to_optional(name, aweights, x), to_policy(name, nan_policy)});
      },
      "m"_a, "y"_a = nb::none(), "rowvar"_a = true, "bias"_a = false, "ddof"_a = nb::none(),
      "fweights"_a = nb::none(), "aweights"_a = nb::none(), nb::kw_only(),
      "nan_policy"_a = "propagate");
  module.def(
      "corrcoef",
      [](nb::handle m, nb::handle y, bool rowvar, nb::handle fweights, nb::handle aweights,
         std::string_view nan_policy) {
        constexpr const char* name = "corrcoef";
        const Tensor x = to_tensor(name, m);
        return corrcoef(x, to_optional(name, y, x),
                        {.rowvar = rowvar,
                         .fweights = to_optional(name, fweights, x),
                         .aweights = to_optional(name, aweights, x),
                         .nan_policy = to_policy(name, nan_policy)});
      },
      "x"_a, "y"_a = nb::none(), "rowvar"_a = true, nb::kw_only(), "fweights"_a = nb::none(),
      "aweights"_a = nb::none(), "nan_policy"_a = "propagate");
  module.def(
      "moments",
      [](const Tensor& x, const Axis& axis, double correction, bool keepdims) {
        const auto [mean, variance] = moments(x, to_axes(axis), correction, keepdims);
        return to_tuple({mean, variance});
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "correction"_a = 0.0, "keepdims"_a = false);
}

void bind_polynomials(nb::module_& module) {
  module.def(
      "polyval",
      [](nb::handle p, nb::handle x, const std::optional<Tensor>& center,
         const std::optional<Tensor>& scale) {
        const auto [coefficients, at] = to_tensors("polyval", p, x);
        return like_data(polyval(coefficients, at, center, scale), {p, x});
      },
      "p"_a, "x"_a, nb::kw_only(), "center"_a = nb::none(), "scale"_a = nb::none());
  module.def(
      "polyder", [](nb::handle p, int64_t m) { return polyder(to_tensor("polyder", p), m); }, "p"_a,
      "m"_a = 1);
  module.def(
      "polyder_product",
      [](nb::handle p, nb::handle q) {
        return like_data(std::apply(polyder_product, to_tensors("polyder_product", p, q)), {p, q});
      },
      "p"_a, "q"_a);
  module.def(
      "polyder_quotient",
      [](nb::handle p, nb::handle q) {
        const auto [numerator, denominator] =
            std::apply(polyder_quotient, to_tensors("polyder_quotient", p, q));
        return to_tuple({like_data(numerator, {p, q}), like_data(denominator, {p, q})});
      },
      "p"_a, "q"_a);
  module.def(
      "polyint",
      [](nb::handle p, int64_t m, nb::handle k) {
        const Tensor coefficients = to_tensor("polyint", p);
        return like_data(
            polyint(coefficients, m, to_optional("polyint", k, coefficients).value_or(0)), {p, k});
      },
      "p"_a, "m"_a = 1, "k"_a = nb::none());
}

}  // namespace

void bind_numerical(nb::module_& module) {
  module.def("nextafter", &nextafter);
  bind_statistics(module);
  bind_polynomials(module);
}

}  // namespace turnout::python

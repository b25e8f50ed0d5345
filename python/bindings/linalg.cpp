#include "turnout/linalg.h"

#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// A named tuple's class, which the module keeps alive.
nb::handle named_tuple(nb::module_& module, const char* name, const char* fields) {
  const nb::object type = nb::module_::import_("collections")
                              .attr("namedtuple")(name, fields, "module"_a = "turnout.linalg");
  module.attr(name) = type;
  return type.ptr();
}

bool is_upper(const char* name, const std::string& uplo) {
  if (uplo != "L" && uplo != "U" && uplo != "l" && uplo != "u")
    fail(ErrorCode::invalid_argument, "{}: UPLO must be L or U, not '{}'", name, uplo);
  return uplo == "U" || uplo == "u";
}

void bind_factorizations(nb::module_& module) {
  module.def("cholesky", &linalg::cholesky, "x"_a, nb::kw_only(), "upper"_a = false);
  module.def(
      "cholesky_ex",
      [type = named_tuple(module, "CholeskyResult", "L info")](const Tensor& x, bool upper) {
        const auto [factor, info] = linalg::cholesky_ex(x, upper);
        return type(factor, info);
      },
      "x"_a, nb::kw_only(), "upper"_a = false);
  module.def(
      "lu",
      [type = named_tuple(module, "LUResult", "P L U")](const Tensor& x, bool p_indices) {
        const auto [p, l, u] = linalg::lu(x, p_indices);
        return type(p, l, u);
      },
      "x"_a, nb::kw_only(), "p_indices"_a = false);
  module.def(
      "qr",
      [plain = named_tuple(module, "QRResult", "Q R"),
       pivoted = named_tuple(module, "PivotedQRResult", "Q R P")](
          const Tensor& x, const std::string& mode, bool pivoting) -> nb::object {
        const auto [q, r, p] = linalg::qr(x, mode, pivoting);
        if (q) return p ? pivoted(*q, r, *p) : plain(*q, r);
        return p ? nb::object(nb::make_tuple(r, *p)) : nb::cast(r);
      },
      "x"_a, "mode"_a = "reduced", nb::kw_only(), "pivoting"_a = false);
  module.def(
      "eig",
      [plain = named_tuple(module, "EigResult", "eigenvalues eigenvectors"),
       both = named_tuple(module, "LeftEigResult", "eigenvalues left_eigenvectors eigenvectors")](
          const Tensor& x, bool left) {
        const auto [values, vectors, others] = linalg::eig(x, left);
        return others ? both(values, *others, vectors) : plain(values, vectors);
      },
      "x"_a, nb::kw_only(), "left"_a = false);
  module.def("eigvals", &linalg::eigvals, "x"_a);
  module.def(
      "eigh",
      [type = named_tuple(module, "EighResult", "eigenvalues eigenvectors")](
          const Tensor& x, const std::string& uplo) {
        const linalg::EigenResult found = linalg::eigh(x, is_upper("eigh", uplo));
        return type(found.eigenvalues, found.eigenvectors);
      },
      "x"_a, "UPLO"_a = "L");
  module.def(
      "eigvalsh",
      [](const Tensor& x, const std::string& uplo) {
        return linalg::eigvalsh(x, is_upper("eigvalsh", uplo));
      },
      "x"_a, "UPLO"_a = "L");
  module.def(
      "svd",
      [type = named_tuple(module, "SVDResult", "U S Vh")](const Tensor& x, bool full_matrices) {
        const auto [u, s, vh] = linalg::svd(x, full_matrices);
        return type(u, s, vh);
      },
      "x"_a, "full_matrices"_a = true);
  module.def("svdvals", &linalg::svdvals, "x"_a);
}

void bind_solvers(nb::module_& module) {
  module.def(
      "solve",
      [](const Tensor& a, const Tensor& b, const std::string& assume_a, bool lower, bool left) {
        return linalg::solve(a, b, {assume_a, lower, left});
      },
      "a"_a, "b"_a, nb::kw_only(), "assume_a"_a = "general", "lower"_a = false, "left"_a = true);
  module.def(
      "solve_triangular",
      [](const Tensor& a, const Tensor& b, const std::variant<int64_t, std::string>& trans,
         bool lower, bool unit_diagonal, bool left) {
        char letter = '?';
        if (const auto* text = std::get_if<std::string>(&trans); text && text->size() == 1)
          letter = text->front();
        if (const auto* number = std::get_if<int64_t>(&trans);
            number && *number >= 0 && *number < 3)
          letter = "NTC"[*number];
        return linalg::solve_triangular(a, b, {letter, lower, unit_diagonal, left});
      },
      "a"_a, "b"_a, "trans"_a = 0, "lower"_a = false, "unit_diagonal"_a = false, nb::kw_only(),
      "left"_a = true);
  module.def(
      "cho_solve",
      [](const std::pair<Tensor, bool>& factor, const Tensor& b) {
        return linalg::cho_solve(factor.first, factor.second, b);
      },
      "c_and_lower"_a, "b"_a);
  module.def("expm", &linalg::expm, "x"_a);
  module.def("inv", &linalg::inv, "x"_a);
  module.def("det", &linalg::det, "x"_a);
  module.def(
      "slogdet",
      [type = named_tuple(module, "SlogdetResult", "sign logabsdet")](const Tensor& x) {
        const auto [sign, logarithm] = linalg::slogdet(x);
        return type(sign, logarithm);
      },
      "x"_a);
  module.def("pinv", &linalg::pinv, "x"_a, nb::kw_only(), "rtol"_a = nb::none());
  module.def("matrix_rank", &linalg::matrix_rank, "x"_a, nb::kw_only(), "rtol"_a = nb::none());
  module.def(
      "lstsq",
      [type = named_tuple(module, "LstsqResult", "solution residuals rank singular_values")](
          const Tensor& a, const Tensor& b, const std::optional<Tensor>& rcond) {
        const auto [solution, residuals, rank, values] = linalg::lstsq(a, b, rcond);
        return type(solution, residuals, rank, values);
      },
      "a"_a, "b"_a, "rcond"_a = nb::none());
}

void bind_norms_and_products(nb::module_& module) {
  using Order = std::optional<linalg::Order>;
  module.def(
      "vector_norm",
      [](const Tensor& x, const Axis& axis, bool keepdims, double ord) {
        return linalg::vector_norm(x, to_axes(axis), keepdims, ord);
      },
      "x"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false, "ord"_a = 2);
  module.def(
      "matrix_norm",
      [](const Tensor& x, bool keepdims, const Order& ord) {
        return linalg::matrix_norm(x, keepdims, ord.value_or("fro"));
      },
      "x"_a, nb::kw_only(), "keepdims"_a = false, "ord"_a.none() = "fro");
  module.def(
      "norm",
      [](const Tensor& x, const Order& ord, const Axis& axis, bool keepdims) {
        return linalg::norm(x, ord, to_axes(axis), keepdims);
      },
      "x"_a, "ord"_a = nb::none(), "axis"_a = nb::none(), "keepdims"_a = false);
  module.def(
      "cond", [](const Tensor& x, const Order& p) { return linalg::cond(x, p.value_or(2.0)); },
      "x"_a, "p"_a = nb::none());
  module.def("rcond", &linalg::rcond, "x"_a, "p"_a = 1.0);
  module.def("cross", &linalg::cross, "x"_a, "y"_a, nb::kw_only(), "axis"_a = -1);
  module.def("diagonal", &linalg::diagonal, "x"_a, nb::kw_only(), "offset"_a = 0);
  module.def("trace", &linalg::trace, "x"_a, nb::kw_only(), "offset"_a = 0, "dtype"_a = nb::none());
  module.def("matrix_power", &linalg::matrix_power, "x"_a, "n"_a);
  module.def("outer", &linalg::outer, "x"_a, "y"_a);
}

void bind_structure(nb::module_& module) {
  for (const auto& [name, function] : Table<decltype(&linalg::issymmetric)>{
           {"issymmetric", linalg::issymmetric}, {"ishermitian", linalg::ishermitian}}) {
    module.def(
        name,
        [test = function](const Tensor& x, std::optional<double> atol, std::optional<double> rtol,
                          bool skew) { return test(x, {atol, rtol, skew}); },
        "a"_a, "atol"_a = nb::none(), "rtol"_a = nb::none(), nb::kw_only(), "skew"_a = false);
  }
  module.def(
      "bandwidth",
      [](const Tensor& x) {
        const auto [lower, upper] = linalg::bandwidth(x);
        return to_tuple({lower, upper});
      },
      "a"_a);
  module.def("reverse_cuthill_mckee", &linalg::reverse_cuthill_mckee, "graph"_a,
             "symmetric_mode"_a = false, WithoutGil());
}

}  // namespace

void bind_linalg(nb::module_& module) {
  nb::module_ functions = module.def_submodule("_linalg");
  bind_factorizations(functions);
  bind_solvers(functions);
  bind_structure(functions);
  bind_norms_and_products(functions);
  for (const char* name : {"matmul", "matrix_transpose", "tensordot", "vecdot"})
    functions.attr(name) = module.attr(name);

  module.def(
      "polyfit",
      [type = named_tuple(functions, "PolyfitResult",
                          "coefficients residuals rank singular_values rcond")](
          const Tensor& x, const Tensor& y, int64_t deg, std::optional<double> rcond, bool full,
          const std::optional<Tensor>& w) -> nb::object {
        const PolyfitResult fit = polyfit(x, y, deg, rcond, w);
        if (!full) return nb::cast(fit.coefficients);
        return type(fit.coefficients, square(fit.residual_norm), fit.rank, fit.singular_values,
                    fit.rcond);
      },
      "x"_a, "y"_a, "deg"_a, "rcond"_a = nb::none(), "full"_a = false, "w"_a = nb::none());
  module.def(
      "polyfit_ex",
      [type = named_tuple(functions, "PolyfitDetails",
                          "coefficients r degrees_of_freedom residual_norm center scale")](
          const Tensor& x, const Tensor& y, int64_t deg, std::optional<double> rcond,
          const std::optional<Tensor>& w, bool centered) {
        const auto [coefficients, r, freedom, norm, center, scale] =
            polyfit_ex(x, y, deg, rcond, w, centered);
        return type(coefficients, r, freedom, norm, center, scale);
      },
      "x"_a, "y"_a, "deg"_a, "rcond"_a = nb::none(), "w"_a = nb::none(), nb::kw_only(),
      "centered"_a = false);
}

}  // namespace turnout::python

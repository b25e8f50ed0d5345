// The attributes of a tensor, and its conversion to Python's own types.
#include <fmt/ranges.h>

#include "lazy/evaluation.h"
#include "lazy/ranks.h"
#include "lazy/scope.h"
#include "lazy/state.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

int64_t length(const Tensor& x) {
  if (x.ndim() == 0) throw nb::type_error("a tensor of no dimensions has no length");
  return x.shape()[0];
}

/// Tensor::item() gives a double, which cannot hold every 64-bit integer.
nb::object item(const Tensor& x) {
  if (x.size() != 1) {
    fail(ErrorCode::invalid_argument, "item: a tensor of shape {} is not one element", x.shape());
  }
  if (is_pair(x.dtype())) return nb::cast(x).attr("numpy")().attr("item")();
  const Array array = read(x);
  if (is_float(x.dtype()) || is_float8(x.dtype())) return nb::float_(array.real(0));
  if (x.dtype() == DType::boolean) return nb::bool_(array.integer(0) != 0);
  if (is_unsigned(x.dtype())) return nb::int_(static_cast<uint64_t>(array.integer(0)));
  return nb::int_(array.integer(0));
}

nb::object as_number(const Tensor& x) {
  lazy::expect_readable(
      x, "float, int and the math module need a number, so use astype and Turnout's functions");
  return item(x);
}

std::string represent(const Tensor& x) {
  if (is_quantized(x.dtype())) {
    return fmt::format("Tensor(shape={}, dtype={}, device='{}')", x.shape(), x.dtype(), x.device());
  }
  // print() and debuggers should work inside a transform, and after a donation.
  const lazy::State& state = *x.state();
  std::string values;
  if (state.sharding) {
    // Its values would take a collective, and often only one rank prints.
    values = fmt::format("<sharded along axis {}>, shape={}", state.sharding->axis, x.shape());
  } else if (state.level != 0 || (x.is_evaluated() && !state.value && !state.number)) {
    values = fmt::format("<{}>, shape={}", state.level != 0 ? "traced" : "donated", x.shape());
  } else {
    const Tensor shown =
        x.dtype() == DType::bf16 || is_float8(x.dtype()) ? astype(x, DType::f32) : x;
    values = nb::cast<std::string>(call_in("numpy", "array2string", nb::cast(shown).attr("numpy")(),
                                           "separator"_a = ", ", "prefix"_a = "Tensor("));
  }
  return fmt::format("Tensor({}, dtype={}, device='{}')", values, python_name(x.dtype()),
                     x.device());
}

}  // namespace

void detach(Tensor& x) {
  if (lazy::is_sharded(x)) {
    const Tensor& part = lazy::part_of(x);
    if (x.state().use_count() == 1 && part.state().use_count() <= 1 + part.state()->readers) return;
    Tensor own = part;
    detach(own);
    x = lazy::with_part(x, std::move(own));
    return;
  }
  if (x.state().use_count() <= 1 + x.state()->readers || x.state()->level != 0) return;
  if (!x.is_evaluated()) {
    const ReleasedGil released;
    lazy::evaluate({x}, lazy::Waiting::on_the_cpu);
  }
  if (x.state()->value) x = lazy::holding(lazy::value_of(x), x.state()->pin);
}

nb::class_<Tensor> bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "An array, computed when it is read.");
  tensor
      .def_prop_ro("shape",
                   [](const Tensor& x) -> Tuple<int> { return nb::tuple(nb::cast(x.shape())); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("is_pinned", &Tensor::is_pinned)
      .def_prop_ro("is_evaluated", &Tensor::is_evaluated)
      .def_prop_ro("mT", &matrix_transpose)
      .def_prop_ro("T",
                   [](const Tensor& x) {
                     if (x.ndim() != 2) {
                       fail(ErrorCode::invalid_argument,
                            "T: shape {} is not a matrix; use mT or permute_dims", x.shape());
                     }
                     return matrix_transpose(x);
                   })
      .def(
          "to_device",
          [](const Tensor& x, const std::string& device, nb::handle stream) {
            if (!stream.is_none())
              fail(ErrorCode::unsupported, "to_device: there are no streams to choose");
            return x.to(device);
          },
          "device"_a, nb::kw_only(), "stream"_a = nb::none(), WithoutGil(),
          "The same value, pinned to `device`. This computes it.")
      .def("item", &item, "Computes the only element, and returns it as a Python number.")
      .def(
          "__array_namespace__",
          [](const Tensor&, const std::optional<std::string>& version) {
            const nb::module_ package = nb::module_::import_("turnout");
            const auto latest = nb::cast<std::string>(package.attr("__array_api_version__"));
            if (version &&
                (*version < "2021.12" || *version > latest || !version->ends_with(".12")))
              throw nb::value_error(
                  fmt::format("unsupported array API version '{}'", *version).c_str());
            return package;
          },
          nb::kw_only(), "api_version"_a = nb::none())
      .def("__len__", &length)
      .def("__iter__",
           [](const Tensor& x) {
             const nb::module_ builtins = nb::module_::import_("builtins");
             return builtins.attr("map")(nb::cast(x).attr("__getitem__"),
                                         builtins.attr("range")(length(x)));
           })
      .def("__bool__",
           [](const Tensor& x) {
             lazy::expect_readable(
                 x, "Python's if, while, and, or cannot test it, so use where, cond or while_loop");
             return nb::bool_(item(x));
           })
      .def("__float__", [](const Tensor& x) { return nb::float_(as_number(x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(as_number(x)); })
      .def("__index__",
           [](const Tensor& x) {
             if (x.ndim() != 0 || !is_integer(x.dtype())) {
               throw nb::type_error("only an integer tensor of no dimensions is an index");
             }
             lazy::expect_readable(x,
                                   "it cannot be a size or count, nor index a list, so pass a "
                                   "Python int, or index a tensor");
             return item(x);
           })
      .def("__format__",
           [](const Tensor& x, const nb::str& format) -> nb::object {
             if (nb::len(format) == 0) return nb::cast(represent(x));
             return item(x).attr("__format__")(format);
           })
      .def("__copy__", [](const Tensor& x) { return x; })
      .def("__deepcopy__", [](const Tensor& x, nb::handle) { return x; })
      .def("__repr__", &represent);
  module.def("_is_traced", [](const Tensor& x) { return x.state()->level != 0; });
  module.def("_is_innermost", [](const Tensor& x) {
    const lazy::Scope* const scope = lazy::Scope::innermost();
    return scope && x.state()->level == scope->level;
  });
  module.def("_detach", [](const nb::list& objects) {
    for (const nb::handle object : objects) detach(nb::cast<Tensor&>(object));
  });
  module.def("_rebind", [](Tensor& x, const Tensor& value) {
    const bool differs = x.state() != value.state();
    if (differs) x = value;
    return differs;
  });
  // == compares elements.
  tensor.attr("__hash__") = nb::none();
  return tensor;
}

}  // namespace turnout::python

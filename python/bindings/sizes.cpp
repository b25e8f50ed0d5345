// An open size, as an entry of `shape` is under `compile` and under `jit` with `symbolic`.
#include "lazy/questions.h"
#include "lazy/scope.h"
#include "ops/elementwise/checks.h"
#include "ops/elementwise/promotion.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// nanobind and NumPy answer a failed conversion with a TypeError of their own, which does not name
/// the size.
thread_local std::string last_refusal;

int64_t to_number(const OpenSize& size) {
  try {
    return size.value;
  } catch (const Error& error) {
    last_refusal = error.what();
    throw;
  }
}

/// For what Sizes cannot express. Under `jit` a guard makes it a plain number.
nb::object as_real(const Integer& integer) {
  const std::optional<int64_t> number = as_number(integer);
  return number ? nb::cast(*number) : nb::cast(weak_float(integer));
}

nb::object to_python(const Truth& truth) {
  const bool is_settled = truth.zero().is_constant() || lazy::Scope::guards();
  return is_settled ? nb::cast(static_cast<bool>(truth)) : nb::cast(OpenTruth{truth});
}

/// Gives nothing where the result is no integer.
using Exact = std::optional<nb::object> (*)(const Integer& a, const Integer& b);

template <Size (*divide)(const Size&, const Size&)>
std::optional<nb::object> divided(const Integer& a, const Integer& b) {
  require(b != 0, "division of {} by 0", a);
  return nb::cast(Integer(divide(a, b)));
}

std::optional<nb::object> power(const Integer& base, const Integer& exponent) {
  if (!exponent.is_constant() || exponent < 0 || exponent > 64) return std::nullopt;
  return nb::cast(Integers(exponent.value(), base).product());
}

void bind_operator(nb::class_<OpenSize>& size, const char* name, Exact exact, bool is_reflected) {
  const auto apply = [=](const OpenSize& self, nb::handle other) -> nb::object {
    if (nb::isinstance<Tensor>(other) || PyNumber_Check(other.ptr()) == 0)
      return nb::borrow(Py_NotImplemented);
    const nb::object integral = nb::module_::import_("numbers").attr("Integral");
    nb::object operand = nb::borrow(other);
    if (Integer integer; nb::isinstance(other, integral) && nb::try_cast(other, integer)) {
      if (auto result = is_reflected ? exact(integer, self.value) : exact(self.value, integer))
        return *result;
      operand = as_real(integer);
    }
    const nb::object function = nb::module_::import_("operator").attr(name);
    const nb::object own = as_real(self.value);
    return is_reflected ? function(operand, own) : function(own, operand);
  };
  size.def(fmt::format("__{}{}__", is_reflected ? "r" : "", name).c_str(), apply, nb::arg().none());
}

#define TURNOUT_EXACT(convert, formula) \
  [](const Integer& a, const Integer& b) { return std::optional(convert(formula)); }

void bind_operators(nb::class_<OpenSize>& size) {
  const Table<Exact> arithmetic = {
      {"add", TURNOUT_EXACT(nb::cast, a + b)},
      {"sub", TURNOUT_EXACT(nb::cast, a - b)},
      {"mul", TURNOUT_EXACT(nb::cast, (a * b))},
      {"floordiv", divided<floor_divide>},
      {"mod", divided<modulo>},
      {"pow", power},
      {"truediv", [](const Integer&, const Integer&) { return std::optional<nb::object>(); }}};
  for (const auto& [name, exact] : arithmetic) {
    for (const bool is_reflected : {false, true}) bind_operator(size, name, exact, is_reflected);
  }
  const Table<Exact> comparisons = {
      {"eq", TURNOUT_EXACT(to_python, a == b)}, {"ne", TURNOUT_EXACT(to_python, a != b)},
      {"lt", TURNOUT_EXACT(to_python, a < b)},  {"le", TURNOUT_EXACT(to_python, a <= b)},
      {"gt", TURNOUT_EXACT(to_python, a > b)},  {"ge", TURNOUT_EXACT(to_python, a >= b)}};
  for (const auto& [name, exact] : comparisons) bind_operator(size, name, exact, false);
  size.def("__neg__", [](const OpenSize& self) { return -self.value; })
      .def("__pos__", [](const OpenSize& self) { return self.value; })
      .def("__abs__", [](const OpenSize& self) { return Integer(max(self.value, -self.value)); });
}

#undef TURNOUT_EXACT

}  // namespace

void bind_sizes(nb::module_& module) {
  nb::class_<OpenSize> size(module, "Size", "An integer that only a run knows.");
  bind_operators(size);
  size.def("__index__", &to_number)
      .def("__int__", &to_number)
      .def("__round__",
           [](const OpenSize& self, const nb::args& digits) {
             return nb::int_(to_number(self)).attr("__round__")(*digits);
           })
      .def("__float__", [](const OpenSize& self) { return static_cast<double>(to_number(self)); })
      .def("__hash__", [](const OpenSize& self) { return nb::hash(nb::int_(to_number(self))); })
      .def("__bool__", [](const OpenSize& self) { return static_cast<bool>(self.value != 0); })
      .def("__repr__",
           [](const OpenSize& self) {
             const std::optional<int64_t> number = as_number(self.value);
             return number ? std::to_string(*number) : self.value.text();
           })
      .def("__copy__", [](const OpenSize& self) { return self; })
      .def("__deepcopy__", [](const OpenSize& self, nb::handle) { return self; })
      // Whatever else an int can do needs the number.
      .def("__getattr__",
           [](const OpenSize& self, const nb::str& name) -> nb::object {
             if (!nb::hasattr(nb::int_(0), name)) throw nb::attribute_error(name.c_str());
             return nb::int_(to_number(self)).attr(name);
           })
      .def("__array__", [](const OpenSize& self, const nb::args&, const nb::kwargs&) {
        return call_in("numpy", "array", to_number(self));
      });
  for (const std::string_view name : {"lshift", "rshift", "and", "or", "xor", "divmod", "rlshift",
                                      "rrshift", "rand", "ror", "rxor", "rdivmod", "format"}) {
    const std::string method = fmt::format("__{}__", name);
    size.def(method.c_str(), [=](const OpenSize& self, nb::handle other) -> nb::object {
      if (nb::isinstance<Tensor>(other)) return nb::borrow(Py_NotImplemented);
      if (nb::isinstance<nb::str>(other) && nb::len(other) == 0) return nb::repr(nb::cast(self));
      return nb::int_(to_number(self)).attr(method.c_str())(other);
    });
  }
  size.attr("__array_priority__") = 100;  // so that NumPy's operators defer to these
  nb::module_::import_("numbers").attr("Integral").attr("register")(size);

  nb::class_<OpenTruth>(module, "Condition", "A comparison of sizes, for `cond` and `where`.")
      .def("__bool__", [](const OpenTruth& self) { return static_cast<bool>(self.value); })
      .def("__invert__", [](const OpenTruth& self) { return to_python(!self.value); })
      .def("__and__", [](const OpenTruth& self, const Tensor& y) { return self.value & y; })
      .def("__rand__", [](const OpenTruth& self, const Tensor& y) { return self.value & y; })
      .def("__or__", [](const OpenTruth& self, const Tensor& y) { return self.value | y; })
      .def("__ror__", [](const OpenTruth& self, const Tensor& y) { return self.value | y; })
      .def("__eq__", [](const OpenTruth& self, const Tensor& y) { return Tensor(self.value) == y; })
      .def("__ne__",
           [](const OpenTruth& self, const Tensor& y) { return Tensor(self.value) != y; });
  module.def("_either", [](const OpenTruth& a, const OpenTruth& b) {
    return to_python(either(a.value, b.value));
  });
  module.def("_unless_any", &unless_any);
  module.def("_require", [](const OpenTruth& holds, std::string_view message) {
    require(holds.value, "{}", message);
  });
  module.def("_take_refusal", [] { return std::exchange(last_refusal, {}); });
}

}  // namespace turnout::python

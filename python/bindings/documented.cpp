// `inspect` cannot read the signature of a nanobind function, but it can that of a built-in one. So
// each public function stands behind a built-in, which adds a few nanoseconds to a call.
#include <forward_list>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

struct Builtin {
  std::string name, text;
  PyMethodDef definition{};
};

PyObject*& target_of(PyObject* holder) {
  return *static_cast<PyObject**>(PyModule_GetState(holder));
}

PyObject* forward(PyObject* holder, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  return PyObject_Vectorcall(target_of(holder), arguments, count, names);
}

/// `text` begins with the signature, as CPython expects it. Nothing here is ever freed.
nb::object documented(nb::handle function, const std::string& name, const std::string& text,
                      const nb::str& module, bool is_method) {
  // A built-in whose first argument is a module prints and pickles as a plain function.
  static PyModuleDef holding = {PyModuleDef_HEAD_INIT, "turnout._core", nullptr, sizeof(PyObject*)};
  static auto* const all = new std::forward_list<Builtin>;
  const auto checked = [](PyObject* made) {
    if (!made) throw nb::python_error();
    return nb::steal(made);
  };
  const nb::object holder = checked(PyModule_Create(&holding));
  target_of(holder.ptr()) = function.inc_ref().ptr();
  Builtin& own = all->emplace_front(Builtin{name, text});
  // NOLINTNEXTLINE(bugprone-casting-through-void): the flags tell CPython the true type
  const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&forward));
  own.definition = {own.name.c_str(), entry, METH_FASTCALL | METH_KEYWORDS, own.text.c_str()};
  const nb::object builtin =
      checked(PyCFunction_NewEx(&own.definition, holder.ptr(), module.ptr()));
  return is_method ? checked(PyInstanceMethod_New(builtin.ptr())) : builtin;
}

}  // namespace

void bind_documented(nb::module_& module) { module.def("_documented", &documented); }

}  // namespace turnout::python

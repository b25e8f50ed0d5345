// `inspect` cannot read the signature of a nanobind function, but it can that of a built-in one. So
// each public function stands behind a built-in, which adds a few nanoseconds to a call.
#include <array>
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

nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

/// A built-in in a class, which binds to an instance as a Python function does.
struct Method {
  PyObject head;
  PyObject* builtin;
};

nb::object as_method(const nb::object& builtin) {
  static PyObject* const bound_type =
      nb::module_::import_("types").attr("MethodType").inc_ref().ptr();
  const descrgetfunc get = [](PyObject* self, PyObject* instance, PyObject*) {
    PyObject* function = reinterpret_cast<Method*>(self)->builtin;
    if (!instance) return Py_NewRef(function);
    const std::array arguments = {function, instance};
    return PyObject_Vectorcall(bound_type, arguments.data(), arguments.size(), nullptr);
  };
  static std::array<PyType_Slot, 2> slots = {{{Py_tp_descr_get, reinterpret_cast<void*>(get)}, {}}};
  static PyType_Spec spec = {"turnout._core.Method", sizeof(Method), 0,
                             Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  static auto* const type =
      reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
  nb::object method = checked(PyType_GenericAlloc(type, 0));
  reinterpret_cast<Method*>(method.ptr())->builtin = builtin.inc_ref().ptr();
  return method;
}

/// `text` begins with the signature, as CPython expects it. Nothing here is ever freed.
nb::object documented(nb::handle function, const std::string& name, const std::string& text,
                      const nb::str& module, bool is_method) {
  // A built-in whose first argument is a module prints and pickles as a plain function.
  static PyModuleDef holding = {PyModuleDef_HEAD_INIT, "turnout._core", nullptr, sizeof(PyObject*)};
  static auto* const all = new std::forward_list<Builtin>;
  const nb::object holder = checked(PyModule_Create(&holding));
  target_of(holder.ptr()) = function.inc_ref().ptr();
  Builtin& own = all->emplace_front(Builtin{name, text});
  // NOLINTNEXTLINE(bugprone-casting-through-void): the flags tell CPython the true type
  const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&forward));
  own.definition = {own.name.c_str(), entry, METH_FASTCALL | METH_KEYWORDS, own.text.c_str()};
  const nb::object builtin =
      checked(PyCFunction_NewEx(&own.definition, holder.ptr(), module.ptr()));
  return is_method ? as_method(builtin) : builtin;
}

}  // namespace

void bind_documented(nb::module_& module) { module.def("_documented", &documented); }

}  // namespace turnout::python

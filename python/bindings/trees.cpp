// Calls on the commonest arguments that run no Python code, which would take longer than a GPU
// takes to accept the work.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "api/jit.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Tensors, numbers, strings and None, in plain tuples, lists and dicts.
class PlainTree {
 public:
  /// False if `tree` has anything else.
  bool add(nb::handle tree, int depth = 0) {
    static const nb::handle tensor_type = nb::type<Tensor>();
    PyObject* const object = tree.ptr();
    if (tree.type().is(tensor_type)) return add_leaf('t', tree);
    if (PyFloat_CheckExact(object)) return add_leaf('f', tree);
    if (tree.is_none()) return note('n', 0);
    if (PyBool_Check(object)) return note('b', object == Py_True ? 1 : 0);
    if (int64_t number = 0; PyLong_CheckExact(object))
      return nb::try_cast(tree, number) && note('i', number);
    if (PyUnicode_CheckExact(object)) return add_text(object);
    constexpr int deepest = 32;  // a list may hold itself
    return depth < deepest && add_children(object, depth + 1);
  }

  /// Equal for trees that differ only in their leaves.
  nb::bytes key() const { return nb::bytes(key_.data(), key_.size()); }

  Tensors tensors() const {
    Tensors all;
    all.reserve(leaves.size());
    for (const nb::object& leaf : leaves) {
      all.push_back(PyFloat_CheckExact(leaf.ptr()) ? Tensor(PyFloat_AsDouble(leaf.ptr()))
                                                   : *nb::inst_ptr<Tensor>(leaf));
    }
    return all;
  }

  std::vector<nb::object> leaves;  // the tensors and floats, in the order of insertion

 private:
  bool note(char kind, int64_t number) {
    key_ += kind;
    key_.append(reinterpret_cast<const char*>(&number), sizeof number);
    return true;
  }

  bool add_leaf(char kind, nb::handle leaf) {
    key_ += kind;
    leaves.push_back(nb::borrow(leaf));
    return true;
  }

  bool add_text(PyObject* object) {
    Py_ssize_t size = 0;
    const char* const text = PyUnicode_AsUTF8AndSize(object, &size);
    if (!text) PyErr_Clear();  // it has a lone surrogate
    if (!text) return false;
    note('s', size);
    key_.append(text, size);
    return true;
  }

  bool add_children(PyObject* object, int depth) {
    if (PyDict_CheckExact(object)) {
      note('d', PyDict_Size(object));
      PyObject* name = nullptr;
      PyObject* value = nullptr;
      for (Py_ssize_t place = 0; PyDict_Next(object, &place, &name, &value) != 0;) {
        if (!PyUnicode_CheckExact(name) || !add_text(name) || !add(value, depth)) return false;
      }
      return true;
    }
    const bool is_tuple = PyTuple_CheckExact(object);
    if (!is_tuple && !PyList_CheckExact(object)) return false;
    const Py_ssize_t size = is_tuple ? PyTuple_Size(object) : PyList_Size(object);
    note(is_tuple ? 'u' : 'l', size);
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!add(is_tuple ? PyTuple_GetItem(object, i) : PyList_GetItem(object, i), depth))
        return false;
    }
    return true;
  }

  std::string key_;
};

/// Makes the call if `shortcuts` knows such arguments. Otherwise it gives `shortcuts` itself.
nb::object replay(const nb::dict& shortcuts, nb::handle args, nb::handle kwargs) {
  PlainTree tree;
  if (!tree.add(args) || !tree.add(kwargs)) return shortcuts;
  const auto shortcut = nb::borrow<nb::tuple>(PyDict_GetItem(shortcuts.ptr(), tree.key().ptr()));
  if (!shortcut.is_valid()) return shortcuts;
  auto& jitted = nb::cast<Jitted&>(shortcut[0]);
  const nb::object record = shortcut[1];
  if (!shortcut[3].is_none()) {
    const std::vector<nb::object> inserted = std::exchange(tree.leaves, {});
    for (const nb::handle place : nb::borrow<nb::list>(shortcut[3]))
      tree.leaves.push_back(inserted.at(nb::cast<std::size_t>(place)));
  }
  for (const nb::handle place : nb::borrow<nb::list>(shortcut[4])) {
    const nb::object& donated = tree.leaves.at(nb::cast<std::size_t>(place));
    if (!PyFloat_CheckExact(donated.ptr())) detach(*nb::inst_ptr<Tensor>(donated));
  }
  const Tensors arguments = tree.tensors();
  const auto trace = [&](const Tensors& placeholders) {
    const HeldGil held;
    return nb::cast<Jitted::Tagged>(call_python(record, placeholders));
  };
  auto [outputs, tag] = [&] {
    const ReleasedGil released;
    return jitted.call(trace, arguments);
  }();
  const nb::object result = nb::borrow<nb::list>(shortcut[2])[tag];
  if (result[0].is_none()) return nb::cast(std::move(outputs[0]));
  return call_python(result[1], std::move(outputs));
}

}  // namespace

void bind_trees(nb::module_& module) {
  module.def("_replay", &replay);
  module.def("_plain_key", [](nb::handle args, nb::handle kwargs) {
    PlainTree tree;
    return tree.add(args) && tree.add(kwargs) ? std::optional(tree.key()) : std::nullopt;
  });
  module.def("_eval_plain", [](nb::handle trees, bool wait) {
    PlainTree tree;
    if (!tree.add(trees)) return false;
    const Tensors tensors = tree.tensors();
    const ReleasedGil released;
    eval(tensors, wait);
    return true;
  });
}

}  // namespace turnout::python

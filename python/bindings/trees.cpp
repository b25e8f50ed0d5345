// Flattens the commonest arguments without running Python code, which would take longer than a GPU
// takes to accept a call.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Tensors and floats, in the order in which they were inserted.
class Flattener {
 public:
  /// False for anything but tensors, numbers, strings and None in plain tuples, lists and dicts.
  bool add(nb::handle tree, int depth) {
    constexpr int deepest = 32;  // a list may hold itself
    PyObject* const object = tree.ptr();
    const nb::handle type = tree.type();
    key.append(type);
    if (type.is(tensor_type_)) return leaves.append(tree), true;
    if (PyFloat_CheckExact(object)) return leaves.append(Tensor(PyFloat_AsDouble(object))), true;
    if (tree.is_none() || PyBool_Check(object) || PyLong_CheckExact(object) ||
        PyUnicode_CheckExact(object))
      return key.append(tree), true;
    const bool is_dict = PyDict_CheckExact(object);
    if (depth == deepest || !(is_dict || PyTuple_CheckExact(object) || PyList_CheckExact(object)))
      return false;
    key.append(nb::len(tree));
    for (const nb::handle child : tree) {
      if (is_dict && !PyUnicode_CheckExact(child.ptr())) return false;
      if (is_dict) key.append(child);
      if (!add(is_dict ? nb::handle(PyDict_GetItem(object, child.ptr())) : child, depth + 1))
        return false;
    }
    return true;
  }

  nb::list key, leaves;

 private:
  nb::handle tensor_type_ = nb::type<Tensor>();
};

}  // namespace

void bind_trees(nb::module_& module) {
  using Flat = std::pair<Tuple<nb::object>, nb::typed<nb::list, Tensor>>;
  module.def("_plain_leaves", [](nb::handle tree) -> std::optional<Flat> {
    Flattener flat;
    if (!flat.add(tree, 0)) return std::nullopt;
    return Flat(nb::tuple(flat.key), std::move(flat.leaves));
  });
}

}  // namespace turnout::python

#include "ops/arrays/assignment.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Clamps what lies beyond 64 bits, as Python's sequences do.
Integer to_position(nb::handle object) {
  if (!PyLong_CheckExact(object.ptr()) && nb::isinstance<OpenSize>(object))
    return nb::cast<Integer>(object);
  const int64_t position = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (position == -1 && PyErr_Occurred()) throw nb::python_error();
  return std::max(position, -std::numeric_limits<int64_t>::max());
}

Index to_index(nb::handle key) {
  if (key.is_none()) return NewAxis{};
  if (key.is(nb::ellipsis())) return Ellipsis{};
  if (nb::isinstance<nb::slice>(key)) {
    const auto part = [&](const char* name) -> std::optional<Integer> {
      const nb::object value = key.attr(name);
      if (value.is_none()) return std::nullopt;
      return to_position(value);
    };
    return Slice{part("start"), part("stop"), part("step").value_or(1)};
  }
  if (nb::isinstance<nb::bool_>(key)) throw nb::type_error("a bool cannot be an index");
  if (nb::isinstance<nb::int_>(key)) return to_position(key).value();
  if (nb::isinstance<OpenSize>(key)) return to_position(key);
  if (nb::isinstance<Tensor>(key)) return nb::cast<Tensor>(key);

  const nb::module_ numpy = nb::module_::import_("numpy");
  if (nb::isinstance(key, numpy.attr("integer"))) return to_position(key).value();
  const bool is_list = nb::isinstance<nb::list>(key) || nb::isinstance<nb::tuple>(key);
  if (is_list && nb::len(key) == 0) return zeros({0}, DType::i64);
  if (is_list || nb::isinstance(key, numpy.attr("ndarray"))) {
    if (auto indices = to_operand(call_python(numpy.attr("asarray"), key))) return *indices;
  }
  throw nb::type_error(
      "an index is an integer, a slice, None, ... or an array of integers or bools");
}

std::vector<Index> to_indices(nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key)) return {to_index(key)};
  std::vector<Index> indices;
  for (const nb::handle part : key) indices.push_back(to_index(part));
  return indices;
}

/// Runs `action`, without the GIL if it may have to compute a mask.
template <typename Action>
Tensor with_indices(nb::handle key, Action action) {
  const std::vector<Index> indices = to_indices(key);
  std::optional<ReleasedGil> released;
  for (const Index& index : indices) {
    const auto* tensor = std::get_if<Tensor>(&index);
    if (tensor && tensor->dtype() == DType::boolean && !released) released.emplace();
  }
  return action(indices);
}

Tensor get_item(const Tensor& x, nb::handle key) {
  return with_indices(key, [&](const std::vector<Index>& indices) { return x[indices]; });
}

Tensor assigned(const Tensor& x, nb::handle key, const Tensor& value, bool unique) {
  return with_indices(
      key, [&](const std::vector<Index>& indices) { return assign(x, indices, value, unique); });
}

bool is_temporary(nb::handle object) {
  if (Py_REFCNT(object.ptr()) != 1) return false;
  // From 3.14 on, the caller's local variable may be that one reference.
  const nb::handle frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (Py_Version < 0x030E0000 || !frame) return true;
  for (const nb::handle local : frame.attr("f_locals").attr("values")()) {
    if (local.is(object)) return false;
  }
  return true;
}

/// Gives the Python object a new value. Tensors that were made from the old one keep theirs.
void set_item(nb::handle self, nb::handle key, const Tensor& value) {
  if (is_temporary(self)) {
    throw nb::type_error(
        "this assignment to a temporary tensor would be lost; write x[i, j] = v, not x[i][j] = v");
  }
  if (!nb::isinstance<Tensor>(self)) throw nb::type_error("expected a tensor");
  Tensor& x = *nb::inst_ptr<Tensor>(self);
  x = assigned(x, key, value, false);
}

}  // namespace

void bind_indexing(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor.def("__getitem__", &get_item, "key"_a.none());
  tensor.def("__setitem__", &set_item, "key"_a.none(), "value"_a);
  module.def("assign", &assigned, "x"_a, "key"_a.none(), "value"_a, nb::kw_only(),
             "unique"_a = false);
  module.def(
      "take",
      [](const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
        return take(x, indices, only_axis("take", x, axis));
      },
      "x"_a, "indices"_a, "axis"_a = nb::none());
  module.def("take_along_axis", &take_along_axis, "x"_a, "indices"_a, "axis"_a = -1);
  module.def("index_add", &index_add, "x"_a, "indices"_a, "updates"_a, "axis"_a = 0);
  for (const auto& [name, function] :
       Table<decltype(&gather)>{TURNOUT_ROW(index_select) TURNOUT_ROW(gather)}) {
    module.def(name, function, "x"_a, "axis"_a, "index"_a);
  }
  for (const auto& [name, function] : Table<decltype(&scatter)>{TURNOUT_ROW(scatter) TURNOUT_ROW(
           scatter_add) TURNOUT_ROW(scatter_min) TURNOUT_ROW(scatter_max)}) {
    module.def(name, function, "x"_a, "axis"_a, "index"_a, "source"_a);
  }
  for (const auto& [name, function] :
       Table<decltype(&write_slice)>{TURNOUT_ROW(write_slice) TURNOUT_ROW(write_slice_rotating)}) {
    module.def(name, function, "x"_a, "update"_a, "position"_a, "axis"_a = 0);
  }
  module.def(
      "_nonzero",
      [](const Tensor& x, const std::optional<Integer>& size, const std::optional<Integer>& limit,
         bool last, int64_t fill_value) { return nonzero(x, {size, limit, last, fill_value}); },
      "x"_a, "size"_a.none(), "limit"_a.none(), "last"_a, "fill_value"_a, WithoutGil());
  module.def(
      "ravel_multi_index",
      [](const Tensors& indices, const Sizes& shape, std::string_view mode) {
        return ravel_multi_index(indices, to_sizes(shape), mode);
      },
      "multi_index"_a, "dims"_a, "mode"_a = "raise");
  module.def(
      "unravel_index",
      [](const Tensor& indices, const Sizes& shape) {
        return to_tuple(unravel_index(indices, to_sizes(shape)));
      },
      "indices"_a, "shape"_a);
}

}  // namespace turnout::python

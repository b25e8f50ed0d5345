// The attributes of a tensor, its indexing, and its conversion to Python's own types.
#include <fmt/ranges.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Clamps what lies beyond 64 bits, as Python's sequences do.
int64_t to_position(nb::handle object) {
  const int64_t position = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (position == -1 && PyErr_Occurred()) throw nb::python_error();
  return std::max(position, -std::numeric_limits<int64_t>::max());
}

Index to_index(nb::handle key) {
  if (key.is_none()) return NewAxis{};
  if (key.is(nb::ellipsis())) return Ellipsis{};
  if (nb::isinstance<nb::slice>(key)) {
    const auto part = [&](const char* name) -> std::optional<int64_t> {
      const nb::object value = key.attr(name);
      if (value.is_none()) return std::nullopt;
      return to_position(value);
    };
    return Slice{part("start"), part("stop"), part("step").value_or(1)};
  }
  if (nb::isinstance<nb::bool_>(key)) throw nb::type_error("a bool cannot be an index");
  if (nb::isinstance<nb::int_>(key)) return to_position(key);
  if (nb::isinstance<Tensor>(key)) return nb::cast<Tensor>(key);

  const nb::module_ numpy = nb::module_::import_("numpy");
  if (nb::isinstance(key, numpy.attr("integer"))) return to_position(key);
  const bool is_list = nb::isinstance<nb::list>(key) || nb::isinstance<nb::tuple>(key);
  if (is_list && nb::len(key) == 0) return zeros({0}, DType::i64);
  if (is_list || nb::isinstance(key, numpy.attr("ndarray"))) {
    if (auto indices = to_operand(numpy.attr("asarray")(key))) return *indices;
  }
  throw nb::type_error("an index is an integer, a slice, None, ... or an array of integers");
}

Tensor get_item(const Tensor& x, nb::handle key) {
  std::vector<Index> indices;
  if (nb::isinstance<nb::tuple>(key)) {
    for (const nb::handle part : key) indices.push_back(to_index(part));
  } else {
    indices.push_back(to_index(key));
  }
  return x[indices];
}

int64_t length(const Tensor& x) {
  if (x.ndim() == 0) throw nb::type_error("a tensor of no dimensions has no length");
  return x.shape()[0];
}

/// Tensor::item() gives a double, which cannot hold every 64-bit integer.
nb::object item(const Tensor& x) {
  if (x.size() != 1) {
    fail(ErrorCode::invalid_argument, "item: a tensor of shape {} is not one element", x.shape());
  }
  if (!is_real(x.dtype())) return nb::cast(x).attr("numpy")().attr("item")();
  const Array array = read(x);
  if (is_float(x.dtype())) return nb::float_(array.real(0));
  if (x.dtype() == DType::boolean) return nb::bool_(array.integer(0) != 0);
  if (is_unsigned(x.dtype())) return nb::int_(static_cast<uint64_t>(array.integer(0)));
  return nb::int_(array.integer(0));
}

std::string represent(const Tensor& x) {
  if (info(x.dtype()).kind == DTypeKind::storage) {
    return fmt::format("Tensor(shape={}, dtype={}, device='{}')", x.shape(), x.dtype(), x.device());
  }
  const Tensor shown = x.dtype() == DType::bf16 ? astype(x, DType::f32) : x;
  std::string values;
  try {
    read(shown);
    values = nb::cast<std::string>(nb::module_::import_("numpy").attr("array2string")(
        nb::cast(shown).attr("numpy")(), "separator"_a = ", ", "prefix"_a = "Tensor("));
  } catch (const Error& error) {
    // A placeholder has no value, yet print() and debuggers should work inside a transform.
    if (error.code() != ErrorCode::invalid_argument) throw;
    values = fmt::format("<{}>, shape={}", error.what(), x.shape());
  }
  return fmt::format("Tensor({}, dtype={}, device='{}')", values, python_name(x.dtype()),
                     x.device());
}

}  // namespace

nb::class_<Tensor> bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "An immutable array, computed when it is read.");
  tensor.def_prop_ro("shape", [](const Tensor& x) { return nb::tuple(nb::cast(x.shape())); })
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
          "to_device", [](const Tensor& x, const std::string& device) { return x.to(device); },
          "device"_a, WithoutGil())
      .def("item", &item)
      .def("__getitem__", &get_item, "key"_a.none())
      .def("__len__", &length)
      .def("__iter__",
           [](const Tensor& x) {
             const nb::module_ builtins = nb::module_::import_("builtins");
             return builtins.attr("map")(nb::cast(x).attr("__getitem__"),
                                         builtins.attr("range")(length(x)));
           })
      .def("__bool__", [](const Tensor& x) { return nb::bool_(item(x)); })
      .def("__float__", [](const Tensor& x) { return nb::float_(item(x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(item(x)); })
      .def("__index__",
           [](const Tensor& x) {
             if (x.ndim() != 0 || !is_integer(x.dtype())) {
               throw nb::type_error("only an integer tensor of no dimensions is an index");
             }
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
  // == compares elements.
  tensor.attr("__hash__") = nb::none();
  return tensor;
}

}  // namespace turnout::python

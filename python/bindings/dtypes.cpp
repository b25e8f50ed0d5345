#include <array>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

std::array<nb::handle, 256> members;  // by value; the enumeration keeps them alive

}  // namespace

nb::handle to_python(DType dtype) noexcept { return members[static_cast<std::size_t>(dtype)]; }

std::optional<DType> to_dtype(nb::handle object, bool converts) noexcept {
  for (const DTypeInfo& entry : all_dtypes()) {
    if (to_python(entry.dtype).is(object)) return entry.dtype;
  }
  try {
    if (converts) return to_dtype(call_in("turnout._dtypes", "to_dtype", object), false);
  } catch (const std::exception&) {
    return std::nullopt;  // nanobind then raises a TypeError that shows the arguments
  }
  return std::nullopt;
}

std::string python_name(DType dtype) {
  const int bits = 8 * byte_width(dtype);
  if (dtype == DType::bf16) return "bfloat16";
  if (dtype == DType::f8e4m3) return "float8_e4m3fn";
  if (dtype == DType::f8e5m2) return "float8_e5m2";
  if (is_pair(dtype) && !is_complex(dtype)) return "complex_" + python_name(part_type(dtype));
  if (is_float(dtype)) return fmt::format("float{}", bits);
  if (is_signed(dtype)) return fmt::format("int{}", bits);
  if (is_unsigned(dtype)) return fmt::format("uint{}", bits);
  return std::string(info(dtype).name);
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements, such as `float32`.");
  for (const DTypeInfo& entry : all_dtypes()) {
    const std::string name = python_name(entry.dtype);
    dtypes.value(name.c_str(), entry.dtype);
    members[static_cast<std::size_t>(entry.dtype)] = nb::getattr(dtypes, name.c_str());
    module.attr(name.c_str()) = entry.dtype;
  }
  module.def("get_default_dtype", &get_default_dtype);
  module.def("set_default_dtype", &set_default_dtype, "dtype"_a);
  module.def("_byte_count",
             [](DType dtype, const Extents& shape) { return byte_count(dtype, shape); });
  module.def("_is_inexact", &is_inexact);
  module.def("complex", &complex, "real"_a, "imag"_a);
}

}  // namespace turnout::python

#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

using Convolution = Tensor (*)(const Tensor&, const Tensor&, std::string_view);

auto taking_lists(const char* name, Convolution function) {
  return [=](nb::handle first, nb::handle second, std::string_view mode) {
    const auto [x, y] = to_tensors(name, first, second);
    return like_data(function(x, y, mode), {first, second});
  };
}

using Type = std::optional<DType>;

/// `function` takes the `Arguments` and then a type, which may be left out.
template <typename... Arguments>
auto typed(auto function) {
  return [=](Arguments... arguments, Type dtype) {
    return function(arguments..., dtype.value_or(get_default_dtype()));
  };
}

void bind_kernels(nb::module_& module) {
  const auto bind = [&](const char* name, auto function, const auto&... arguments) {
    module.def(name, function, arguments..., nb::kw_only(), "dtype"_a = nb::none());
  };
  const auto sized = [](decltype(&signal::log_kernel) function) {
    return [=](const Numbers& size, double sigma, Type dtype) {
      return function(to_extents(size), sigma, dtype.value_or(get_default_dtype()));
    };
  };
  const auto average = [](const Numbers& size, DType dtype) {
    return signal::average_kernel(to_extents(size), dtype);
  };
  bind("average_kernel", typed<const Numbers&>(average), "size"_a = 3);
  bind("disk_kernel", typed<double>(signal::disk_kernel), "radius"_a = 5.0);
  bind("gaussian_kernel", sized(signal::gaussian_kernel), "size"_a = 3, "sigma"_a = 0.5);
  bind("laplacian_kernel", typed<double>(signal::laplacian_kernel), "alpha"_a = 0.2);
  bind("log_kernel", sized(signal::log_kernel), "size"_a = 5, "sigma"_a = 0.5);
  bind("motion_kernel", typed<double, double>(signal::motion_kernel), "length"_a = 9.0,
       "angle"_a = 0.0);
  bind("prewitt_kernel", typed(signal::prewitt_kernel));
  bind("sobel_kernel", typed(signal::sobel_kernel));
  bind("unsharp_kernel", typed<double>(signal::unsharp_kernel), "alpha"_a = 0.2);
}

nb::object filter(nb::handle b, nb::handle a, nb::handle x, int64_t axis, nb::handle zi) {
  constexpr const char* name = "lfilter";
  const Tensor data = to_tensor(name, x);
  const auto [output, state] = signal::lfilter(to_tensor(name, b, data), to_tensor(name, a, data),
                                               data, axis, to_optional(name, zi, data));
  const Tensor filtered = like_data(output, {b, a, x, zi});
  if (zi.is_none()) return nb::cast(filtered);
  return to_tuple({filtered, astype(state, filtered.dtype())});
}

}  // namespace

void bind_signal(nb::module_& module) {
  module.def("convolve", taking_lists("convolve", convolve), "a"_a, "v"_a, "mode"_a = "full");
  module.def("correlate", taking_lists("correlate", correlate), "a"_a, "v"_a, "mode"_a = "valid");

  nb::module_ functions = module.def_submodule("_signal");
  for (const auto& [name, function] :
       Table<Convolution>{{"convolve", signal::convolve}, {"correlate", signal::correlate}}) {
    functions.def(name, taking_lists(name, function), "in1"_a, "in2"_a, "mode"_a = "full");
  }
  for (const auto& row : Table<decltype(&signal::convolve2d)>{
           {"convolve2d", signal::convolve2d}, {"correlate2d", signal::correlate2d}}) {
    functions.def(
        row.first,
        [row](nb::handle first, nb::handle second, std::string_view mode, std::string_view boundary,
              const Tensor& fillvalue) {
          const auto [x, y] = to_tensors(row.first, first, second);
          return like_data(row.second(x, y, mode, boundary, fillvalue), {first, second});
        },
        "in1"_a, "in2"_a, "mode"_a = "full", "boundary"_a = "fill", "fillvalue"_a = 0);
  }
  functions.def(
      "imfilter",
      [](nb::handle first, nb::handle second, const std::string& boundary, const Tensor& fillvalue,
         const std::string& mode, bool convolve, const Axis& axes) {
        const auto [image, kernel] = to_tensors("imfilter", first, second);
        return like_data(
            signal::imfilter(image, kernel, {boundary, fillvalue, mode, convolve, to_axes(axes)}),
            {first, second});
      },
      "image"_a, "kernel"_a, "boundary"_a = "constant", nb::kw_only(), "fillvalue"_a = 0,
      "mode"_a = "same", "convolve"_a = false, "axes"_a = nb::none());
  functions.def("lfilter", &filter, "b"_a, "a"_a, "x"_a, "axis"_a = -1, "zi"_a = nb::none());
  bind_kernels(functions);
}

}  // namespace turnout::python

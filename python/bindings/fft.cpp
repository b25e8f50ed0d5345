#include "turnout/fft.h"

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Norm = std::optional<std::string>;

}  // namespace

void bind_fft(nb::module_& module) {
  nb::module_ functions = module.def_submodule("_fft");
#define TURNOUT_FFT_ROW(name) {#name, &fft::name},
  for (const auto& [name, function] :
       Table<decltype(&fft::fft)>{TURNOUT_ALONG_ONE_AXIS(TURNOUT_FFT_ROW)}) {
    functions.def(
        name,
        [transform = function](const Tensor& x, const std::optional<Integer>& n, int64_t axis,
                               const Norm& norm) {
          return transform(x, n, axis, norm.value_or("backward"));
        },
        "x"_a, "n"_a = nb::none(), "axis"_a = -1, "norm"_a.none() = "backward");
  }
  for (const auto& [name, function] :
       Table<decltype(&fft::fftn)>{TURNOUT_ALONG_AXES(TURNOUT_FFT_ROW)}) {
    const auto call = [transform = function](const Tensor& x, const std::optional<Integers>& s,
                                             const Axes& axes, const Norm& norm) {
      return transform(x, s, axes, norm.value_or("backward"));
    };
    functions.def(name, call, "x"_a, "s"_a = nb::none(), "axes"_a = nb::none(),
                  "norm"_a.none() = "backward");
    std::string plane = name;
    plane.back() = '2';
    functions.def(plane.c_str(), call, "x"_a, "s"_a = nb::none(), "axes"_a = Extents{-2, -1},
                  "norm"_a.none() = "backward");
  }
#undef TURNOUT_FFT_ROW
  for (const auto& [name, function] :
       Table<decltype(&fft::fftfreq)>{{"fftfreq", fft::fftfreq}, {"rfftfreq", fft::rfftfreq}}) {
    functions.def(
        name,
        [make = function](const Integer& n, double d, std::optional<DType> dtype,
                          const std::optional<std::string>& device) {
          const Tensor result = make(n, d, dtype.value_or(get_default_dtype()));
          return device ? result.to(*device) : result;
        },
        "n"_a, "d"_a = 1.0, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
        WithoutGil());
  }
  for (const auto& [name, function] : Table<decltype(&fft::fftshift)>{
           {"fftshift", fft::fftshift}, {"ifftshift", fft::ifftshift}}) {
    functions.def(
        name,
        [shift = function](const Tensor& x, const Axis& axes) { return shift(x, to_axes(axes)); },
        "x"_a, "axes"_a = nb::none());
  }
}

}  // namespace turnout::python

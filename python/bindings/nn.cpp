#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// PyTorch names a window function for each number of spatial axes: conv1d, conv2d, ...
void bind_windows(nb::module_& module, int64_t dimensions) {
  const auto check = [dimensions](const std::string& name, const Tensor& x) {
    if (x.ndim() != dimensions + 2) {
      fail(ErrorCode::invalid_argument, "{}: the input has {} dimensions, not {}", name, x.ndim(),
           dimensions + 2);
    }
  };
  const std::string conv_name = fmt::format("conv{}d", dimensions);
  module.def(
      conv_name.c_str(),
      [=](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
          const Integers& stride, const Integers& padding, const Integers& dilation,
          int64_t groups) {
        check(conv_name, x);
        return nn::conv(x, weight, bias, to_extents(stride), to_extents(padding),
                        to_extents(dilation), groups);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1);

  const auto bind_pool = [&](const char* kind, decltype(&nn::max_pool) pool) {
    const std::string name = fmt::format("{}_pool{}d", kind, dimensions);
    module.def(
        name.c_str(),
        [=](const Tensor& x, const Integers& kernel_size, const std::optional<Integers>& stride,
            const Integers& padding) {
          check(name, x);
          return pool(x, to_extents(kernel_size), stride ? to_extents(*stride) : Extents(),
                      to_extents(padding));
        },
        "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0);
  };
  bind_pool("max", nn::max_pool);
  bind_pool("avg", nn::avg_pool);
}

}  // namespace

void bind_nn(nb::module_& module) {
  nb::module_ functions = module.def_submodule("_nn");
  functions.def("relu", &nn::relu)
      .def("sigmoid", &nn::sigmoid)
      .def("silu", &nn::silu)
      .def("gelu", &nn::gelu)
      .def("softmax", &nn::softmax, "x"_a, "axis"_a = -1)
      .def("log_softmax", &nn::log_softmax, "x"_a, "axis"_a = -1)
      .def("layer_norm", &nn::layer_norm, "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
           "eps"_a = 1e-5)
      .def("rms_norm", &nn::rms_norm, "x"_a, "weight"_a = nb::none(), "eps"_a = 1e-6)
      .def("linear", &nn::linear, "x"_a, "weight"_a, "bias"_a = nb::none())
      .def("embedding", &nn::embedding, "indices"_a, "weight"_a)
      .def("cross_entropy", &nn::cross_entropy, "logits"_a, "target"_a);
  for (const int64_t dimensions : {1, 2, 3}) bind_windows(functions, dimensions);
}

}  // namespace turnout::python

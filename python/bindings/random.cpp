#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using random::Generator;
using SizeArgument = std::optional<Sizes>;
using TypeArgument = std::optional<DType>;
using DeviceArgument = const std::optional<std::string>&;

Integers or_scalar(const SizeArgument& size) { return size ? to_sizes(*size) : Integers(); }

}  // namespace

void bind_random(nb::module_& module) {
  nb::class_<Generator> generator(module, "_Generator");
  generator.def(nb::init<std::optional<uint64_t>>(), "seed"_a = nb::none());
  generator.def("seed", &Generator::seed, "seed"_a = nb::none());
  const auto bind = [&](const char* name, auto draw, const auto&... arguments) {
    generator.def(name, draw, arguments..., "dtype"_a = nb::none(), nb::kw_only(),
                  "device"_a = nb::none());
  };
  for (const auto& [name, method] : Table<decltype(&Generator::random)>{
           {"random", &Generator::random}, {"standard_normal", &Generator::standard_normal}}) {
    bind(
        name,
        [draw = method](const Generator& self, const SizeArgument& size, TypeArgument dtype,
                        DeviceArgument device) {
          return (self.*draw)(or_scalar(size), {dtype, device});
        },
        "size"_a = nb::none());
  }
  const auto with_parameters = [](decltype(&Generator::uniform) draw) {
    return [draw](const Generator& self, const Tensor& first, const Tensor& second,
                  const SizeArgument& size, TypeArgument dtype, DeviceArgument device) {
      return (self.*draw)(first, second, size ? random::DrawSize(to_sizes(*size)) : std::nullopt,
                          {dtype, device});
    };
  };
  bind("uniform", with_parameters(&Generator::uniform), "low"_a = 0.0, "high"_a = 1.0,
       "size"_a = nb::none());
  bind("normal", with_parameters(&Generator::normal), "loc"_a = 0.0, "scale"_a = 1.0,
       "size"_a = nb::none());
  generator.def(
      "integers",
      [](const Generator& self, const Integer& low, const std::optional<Integer>& high,
         const SizeArgument& size, TypeArgument dtype, bool endpoint, DeviceArgument device) {
        return self.integers(high ? low : Integer(0), high.value_or(low), or_scalar(size),
                             {dtype, device}, endpoint);
      },
      "low"_a, "high"_a = nb::none(), "size"_a = nb::none(), "dtype"_a = nb::none(),
      "endpoint"_a = false, nb::kw_only(), "device"_a = nb::none());
  generator.def(
      "permutation",
      [](const Generator& self, const Integer& count, TypeArgument dtype, DeviceArgument device) {
        return self.permutation(count, random::DrawOptions{dtype, device});
      },
      "x"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
  generator.def(
      "permutation",
      [](const Generator& self, const Tensor& x, int64_t axis) {
        return self.permutation(x, axis);
      },
      "x"_a, "axis"_a = 0);
  generator.def("bits_like", &Generator::bits_like, "x"_a);
  module.def("_default_generator", [] { return random::default_generator(); });
  module.def("_philox", &random::philox, "counter"_a, "key"_a);
}

}  // namespace turnout::python

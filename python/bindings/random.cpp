#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

using random::Generator;
using SizeArgument = std::optional<Sizes>;
using TypeArgument = std::optional<DType>;
using DeviceArgument = const std::optional<std::string>&;

Integers or_scalar(const SizeArgument& size) { return size ? to_sizes(*size) : Integers(); }

random::DrawSize if_given(const SizeArgument& size) {
  return size ? random::DrawSize(to_sizes(*size)) : std::nullopt;
}

/// A count, as opposed to an array to draw from.
bool is_count(nb::handle object) {
  return nb::isinstance<OpenSize>(object) ||
         nb::isinstance(object, nb::module_::import_("numbers").attr("Integral"));
}

Tensor choice(const Generator& self, nb::handle a, const SizeArgument& size, bool replace,
              nb::handle p, int64_t axis, DeviceArgument device) {
  const std::optional<Tensor> weights = to_optional("choice", p, 0);
  if (is_count(a))
    return self.choice(nb::cast<Integer>(a), or_scalar(size), replace, weights, {.device = device});
  if (device) throw nb::type_error("choice: draws from an array stay on its device");
  return self.choice(to_tensor("choice", a), or_scalar(size), replace, weights, axis);
}

Tensor permutation(const Generator& self, nb::handle x, int64_t axis,
                   const std::optional<Integer>& k, TypeArgument dtype, DeviceArgument device) {
  if (is_count(x)) {
    const auto count = nb::cast<Integer>(x);
    return k ? self.choice(count, {*k}, false, {}, {dtype, device})
             : self.permutation(count, random::DrawOptions{dtype, device});
  }
  if (dtype || device) throw nb::type_error("permutation: an array keeps its type and its device");
  const Tensor all = to_tensor("permutation", x);
  return k ? self.choice(all, {*k}, false, {}, axis) : self.permutation(all, axis);
}

}  // namespace

void bind_random(nb::module_& module) {
  nb::class_<Generator> generator(module, "_Generator");
  generator.def(nb::init<std::optional<uint64_t>>(), "seed"_a = nb::none());
  generator.def("seed", &Generator::seed, "seed"_a = nb::none());
  generator.def_prop_rw("state", &Generator::state, &Generator::set_state,
                        "The place in the sequence, as an integer. It can be set.");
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
      return (self.*draw)(first, second, if_given(size), {dtype, device});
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
  bind("gamma", with_parameters(&Generator::gamma), "shape"_a, "scale"_a = 1.0,
       "size"_a = nb::none());
  bind("beta", with_parameters(&Generator::beta), "a"_a, "b"_a, "size"_a = nb::none());
  bind(
      "poisson",
      [](const Generator& self, const Tensor& lam, const SizeArgument& size, TypeArgument dtype,
         DeviceArgument device) { return self.poisson(lam, if_given(size), {dtype, device}); },
      "lam"_a = 1.0, "size"_a = nb::none());
  generator.def("choice", &choice, "a"_a, "size"_a = nb::none(), "replace"_a = true,
                "p"_a = nb::none(), "axis"_a = 0, nb::kw_only(), "device"_a = nb::none());
  generator.def("permutation", &permutation, "x"_a, "axis"_a = 0, nb::kw_only(), "k"_a = nb::none(),
                "dtype"_a = nb::none(), "device"_a = nb::none());
  generator.def("bits_like", &Generator::bits_like, "x"_a);
  module.def("_default_generator", [] { return random::default_generator(); });
  module.def("_philox", &random::philox, "counter"_a, "key"_a);
}

}  // namespace turnout::python

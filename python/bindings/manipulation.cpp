#include "python/bindings/bindings.h"

namespace turnout::python {

void bind_manipulation(nb::module_& module) {
  const auto with_list = [&](const char* name, decltype(&squeeze) function, const char* list) {
    module.def(
        name,
        [function](const Tensor& x, const Numbers& integers) {
          return function(x, to_extents(integers));
        },
        "x"_a, nb::arg(list));
  };
  // Tensors never change, so a view and a copy cannot be told apart.
  module.def(
      "reshape",
      [](const Tensor& x, const Sizes& shape, std::optional<bool>) {
        return reshape(x, to_sizes(shape));
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none());
  module.def(
      "broadcast_to",
      [](const Tensor& x, const Sizes& shape) { return broadcast_to(x, to_sizes(shape)); }, "x"_a,
      "shape"_a);
  with_list("permute_dims", permute_dims, "axes");
  with_list("squeeze", squeeze, "axis");
  module.def(
      "tile", [](const Tensor& x, const Sizes& times) { return tile(x, to_sizes(times)); }, "x"_a,
      "repetitions"_a);
  module.def("flatten", &flatten, "x"_a, "start_axis"_a = 0, "end_axis"_a = -1);
  module.def("unflatten", &unflatten, "x"_a, "axis"_a, "sizes"_a);
  module.def(
      "moveaxis",
      [](const Tensor& x, const Numbers& source, const Numbers& destination) {
        return moveaxis(x, to_extents(source), to_extents(destination));
      },
      "x"_a, "source"_a, "destination"_a);
  module.def("swapaxes", &swapaxes, "x"_a, "axis1"_a, "axis2"_a);
  module.def("_broadcast_arrays", &broadcast_arrays);
  module.def("matrix_transpose", &matrix_transpose);
  module.def("expand_dims", &expand_dims, "x"_a, "axis"_a = 0);
  module.def(
      "flip", [](const Tensor& x, const Axis& axis) { return flip(x, to_axes(axis)); }, "x"_a,
      "axis"_a = nb::none());
  module.def(
      "concat",
      [](Tensors parts, std::optional<int64_t> axis) {
        if (!axis) {
          for (Tensor& part : parts) part = flatten(part);
        }
        return concat(parts, axis.value_or(0));
      },
      "arrays"_a, "axis"_a.none() = 0);
  module.def("stack", &stack, "arrays"_a, "axis"_a = 0);
  module.def("tril", &tril, "x"_a, "k"_a = 0);
  module.def("triu", &triu, "x"_a, "k"_a = 0);
  module.def("diag", &diag, "x"_a, "k"_a = 0);
  module.def("diagonal", &diagonal, "x"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1);
  module.def("split", &split, "x"_a, "indices_or_sections"_a, "axis"_a = 0);
  module.def("split", &split_at, "x"_a, "indices_or_sections"_a, "axis"_a = 0);
  module.def(
      "unstack", [](const Tensor& x, int64_t axis) { return to_tuple(unstack(x, axis)); }, "x"_a,
      "axis"_a = 0);
  module.def(
      "repeat",
      [](const Tensor& x, const OpenSize& count, std::optional<int64_t> axis) {
        return repeat(x, count.value, axis);
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none());
  module.def("repeat",
             static_cast<Tensor (*)(const Tensor&, const Tensor&, std::optional<int64_t>)>(&repeat),
             "x"_a, "repeats"_a, "axis"_a = nb::none(), WithoutGil());
  module.def(
      "repeat",
      [](const Tensor& x, const Extents& repeats, std::optional<int64_t> axis) {
        return repeat(x, Tensor(Array::of_integers(DType::i64, {std::ssize(repeats)}, repeats)),
                      axis);
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none());
  module.def(
      "roll",
      [](const Tensor& x, const Sizes& shift, const Axis& axis) {
        return roll(x, to_sizes(shift), to_axes(axis));
      },
      "x"_a, "shift"_a, "axis"_a = nb::none());
  module.def("_pad", static_cast<Tensor (*)(const Tensor&, const Integers&, const Integers&,
                                            std::string_view, const Tensor&)>(&pad));
}

}  // namespace turnout::python

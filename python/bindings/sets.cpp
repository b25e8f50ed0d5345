// What is built on sorting. The package gives the set functions their signatures.
#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

using Length = const std::optional<Integer>&;

nb::tuple to_pair(const Ordered& ordered) { return to_tuple({ordered.values, ordered.indices}); }

void bind_order(nb::module_& module) {
  module.def(
      "topk",
      [](const Tensor& x, const Integer& k, int64_t axis, bool largest) {
        return to_pair(topk(x, k, axis, largest));
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true);
  module.def(
      "sort_by_magnitude",
      [](const Tensor& x, int64_t axis, bool descending) {
        return to_pair(sort_by_magnitude(x, axis, descending));
      },
      "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false);
  module.def(
      "sort_rows",
      [](const Tensor& x, const Axis& columns,
         const std::variant<bool, std::vector<bool>>& descending) {
        const auto* for_all = std::get_if<bool>(&descending);
        return to_pair(sort_rows(x, to_axes(columns),
                                 for_all ? std::vector{*for_all} : std::get<1>(descending)));
      },
      "x"_a, "columns"_a = nb::none(), nb::kw_only(), "descending"_a = false);
  module.def(
      "lexsort",
      [](nb::handle keys, int64_t axis) {
        if (!nb::isinstance<nb::list>(keys) && !nb::isinstance<nb::tuple>(keys))
          return lexsort(to_tensor("lexsort", keys), axis);
        Tensors each;
        for (const nb::handle key : keys) each.push_back(to_tensor("lexsort", key));
        return lexsort(each, axis);
      },
      "keys"_a, "axis"_a = -1);
  for (const auto& [name, function] :
       Table<decltype(&median)>{TURNOUT_ROW(median) TURNOUT_ROW(nanmedian)}) {
    module.def(
        name,
        [reduce = function](const Tensor& x, const Axis& axis, bool keepdims) {
          return reduce(x, to_axes(axis), keepdims);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  module.def(
      "searchsorted",
      [](nb::handle x1, nb::handle x2, std::string_view side, const std::optional<Tensor>& sorter) {
        const auto [sorted, values] = to_comparands("searchsorted", x1, x2);
        return searchsorted(sorted, values, side, sorter);
      },
      "x1"_a, "x2"_a, "side"_a = "left", "sorter"_a = nb::none());
}

/// Calls `function` on two arguments that may be lists, without the GIL.
template <typename Function>
auto on_sets(const char* name, Function function) {
  return [=](nb::handle first, nb::handle second, Length size, const Tensor& fill_value) {
    const auto [x, y] = to_comparands(name, first, second);
    const ReleasedGil released;
    return function(x, y, SetOptions{size, fill_value});
  };
}

}  // namespace

void bind_sets(nb::module_& module) {
  bind_order(module);
  module.def(
      "_unique",
      [](const Tensor& x, Length axis, bool sorted, bool last, bool equal_nan, Length size,
         const Tensor& fill_value) -> Tensors {
        const Unique found = unique(x, {axis, sorted, last, equal_nan, size, fill_value});
        return {found.values, found.indices, found.inverse_indices, found.counts};
      },
      "x"_a, "axis"_a = nb::none(), "sorted"_a = true, "last"_a = false, "equal_nan"_a = false,
      "size"_a = nb::none(), "fill_value"_a = 0, WithoutGil());
  const auto bind = [&](const char* bound, const char* name, auto function) {
    module.def(bound, on_sets(name, function), "ar1"_a, "ar2"_a, nb::kw_only(),
               "size"_a = nb::none(), "fill_value"_a = 0);
  };
  bind("union1d", "union1d", union1d);
  bind("setdiff1d", "setdiff1d", setdiff1d);
  bind("_intersect1d", "intersect1d",
       [](const Tensor& x, const Tensor& y, const SetOptions& options) -> Tensors {
         const Intersection found = intersect1d(x, y, options);
         return {found.values, found.x_indices, found.y_indices};
       });
  module.def(
      "isin",
      [](nb::handle element, nb::handle test_elements, bool invert) {
        const auto [x, set] = to_comparands("isin", element, test_elements);
        return isin(x, set, invert);
      },
      "element"_a, "test_elements"_a, nb::kw_only(), "invert"_a = false);
  module.def(
      "locate",
      [](nb::handle element, nb::handle test_elements) {
        return std::apply(locate, to_comparands("locate", element, test_elements));
      },
      "element"_a, "test_elements"_a);
}

}  // namespace turnout::python

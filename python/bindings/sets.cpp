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
  for (const auto& row : Table<decltype(&intersect1d)>{{"_union1d", union_with_indices},
                                                       {"_setdiff1d", setdiff_with_indices},
                                                       {"_intersect1d", intersect1d}}) {
    module.def(
        row.first,
        [row](nb::handle first, nb::handle second, Length size, const Tensor& fill_value,
              std::optional<int64_t> axis, bool sorted) -> Tensors {
          const auto [x, y] = to_comparands(row.first + 1, first, second);
          const ReleasedGil released;
          const Intersection found = row.second(x, y, {size, fill_value, axis, sorted});
          return {found.values, found.x_indices, found.y_indices};
        },
        "ar1"_a, "ar2"_a, "size"_a.none(), "fill_value"_a, "axis"_a.none(), "sorted"_a);
  }
  module.def(
      "isin",
      [](nb::handle element, nb::handle test_elements, bool invert, std::optional<int64_t> axis) {
        const auto [x, set] = to_comparands("isin", element, test_elements);
        return isin(x, set, invert, axis);
      },
      "element"_a, "test_elements"_a, nb::kw_only(), "invert"_a = false, "axis"_a = nb::none());
  module.def(
      "locate",
      [](nb::handle element, nb::handle test_elements, std::optional<int64_t> axis) {
        const auto [x, set] = to_comparands("locate", element, test_elements);
        return locate(x, set, axis);
      },
      "element"_a, "test_elements"_a, nb::kw_only(), "axis"_a = nb::none());
}

}  // namespace turnout::python

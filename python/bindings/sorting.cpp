#include "turnout/sorting.h"

#include "python/bindings/bindings.h"

namespace turnout::python {

void bind_sorting(nb::module_& module) {
  for (const auto& [name, function] :
       Table<decltype(&sort)>{TURNOUT_ROW(sort) TURNOUT_ROW(argsort)}) {
    module.def(
        name,
        [order = function](const Tensor& x, std::optional<int64_t> axis, bool descending,
                           bool /*stable*/) {
          return order(axis ? x : flatten(x), axis.value_or(0), descending);
        },
        "x"_a, "axis"_a.none() = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true);
  }
}

}  // namespace turnout::python

// Histograms, segments, quantiles and interpolation.
#include <nanobind/stl/pair.h>

#include "python/bindings/lists.h"

namespace turnout::python {
namespace {

Tuple<Tensor> histogram_of(nb::handle a, nb::handle bins,
                           const std::optional<std::pair<Tensor, Tensor>>& range, bool density,
                           nb::handle weights) {
  constexpr const char* name = "histogram";
  const Tensor x = to_tensor(name, a);
  const HistogramOptions options{range, to_optional(name, weights, x), density};
  Integer count;
  const auto [counts, edges] =
      nb::try_cast(bins, count, false) ||
              nb::isinstance(bins, nb::module_::import_("numbers").attr("Integral"))
          ? histogram(x, nb::cast<Integer>(bins), options)
          : histogram(x, to_comparands(name, a, bins).second, options);
  return to_tuple({counts, edges});
}

}  // namespace

void bind_bins(nb::module_& module) {
  module.def("histogram", &histogram_of, "a"_a, "bins"_a = 10, "range"_a = nb::none(),
             "density"_a = false, "weights"_a = nb::none());
  module.def(
      "bincount",
      [](nb::handle x, nb::handle weights, const Integer& minlength,
         const std::optional<Integer>& length) {
        const Tensor bins = to_tensor("bincount", x);
        const std::optional<Tensor> terms = to_optional("bincount", weights, bins);
        const ReleasedGil released;
        return bincount(bins, terms, minlength, length);
      },
      "x"_a, "weights"_a = nb::none(), "minlength"_a = 0, nb::kw_only(), "length"_a = nb::none());
  for (const auto& row : Table<decltype(&segment_sum)>{
           TURNOUT_ROW(segment_sum) TURNOUT_ROW(segment_min) TURNOUT_ROW(segment_max)}) {
    module.def(
        row.first,
        [row](const Tensor& data, nb::handle segment_ids, const std::optional<Integer>& count) {
          const Tensor ids = to_tensor(row.first, segment_ids);
          const ReleasedGil released;
          return row.second(data, ids, count);
        },
        "data"_a, "segment_ids"_a, "num_segments"_a = nb::none());
  }
  for (const auto& row : Table<decltype(&quantile)>{TURNOUT_ROW(quantile) TURNOUT_ROW(nanquantile)
                                                        TURNOUT_ROW(percentile)}) {
    module.def(
        row.first,
        [row](nb::handle a, nb::handle q, const Axis& axis, std::string_view method,
              bool keepdims) {
          const auto [x, shares] = to_tensors(row.first, a, q);
          return row.second(x, shares, to_axes(axis), method, keepdims);
        },
        "a"_a, "q"_a, "axis"_a = nb::none(), nb::kw_only(), "method"_a = "linear",
        "keepdims"_a = false);
  }
  module.def(
      "interp",
      [](nb::handle x, nb::handle xp, nb::handle fp, const std::optional<Tensor>& left,
         const std::optional<Tensor>& right, std::optional<double> period) {
        const auto [at, knots] = to_tensors("interp", x, xp);
        return like_data(interp(at, knots, to_tensor("interp", fp, knots), left, right, period),
                         {x, xp, fp});
      },
      "x"_a, "xp"_a, "fp"_a, "left"_a = nb::none(), "right"_a = nb::none(),
      "period"_a = nb::none());
}

}  // namespace turnout::python

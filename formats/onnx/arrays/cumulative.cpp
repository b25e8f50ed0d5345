// Running results along an axis.
#include <cmath>

#include "formats/onnx/operators.h"
#include "ir/control.h"
#include "turnout/transforms.h"

namespace turnout::onnx {
namespace {

template <Op combine>
Tensor cumulative(Call& call) {
  const Tensor x = call.tensor(0);
  const Extents axes = call.constants(1);
  expect(axes.size() == 1, "expected one axis, found {}", axes.size());
  const CumulativeOptions options{call.flag("reverse"), call.flag("exclusive")};
  const Tensor all = accumulate(combine, x, axes[0], options);
  return narrow(all, axes[0], int{options.reverse && options.include_initial}, x.extent(axes[0]));
}

/// No one shift keeps every prefix in range, so this is no scan of powers. Each pass doubles how
/// many elements a result covers.
Tensor log_cumulative_sum_of_powers(Call& call) {
  const Tensor x = call.tensor(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.ndim());
  const Size& length = x.extent(axis);
  const int64_t later_axes = x.ndim() - 1 - axis;
  constexpr int64_t most_passes = 40;  // no memory holds a longer axis
  Size passes;
  for (int64_t pass = 0; pass < most_passes; ++pass)
    passes += is_positive(length - (int64_t{1} << pass));
  const auto pass = [&](const Tensors& carry, const Tensors&) -> Scanned {
    const Tensor& sums = carry[0];
    const Tensor earlier = count_to(length) - carry[1];
    const Tensor both = logaddexp(sums, take(sums, maximum(earlier, 0), axis));
    return {{where(append_axes(earlier >= 0, later_axes), both, sums), carry[1] * 2}};
  };
  return astype(scan(pass, {widen(x), astype(1, DType::i64)}, {}, {.length = passes}).carry[0],
                x.dtype());
}

const Family family{{"CumProd", cumulative<Op::multiply>},
                    {"CumSum", cumulative<Op::add>},
                    {"LogCumSumExp", log_cumulative_sum_of_powers}};

}  // namespace

}  // namespace turnout::onnx

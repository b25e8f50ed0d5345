// Running results along an axis.
#include <array>
#include <cmath>

#include "formats/onnx/term.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

template <Op combine>
Value cumulative(GraphBuilder& builder, Call& call) {
  Value x = call.input(0);
  const Extents axes = call.constants(1);
  expect(axes.size() == 1, "expected one axis, found {}", axes.size());
  const int64_t axis = normalize_axis(axes[0], builder.rank(x));
  const bool reverse = call.flag("reverse");
  x = builder.scan(combine, reverse ? builder.flip(x, axis) : x, axis);
  if (call.flag("exclusive")) {
    const Shape none(builder.rank(x), 0);
    Shape before = none;
    before[axis] = 1;
    const Value shifted = builder.pad(x, before, none, identity_of(combine, builder.dtype(x)));
    x = builder.slice(shifted, axis, 0, builder.shape(x)[axis]);
  }
  return reverse ? builder.flip(x, axis) : x;
}

/// log(exp(a) + exp(b))
Term add_powers(const Term& a, const Term& b) {
  const Term high = a.at_least(b);
  return choose(high.map(Op::abs) < INFINITY,
                high + (a.at_most(b) - high).map(Op::exp).map(Op::log1p), high);
}

/// No one shift keeps every prefix in range, so this is no scan of powers. Each pass doubles how
/// many elements a result covers.
Value log_cumulative_sum_of_powers(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const Size length = x.extent(axis);
  const int64_t later_axes = x.rank() - 1 - axis;
  constexpr int64_t most_passes = 40;  // no memory holds a longer axis
  Size passes;
  for (int64_t pass = 0; pass < most_passes; ++pass)
    passes += is_positive(length - (int64_t{1} << pass));
  const ForLoop loop{passes, {x.widened(), builder.scalar(DType::i64, 1)}, {}, {}};
  const Values results = add_for(builder, loop, [&](GraphBuilder& b, const Values& in) -> Values {
    b.set_name(builder.name());
    const Term sums(b, in[0]);
    const Term distance(b, in[1]);
    const Term earlier = Term::iota(b, length) - distance;
    const Term both = add_powers(sums, sums.gather({earlier.at_least(0)}, axis));
    return {choose((earlier >= 0).extended(later_axes), both, sums), distance * 2};
  });
  return builder.cast(results[0], x.dtype());
}

constexpr auto operators = std::to_array<Operator>({
    {"CumProd", cumulative<Op::multiply>},
    {"CumSum", cumulative<Op::add>},
    {"LogCumSumExp", log_cumulative_sum_of_powers},
});

}  // namespace

std::span<const Operator> cumulative_operators() { return operators; }

}  // namespace turnout::onnx

// Without a reduction each thread takes a vector, or a few of them a group's width apart, which
// shares the work on sizes and scalars between them.

#include "kernels/arithmetic.h"
#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {

int lanes_for(const Formula& formula) {
  const bool is_wide = std::ranges::any_of(formula.terms, [](const Term& term) {
    return term.kind == Term::Kind::load && !term.invariant && byte_width(term.dtype) == 8;
  });
  return GpuBuilder::vector_lanes / (is_wide ? 2 : 1);
}

void add_map(const Request& request, const Formula& formula, Routine& routine) {
  constexpr int group_size = 128;
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const Axis lane = formula.lane_axis();
  std::vector<Axis> axes = formula.axes;
  std::erase_if(axes, [&](const Axis& axis) { return axis.variable == lane.variable; });

  // A second copy of the code for the last few elements only pays on a long axis.
  const int wide = lanes_for(formula);
  const bool takes_vectors = lane.extent.divisible_by(wide) || typical_value(lane.extent) >= 256;
  const int lanes = takes_vectors && formula.is_regular(lane.variable, wide) ? wide : 1;
  axes.push_back({lane.variable, ceil_divide(lane.extent, lanes)});
  const Size vectors = element_count(extents_of(axes));
  const int64_t waves = typical_value(vectors) / (int64_t{2048} * request.target.limits.units);
  const auto streams =
      std::ssize(formula.stores) + std::ranges::count_if(formula.terms, [](const Term& term) {
        return term.kind == Term::Kind::load && !term.invariant;
      });
  const int passes =
      waves >= 8 && streams * lanes <= 16 ? 4 : 1;  // with more, memory hides that work

  const auto write = [&](const Point& point) {
    Evaluator evaluator(*builder, formula, point);
    emit_stores({&evaluator, 1}, formula.stores);
    return Registers{};
  };
  const auto one_vector = [&](const Register& number) {
    Point point = Point{}.at(axes, number);
    const Register first = point.variables.at(lane.variable) * lanes;
    const Point whole{point.with(lane.variable, first).variables, lane.variable, lanes};
    if (lane.extent.divisible_by(lanes)) {
      write(whole);
      return;
    }
    const Register end = builder->size(lane.extent);
    builder->if_else(
        first + lanes <= end, [&] { return write(whole); },
        [&] {
          builder->for_each(first, end, 1,
                            [&](const Register& i) { write(point.with(lane.variable, i)); });
          return Registers{};
        });
  };
  const auto body = [&](const Register& task, const Register& thread) {
    const Register first = task * (passes * group_size) + thread;
    const Register end = builder->size(vectors);
    if (passes == 1) return builder->if_then(first < end, [&] { one_vector(first); });
    builder->for_each(first, minimum(first + (passes * group_size), end), group_size, one_vector);
  };
  routine.launches.push_back(builder->finish(ceil_divide(vectors, passes * group_size), group_size,
                                             formula.operations, body));
  routine.launches.back().copies = formula.is_copy();
  routine.checks = formula.checks;
}

}  // namespace turnout::kernels

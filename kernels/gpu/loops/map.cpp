// Without a reduction each thread takes a vector, or a few of them a group's width apart, which
// shares the work on sizes and scalars between them.

#include "kernels/arithmetic.h"
#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/loops/streams.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {

void add_map(const Request& request, const Formula& formula, Routine& routine) {
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const Axis lane = formula.lane_axis();
  std::vector<Axis> axes = formula.axes;
  std::erase_if(axes, [&](const Axis& axis) { return axis.variable == lane.variable; });

  // A second copy of the code for the last few elements only pays on a long axis.
  const int wide = lanes_for(formula, request.target);
  const bool takes_vectors = lane.extent.divisible_by(wide) || typical_value(lane.extent) >= 256;
  const int lanes = takes_vectors && formula.is_regular(lane.variable, wide) ? wide : 1;
  axes.push_back({lane.variable, ceil_divide(lane.extent, lanes)});
  const Size vectors = element_count(extents_of(axes));
  const int64_t waves = typical_value(vectors) / (int64_t{2048} * request.target.limits.units);
  // With many streams, memory hides that work.
  const bool is_light = count_streams(formula) * std::min(lanes, GpuBuilder::vector_lanes) <= 16;
  const int passes = is_light && waves >= 8 ? (waves >= 64 ? 8 : 4) : 1;
  const int group_size = enlarged_group(request.target, 128, ceil_divide(vectors, passes),
                                        passes * lanes * stream_bytes(formula));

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

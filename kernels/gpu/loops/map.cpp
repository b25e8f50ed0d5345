// Without a reduction each thread takes a vector, or a few of them. Those share the work on sizes
// and scalars, and in a block of rows also what the rows have in common, such as a norm's weights.

#include "kernels/gpu/edges.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/loops/streams.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct MapShape {
  static constexpr std::string_view algorithm = "map";

  int lanes;
  int rows;    // that a thread takes together
  int passes;  // of a thread, a group's width apart
  int threads;
  TURNOUT_FIELDS(lanes, rows, passes, threads)
};

class Map {
 public:
  Map(const Request& request, const Formula& formula)
      : request_(request), f_(formula), lane_(formula.lane_axis()), outer_(formula.axes) {
    std::erase_if(outer_, [&](const Axis& axis) { return axis.variable == lane_.variable; });
    if (!outer_.empty()) {
      shared_ = std::ranges::max_element(outer_, {}, std::bind_front(&Map::bytes_in_common, this)) -
                outer_.begin();
    }
  }

  void add_to(Routine& routine) {
    shape_ = choose(request_, routine, candidates());
    builder_ = make_gpu_builder(request_, routine);
    const Size count = element_count(extents_of(thread_axes(shape_)));
    const int each = shape_.passes * shape_.threads;
    const auto one_step =
        std::bind_front(shape_.rows == 1 ? &Map::one_vector : &Map::one_block, this);
    routine.launches.push_back(builder_->finish(
        ceil_divide(count, each), shape_.threads, f_.operations,
        [&](const Register& task, const Register& thread) {
          const Register first = task * each + thread;
          const Register end = builder_->size(count);
          if (shape_.passes == 1) return builder_->if_then(first < end, [&] { one_step(first); });
          builder_->for_each(first, minimum(first + each, end), shape_.threads, one_step);
        }));
    routine.launches.back().copies = f_.is_copy();
    routine.checks = f_.checks;
  }

 private:
  /// For each element, of the vectors that stay the same along `axis`.
  int bytes_in_common(const Axis& axis) const {
    int bytes = 0;
    for (const Term& term : f_.terms) {
      if (term.kind == Term::Kind::load && f_.varies(term.size, lane_.variable) &&
          !f_.varies(term.size, axis.variable) && typical_value(axis.extent) >= 8)
        bytes += byte_width(compute_type(term.dtype));
    }
    return bytes;
  }

  std::vector<Axis> thread_axes(const MapShape& shape) const {
    std::vector<Axis> axes = outer_;
    if (shape.rows > 1) axes[shared_].extent = ceil_divide(axes[shared_].extent, shape.rows);
    axes.push_back({lane_.variable, ceil_divide(lane_.extent, shape.lanes)});
    return axes;
  }

  MapShape shape_with(int lanes, int rows) const {
    MapShape shape{lanes, rows, 1, 0};
    const Target& target = request_.target;
    const Size count = element_count(extents_of(thread_axes(shape)));
    const int64_t waves = typical_value(count) / (int64_t{2048} * target.limits.units);
    // With many streams, memory hides the work that passes would share.
    const bool is_light = count_streams(f_) * std::min(lanes, GpuBuilder::vector_lanes) <= 16;
    if (is_light && rows == 1 && waves >= 8) shape.passes = waves >= 64 ? 8 : 4;
    shape.threads = enlarged_group(target, 128, ceil_divide(count, shape.passes),
                                   shape.passes * rows * lanes * stream_bytes(f_));
    return shape;
  }

  std::vector<MapShape> candidates() const {
    // A second copy of the code for the last few elements only pays on a long axis.
    const int wide = lanes_for(f_, request_.target);
    const bool takes_vectors =
        lane_.extent.divisible_by(wide) || typical_value(lane_.extent) >= 256;
    const int lanes = takes_vectors && f_.is_regular(lane_.variable, wide) ? wide : 1;
    std::vector<MapShape> found = {shape_with(lanes, 1)};
    if (outer_.empty() || bytes_in_common(outer_[shared_]) == 0 || !f_.positions.empty() ||
        !lane_.extent.divisible_by(lanes) || request_.has_far_addresses ||
        std::ranges::any_of(f_.terms, is_quantized, &Term::dtype))
      return found;
    const int64_t vectors = typical_value(element_count(extents_of(f_.axes))) / lanes;
    for (const int rows : {2, 4, 8}) {
      const bool pays = rows <= 4 && bytes_in_common(outer_[shared_]) >= stream_bytes(f_) &&
                        vectors >= int64_t{1024} * rows * request_.target.limits.units &&
                        f_.terms.size() <= 64;
      found.insert(pays ? found.begin() : found.end(), shape_with(lanes, rows));
    }
    return found;
  }

  Point vector_at(const Register& number) const {
    const Point point = Point{}.at(thread_axes(shape_), number);
    const Register first = point.variables.at(lane_.variable) * shape_.lanes;
    return {point.with(lane_.variable, first).variables, lane_.variable, shape_.lanes};
  }

  void one_vector(const Register& number) {
    const auto write = [&](const Point& point) {
      Evaluator evaluator(*builder_, f_, point);
      emit_stores({&evaluator, 1}, f_.stores);
      return Registers{};
    };
    const Point whole = vector_at(number);
    if (lane_.extent.divisible_by(shape_.lanes)) {
      write(whole);
      return;
    }
    const Register& first = whole.variables.at(lane_.variable);
    const Register end = builder_->size(lane_.extent);
    builder_->if_else(
        first + shape_.lanes <= end, [&] { return write(whole); },
        [&] {
          builder_->for_each(first, end, 1, [&](const Register& i) {
            write(Point{whole.variables}.with(lane_.variable, i));
          });
          return Registers{};
        });
  }

  /// Its rows lie far apart, so that neighbouring threads take neighbouring ones.
  void one_block(const Register& number) {
    builder_->keep_loads();  // all of which come before the stores
    const Axis& axis = outer_[shared_];
    const bool has_edge = !axis.extent.divisible_by(shape_.rows);
    const Formula formula = has_edge ? with_edge(f_) : f_;
    const Point first = vector_at(number);
    const Register last = builder_->size(axis.extent - 1);
    std::vector<Evaluator> points;
    for (int i = 0; i < shape_.rows; ++i) {
      const Register row = first.variables.at(axis.variable) +
                           builder_->size(i * ceil_divide(axis.extent, shape_.rows));
      points.emplace_back(
          *builder_, formula,
          at_distance(first.with(axis.variable, has_edge ? minimum(row, last) : row), last - row));
    }
    emit_stores(points, formula.stores);
  }

  const Request& request_;
  const Formula& f_;
  Axis lane_;
  std::vector<Axis> outer_;
  std::size_t shared_ = 0;  // the axis along which most stays the same
  MapShape shape_{};
  std::unique_ptr<GpuBuilder> builder_;
};

}  // namespace

void add_map(const Request& request, const Formula& formula, Routine& routine) {
  Map(request, formula).add_to(routine);
}

}  // namespace turnout::kernels

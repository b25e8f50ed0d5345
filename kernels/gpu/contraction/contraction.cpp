// A group computes one tile of the result. On each pass its threads multiply a slab of both
// operands from shared memory while they fetch the next. Where the tiles are too few to fill the
// device, several groups each take a part of the depth, and a second kernel adds the parts.
#include "kernels/contraction.h"

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/tiles.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

constexpr int lanes = GpuBuilder::vector_lanes;

class GpuContraction {
 public:
  GpuContraction(const Request& request, Routine& routine)
      : request_(request),
        c_(request),
        routine_(routine),
        builder_(make_gpu_builder(request, routine_)),
        sum_type_(compute_type(c_.dtype)),
        tile_(choose(request, routine, tiles_for(c_, byte_width(c_.dtype), request.target))),
        slabs_(ceil_divide(c_.taps * c_.depth, tile_.depth)),
        parts_(tile_.parts(c_, request.target.limits)) {
    if (request.layouts[1].panel > 1)
      fail(ErrorCode::invalid_file, "gpu_contraction takes no panels");
  }

  void generate() {
    const std::vector<Axis> axes = {{"part", parts_},
                                    {"batch", c_.batches},
                                    {"down", ceil_divide(c_.rows, tile_.rows)},
                                    {"across", ceil_divide(c_.columns, tile_.columns)}};
    routine_.launches.push_back(
        builder_->finish(element_count(extents_of(axes)), tile_.threads(), c_.operations(),
                         [&](const Register& task, const Register& thread) {
                           emit_task(Point{}.at(axes, task).variables, thread);
                         }));
    routine_.checks = c_.epilogue.checks;
    limit_loop_passes(request_.target, slabs_ + 1, routine_);
    if (parts_ != 1) add_sum_of_parts(request_, c_, parts_, routine_);
  }

 private:
  Register number(const Size& size) { return builder_->size(size); }

  // Rows and columns beyond the edge repeat the last ones. They compute and store the same values
  // again, which is cheaper than a branch around each access.
  Register row_at(const Register& within) {
    const Register row = first_row_ + within;
    return c_.rows.divisible_by(tile_.rows) ? row : minimum(row, number(c_.rows - 1));
  }

  Register column_at(const Register& vector, int lane) {
    const Register column = first_column_ + vector * lanes;
    if (c_.columns.divisible_by(tile_.columns)) return column + lane;
    if (c_.columns.divisible_by(lanes)) return minimum(column, number(c_.columns - lanes)) + lane;
    return minimum(column + lane, number(c_.columns - 1));
  }

  static Point as_vector(Point point, const Size& variable) {
    point.lane = name_of(variable);
    point.lanes = lanes;
    return point;
  }

  /// Four elements of an operand along `variable`, in one access where they lie together.
  Register fetch(int operand, const Size& address, Shape guards, const Size& variable,
                 const Size& extent, const std::function<Point(int lane)>& point_at) {
    const Size total = c_.taps * c_.depth;
    if (!total.divisible_by(tile_.depth) || total.bounds().low == 0)
      guards.push_back(total - 1 - along_);
    const std::string name = name_of(variable);
    const auto load = [&](const Point& point) {
      return convert(
          Evaluator(*builder_, c_.epilogue, point)
              .load(operand, operand == 0 ? c_.left_dtype : c_.right_dtype, address, guards),
          sum_type_);
    };
    if (extent.divisible_by(lanes) && c_.epilogue.is_contiguous(address, name) &&
        address.substitute(name, 0).divisible_by(lanes)) {
      return load(as_vector(point_at(0), variable));
    }
    Registers elements;
    for (int lane = 0; lane < lanes; ++lane) elements.push_back(load(point_at(lane)));
    return assemble(elements);
  }

  /// A point of an operand, `along` steps into the flattened taps and depth.
  Point operand_point(const Register& row, const Register& column, const Register& along) const {
    return c_.point(batch_, row, column)
        .at({{name_of(c_.tap), c_.taps}, {name_of(c_.step), c_.depth}}, along)
        .with(name_of(along_), along);
  }

  struct Fetched {
    const SharedArray* array;
    Register position, value;
  };

  // Shared memory holds vectors: along the depth for the left operand, with one of padding against
  // bank conflicts, and along the columns for the right.
  int left_pitch() const { return (tile_.depth / lanes) + 1; }
  int right_pitch() const { return tile_.columns / lanes; }

  std::vector<Fetched> fetch_slab(const Register& slab, const Register& thread) {
    std::vector<Fetched> fetched;
    const Register start = slab * tile_.depth;
    const auto share = [&](int rows, int vectors, const auto& fetch_one) {
      for (int first = 0; first < rows * vectors; first += tile_.threads()) {
        Register flat = thread + first;
        if (first + tile_.threads() > rows * vectors)
          flat = minimum(flat, number((rows * vectors) - 1));
        const Variables at = Point{}.at({{"row", rows}, {"vector", vectors}}, flat).variables;
        fetch_one(at.at("row"), at.at("vector"));
      }
    };
    share(tile_.rows, tile_.depth / lanes, [&](const Register& row, const Register& vector) {
      const Register value =
          fetch(0, c_.left_address, c_.left_guards, c_.step, c_.depth, [&](int lane) {
            return operand_point(row_at(row), first_column_, start + (vector * lanes + lane));
          });
      fetched.push_back({&left_, row * left_pitch() + vector, value});
    });
    if (c_.has_whole_columns() &&
        !c_.epilogue.is_contiguous(c_.right_address, name_of(c_.column))) {
      // Each thread reads a square along the depth, and turns it.
      share(right_pitch(), tile_.depth / lanes, [&](const Register& vector, const Register& steps) {
        Registers columns;
        for (int i = 0; i < lanes; ++i) {
          columns.push_back(fetch(1, c_.right_address, {}, c_.step, c_.depth, [&](int lane) {
            return operand_point(first_row_, column_at(vector, i), start + (steps * lanes + lane));
          }));
        }
        for (int step = 0; step < lanes; ++step) {
          Registers line;
          for (const Register& column : columns) line.push_back(extract(column, step));
          fetched.push_back(
              {&right_, (steps * lanes + step) * right_pitch() + vector, assemble(line)});
        }
      });
      return fetched;
    }
    share(tile_.depth, right_pitch(), [&](const Register& step, const Register& vector) {
      const Register value = fetch(1, c_.right_address, {}, c_.column, c_.columns, [&](int lane) {
        return operand_point(first_row_, column_at(vector, lane), start + step);
      });
      fetched.push_back({&right_, step * right_pitch() + vector, value});
    });
    return fetched;
  }

  /// Each array has two halves, which even and odd slabs use in turn.
  Register half_of(const SharedArray& array, const Register& slab) {
    return (slab & like(slab, 1)) * number(array.count / 2);
  }

  void publish(const std::vector<Fetched>& fetched, const Register& slab) {
    for (const auto& [array, position, value] : fetched) {
      builder_->store_shared(*array, half_of(*array, slab) + position, value);
    }
    builder_->barrier();
  }

  Registers multiply_slab(const Register& slab, Registers sums) {
    const int vectors = tile_.thread_columns / lanes;
    const Register left_start = half_of(left_, slab) + down_ * left_pitch();
    const Register right_start = half_of(right_, slab) + across_;
    Registers left(tile_.thread_rows);
    for (int step = 0; step < tile_.depth; ++step) {
      for (int i = 0; step % lanes == 0 && i < tile_.thread_rows; ++i) {
        const int position = (i * tile_.threads_down() * left_pitch()) + (step / lanes);
        left[i] = builder_->load_shared(left_, left_start + position);
      }
      for (int v = 0; v < vectors; ++v) {
        const int position = (step * right_pitch()) + (v * tile_.threads_across());
        const Register right = builder_->load_shared(right_, right_start + position);
        for (int i = 0; i < tile_.thread_rows; ++i) {
          sums[(i * vectors) + v] =
              fma(extract(left[i], step % lanes), right, sums[(i * vectors) + v]);
        }
      }
    }
    return sums;
  }

  void emit_task(const Variables& task, const Register& thread) {
    batch_ = task.at("batch");
    first_row_ = task.at("down") * tile_.rows;
    first_column_ = task.at("across") * tile_.columns;
    const Variables place =
        Point{}
            .at({{"down", tile_.threads_down()}, {"across", tile_.threads_across()}}, thread)
            .variables;
    down_ = place.at("down");
    across_ = place.at("across");
    left_ = builder_->allocate_shared({sum_type_, lanes}, 2 * tile_.rows * left_pitch());
    right_ = builder_->allocate_shared({sum_type_, lanes}, 2 * tile_.depth * right_pitch());

    const Register each = number(ceil_divide(slabs_, parts_));
    const Register first = task.at("part") * each;
    const Register end = minimum(first + each, number(slabs_));
    const Register last = maximum(end - 1, number(0));
    publish(fetch_slab(minimum(first, last), thread), first);
    const Registers zeros(tile_.thread_rows * tile_.thread_columns / lanes,
                          splat(builder_->real(sum_type_, 0), lanes));
    const Registers sums =
        builder_->loop(first, end, 1, zeros, [&](const Register& slab, const Registers& so_far) {
          const std::vector<Fetched> next = fetch_slab(minimum(slab + 1, last), thread);
          // Each slab is summed by itself, since one long chain loses too much.
          Registers updated = multiply_slab(slab, zeros);
          for (std::size_t i = 0; i < updated.size(); ++i) updated[i] = updated[i] + so_far[i];
          publish(next, slab + 1);
          return updated;
        });

    const Formula partial = c_.write_part(parts_);
    const Size part = Contraction::part(parts_);
    const auto whole = [&] { return write(sums, c_.epilogue, c_.product_term, {}); };
    const auto split = [&] { return write(sums, partial, 0, {{name_of(part), task.at("part")}}); };
    if (parts_.is_constant()) {
      parts_ == 1 ? whole() : split();
    } else {
      builder_->if_else(equal(number(parts_), 1), whole, split);
    }
  }

  Registers write(const Registers& sums, const Formula& formula, int product,
                  const Variables& more) {
    const bool together =
        c_.columns.divisible_by(lanes) && formula.is_regular(name_of(c_.column), lanes);
    const int vectors = tile_.thread_columns / lanes;
    std::vector<Evaluator> points;
    for (int i = 0; i < std::ssize(sums); ++i) {
      const int below = (i / vectors) * tile_.threads_down();
      const Register row = row_at(down_ + below);
      const Register vector = across_ + ((i % vectors) * tile_.threads_across());
      for (int lane = 0; lane < (together ? 1 : lanes); ++lane) {
        Point point = c_.point(batch_, row, column_at(vector, lane));
        point.variables.insert(more.begin(), more.end());
        points.emplace_back(
            *builder_, formula, together ? as_vector(point, c_.column) : point,
            Evaluator::Known{{product, together ? sums[i] : extract(sums[i], lane)}});
      }
    }
    emit_stores(points, formula.stores);
    return {};
  }

  const Request& request_;
  const Contraction c_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  DType sum_type_;
  Tile tile_;
  Size slabs_;
  Size parts_;
  Size along_ = index_variable("along", int64_t{1} << 62);

  // Of the thread that is being written.
  Register batch_, first_row_, first_column_, down_, across_;
  SharedArray left_{}, right_{};
};

}  // namespace

void add_sum_of_parts(const Request& request, const Contraction& c, const Size& parts,
                      Routine& routine) {
  const Size is_split = is_positive(parts - 1);
  routine.scratch_bytes =
      is_split * parts * c.batches * c.rows * c.columns * byte_width(compute_type(c.dtype));
  add_loops(request, c.finish_from_scratch(parts), routine);
  routine.launches.back().tasks *= is_split;
}

void add_tiles(const Request& request, Routine& routine) {
  GpuContraction(request, routine).generate();
}

Routine gpu_contraction(const Request& request) {
  Routine routine;
  add_tiles(request, routine);
  return routine;
}

}  // namespace turnout::kernels

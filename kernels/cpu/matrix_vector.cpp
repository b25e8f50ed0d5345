// Each element of the matrix is used once, so all that counts is how fast memory delivers it. One
// core gets about a quarter more from eight places at a time than from one. A line is what gives
// one result: a column of the right operand, or where that is the vector, a row of the left.
#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int streams = 8;

class MatrixVector {
 public:
  explicit MatrixVector(const Request& request)
      : c_(request),
        builder_(request.target),
        sum_type_(compute_type(c_.dtype)),
        lanes_(builder_.native_lanes(sum_type_)),
        panel_(request.layouts[1].panel),
        by_rows_(c_.columns == 1 && panel_ == 0),
        line_(by_rows_ ? c_.row : c_.column),
        lines_(by_rows_ ? c_.rows : c_.columns),
        matrix_(Element::loaded(0, c_.left_dtype, c_.left_address)),
        vector_(Element::loaded(1, c_.right_dtype, c_.right_address)) {
    if (!by_rows_) std::swap(matrix_, vector_);
    if (panel_ != 0) {
      block_ = panel_;
      multiply_ = &MatrixVector::down_panel;
    } else if (runs(matrix_, c_.step) && runs(vector_, c_.step) && is_long(c_.depth) &&
               typical_value(lines_) >= streams * request.target.limits.units) {
      block_ = streams;
      multiply_ = &MatrixVector::along_lines;
    } else if (runs(matrix_, line_) && is_long(lines_)) {
      const int64_t share = typical_value(lines_) / request.target.limits.units;
      block_ = round_up(std::clamp<int64_t>(share, 128, 2048), 4 * lanes_).value();
      multiply_ = &MatrixVector::across_lines;
    }
  }

  bool suits() const { return multiply_ != nullptr; }

  Launch generate() {
    const std::vector<Axis> axes = {{"batch", c_.batches},
                                    {"block", ceil_divide(lines_, block_)},
                                    {"vector", by_rows_ ? 1 : c_.rows}};
    return builder_.finish(
        element_count(extents_of(axes)), c_.operations() + c_.epilogue.operations,
        [&](const Register& task) { emit_task(Point{}.at(axes, task).variables); });
  }

 private:
  static bool runs(const Element& element, const Size& variable) {
    return element.plain_load()->size.stride(name_of(variable)) == Size(1);
  }
  static bool is_long(const Size& extent) { return typical_value(extent) >= 256; }

  Register number(const Size& size) { return builder_.size(size); }
  Register zero() { return splat(builder_.real(sum_type_, 0), lanes_); }
  Point at(const Register& line, const Register& step) const {
    return origin_.with(name_of(line_), line).with(name_of(c_.step), step);
  }

  void emit_task(const Variables& task) {
    const Register& row = task.at("vector");
    batch_ = task.at("batch");
    origin_ = c_.point(batch_, row, number(0));
    first_ = task.at("block") * number(block_);
    end_ = minimum(first_ + number(block_), number(lines_));
    sums_ = builder_.allocate_on_stack(sum_type_, block_ + lanes_);
    (this->*multiply_)();
    if (by_rows_) return finish_panel(builder_, c_, batch_, first_, end_, number(0), 1, sums_);
    finish_panel(builder_, c_, batch_, row, row + 1, first_, static_cast<int>(block_), sums_);
  }

  /// Calls `add` for all steps of the depth, with several at a time that lie far apart.
  Registers over_depth(const Fold& fold,
                       const std::function<Registers(const Registers&, const Registers&)>& add) {
    const Size piece = floor_divide(c_.depth, streams);
    Registers sums = fold.loop(number(0), number(piece), 1, piece,
                               [&](const Register& step, const Registers& so_far) {
                                 Registers steps;
                                 for (int i = 0; i < streams; ++i)
                                   steps.push_back(step + number(piece * i));
                                 return add(steps, so_far);
                               });
    if (c_.depth.divisible_by(streams)) return sums;
    return builder_.loop(
        number(piece * streams), number(c_.depth), 1, sums,
        [&](const Register& step, const Registers& so_far) { return add({step}, so_far); });
  }

  Fold summing(int count) {
    return {Registers(count, zero()), {}, [](Registers a, const Registers& b) {
              for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] + b[i];
              return a;
            }};
  }

  void down_panel() {
    const Pointer panel =
        builder_.offset(builder_.buffer(1, storage_type(c_.right_dtype)),
                        (first_ * number(c_.batches) + batch_ * number(panel_)) * number(c_.depth));
    const auto vectors = static_cast<int>(panel_ / lanes_);
    // Two sets of sums, or each product would wait for the one before.
    const Registers sums =
        over_depth(summing(2 * vectors), [&](const Registers& steps, Registers so_far) {
          for (int i = 0; i < std::ssize(steps); ++i) {
            const Register factor = value_at(builder_, vector_, at(first_, steps[i]));
            const Pointer row = builder_.offset(panel, steps[i] * number(panel_));
            for (int v = 0; v < vectors; ++v) {
              const Register weights = from_storage(
                  builder_.load(builder_.offset(row, number(v * lanes_)), lanes_), c_.right_dtype);
              Register& sum = so_far[(i % 2 * vectors) + v];
              sum = fma(factor, weights, sum);
            }
          }
          return so_far;
        });
    for (int v = 0; v < vectors; ++v)
      builder_.store(builder_.offset(sums_, number(v * lanes_)), sums[v] + sums[vectors + v]);
  }

  void across_lines() {
    const auto each_vector =
        [&](const std::function<Register(const Point&, const Pointer&)>& update) {
          const auto step = [&](const Point& point, const Registers& none) {
            const Pointer place = builder_.offset(sums_, point.variables.at(point.lane) - first_);
            builder_.store(place, update(point, place));
            return none;
          };
          builder_.vector_loop(origin_, {name_of(line_), lines_}, first_, end_, lanes_, {{}, step});
        };
    each_vector([&](const Point&, const Pointer&) { return zero(); });
    over_depth({}, [&](const Registers& steps, const Registers& none) {
      Registers factors;
      for (const Register& step : steps)
        factors.push_back(value_at(builder_, vector_, at(first_, step)));
      each_vector([&](const Point& point, const Pointer& place) {
        Register sum = zero();
        for (std::size_t i = 0; i < steps.size(); ++i)
          sum = fma(factors[i], value_at(builder_, matrix_, point.with(name_of(c_.step), steps[i])),
                    sum);
        return sum + builder_.load(place, lanes_);
      });
      return none;
    });
  }

  void along_lines() {
    Fold fold = summing(streams);
    fold.step = [&](const Point& point, Registers so_far) {
      const Register factors = value_at(builder_, vector_, point);
      for (int i = 0; i < streams; ++i) {
        const Point on_line = point.with(name_of(line_), minimum(first_ + i, end_ - 1));
        so_far[i] = fma(factors, value_at(builder_, matrix_, on_line), so_far[i]);
      }
      return so_far;
    };
    const Registers sums = builder_.vector_loop(origin_, {name_of(c_.step), c_.depth}, number(0),
                                                number(c_.depth), lanes_, fold);
    for (int i = 0; i < streams; ++i) {
      builder_.store(
          builder_.offset(sums_, number(i)),
          fold_lanes(sums[i], [](const Register& a, const Register& b) { return a + b; }));
    }
  }

  const Contraction c_;
  CpuBuilder builder_;
  DType sum_type_;
  int lanes_;
  int64_t panel_;
  bool by_rows_;
  Size line_, lines_;
  Element matrix_, vector_;
  int64_t block_ = 0;  // the lines of a task
  void (MatrixVector::*multiply_)() = nullptr;

  // Of the task that is being written.
  Point origin_;
  Register batch_, first_, end_;
  Pointer sums_{};
};

}  // namespace

void add_matrix_vector(const Request& request, Routine& routine) {
  if (MatrixVector schedule(request); schedule.suits()) {
    routine.launches.push_back(schedule.generate());
  } else {
    add_cpu_loops(request, Contraction(request).as_reduction(), routine);
  }
}

}  // namespace turnout::kernels

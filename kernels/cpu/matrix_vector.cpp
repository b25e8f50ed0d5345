// Each element of the matrix is used once or a few times, so all that counts is how fast memory
// delivers it. One core gets about a quarter more from eight places at a time than from one. A line
// is what gives one result for each vector: a column of the right operand, or where that is the
// vector, a row of the left.
#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

constexpr int streams = 8;
// The ways sum in different orders, so the choice among them must not depend on the threads.
constexpr int64_t least_lines = 32;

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
    const Limits& limits = request.target.limits;
    if (!by_rows_ && panel_ == 0 && typical_value(c_.rows) <= most_vectors)
      vectors_ = std::max(static_cast<int>(typical_value(c_.rows)), 1);
    if (panel_ != 0) {
      block_ = panel_;
      multiply_ = &MatrixVector::down_panel;
    } else if (runs(matrix_, c_.step) && runs(vector_, c_.step) && is_long(c_.depth) &&
               typical_value(lines_) >= least_lines) {
      // Each line takes a register for each sum, and one for its own elements.
      block_ = vectors_ == 1 ? streams
                             : std::min((limits.vector_registers - 1) / (vectors_ + 1), streams);
      multiply_ = &MatrixVector::along_lines;
    } else if (runs(matrix_, line_) && is_long(lines_)) {
      const int64_t share = typical_value(lines_) / limits.units;
      const int64_t most = std::min(2048, 8192 / vectors_);
      block_ = round_up(std::clamp<int64_t>(share, 128, most), 4 * lanes_).value();
      multiply_ = &MatrixVector::across_lines;
    }
  }

  bool suits() const { return multiply_ != nullptr; }

  Launch generate() {
    const std::vector<Axis> axes = {{"batch", c_.batches},
                                    {"block", ceil_divide(lines_, block_)},
                                    {"vector", by_rows_ ? 1 : ceil_divide(c_.rows, vectors_)}};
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

  Pointer allocate_sums() {
    return builder_.allocate_on_stack(sum_type_, (vectors_ * block_) + lanes_);
  }

  /// A vector beyond the last repeats it, and its sums are never used.
  Register factor(int vector, const Point& point) {
    if (vector == 0) return value_at(builder_, vector_, point);
    const Register row = minimum(row_ + vector, number(c_.rows - 1));
    return value_at(builder_, vector_, point.with(name_of(c_.row), row));
  }

  void emit_task(const Variables& task) {
    row_ = task.at("vector") * vectors_;
    batch_ = task.at("batch");
    origin_ = c_.point(batch_, row_, number(0));
    first_ = task.at("block") * number(block_);
    end_ = minimum(first_ + number(block_), number(lines_));
    sums_ = allocate_sums();
    (this->*multiply_)();
    if (by_rows_) return finish_panel(builder_, c_, batch_, first_, end_, number(0), 1, sums_);
    finish_panel(builder_, c_, batch_, row_, minimum(row_ + vectors_, number(c_.rows)), first_,
                 static_cast<int>(block_), sums_);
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

  /// Calls `update` for each register of the task's lines, with the place of its first among them.
  void along_block(const std::function<void(const Point&, const Register& column)>& update) {
    const auto step = [&](const Point& point, const Registers& none) {
      update(point, point.variables.at(point.lane) - first_);
      return none;
    };
    builder_.vector_loop(origin_, {name_of(line_), lines_}, first_, end_, lanes_, {{}, step});
  }

  Pointer place(const Pointer& sums, int vector, const Register& column) {
    return builder_.offset(sums, column + number(vector * block_));
  }

  void add_to(const Pointer& sum, const Register& more) {
    builder_.store(sum, more + builder_.load(sum, lanes_));
  }

  void clear(const Pointer& sums) {
    along_block([&](const Point&, const Register& column) {
      for (int v = 0; v < vectors_; ++v) builder_.store(place(sums, v, column), zero());
    });
  }

  void add_across(const Registers& steps, const Pointer& sums) {
    std::vector<Registers> factors(vectors_);
    for (int v = 0; v < vectors_; ++v) {
      for (const Register& step : steps) factors[v].push_back(factor(v, at(first_, step)));
    }
    along_block([&](const Point& point, const Register& column) {
      Registers elements;
      for (const Register& step : steps)
        elements.push_back(value_at(builder_, matrix_, point.with(name_of(c_.step), step)));
      for (int v = 0; v < vectors_; ++v) {
        Register sum = zero();
        for (std::size_t i = 0; i < steps.size(); ++i) sum = fma(factors[v][i], elements[i], sum);
        add_to(place(sums, v, column), sum);
      }
    });
  }

  void across_lines() {
    // A long depth is summed in parts, or the rounding error would grow with it.
    constexpr int64_t part = 64;
    const bool has_parts = !provably_at_most(c_.depth, part * streams);
    const Pointer recent = has_parts ? allocate_sums() : sums_;
    const auto settle = [&] {
      along_block([&](const Point&, const Register& column) {
        for (int v = 0; v < vectors_; ++v) {
          add_to(place(sums_, v, column), builder_.load(place(recent, v, column), lanes_));
          builder_.store(place(recent, v, column), zero());
        }
      });
    };
    clear(sums_);
    if (has_parts) clear(recent);
    over_depth({}, [&](const Registers& steps, const Registers& none) {
      if (has_parts && steps.size() == streams)
        builder_.if_then(equal(steps[0] & number(part - 1), number(part - 1)), settle);
      add_across(steps, recent);
      return none;
    });
    if (has_parts) settle();
  }

  void along_lines() {
    const auto lines = static_cast<int>(block_);
    Fold fold = summing(vectors_ * lines);
    fold.step = [&](const Point& point, Registers so_far) {
      Registers elements;
      for (int i = 0; i < lines; ++i) {
        const Point on_line = point.with(name_of(line_), minimum(first_ + i, end_ - 1));
        elements.push_back(value_at(builder_, matrix_, on_line));
      }
      for (int v = 0; v < vectors_; ++v) {
        const Register factors = factor(v, point);
        for (int i = 0; i < lines; ++i) {
          Register& sum = so_far[(v * lines) + i];
          sum = fma(factors, elements[i], sum);
        }
      }
      return so_far;
    };
    const Registers sums = builder_.vector_loop(origin_, {name_of(c_.step), c_.depth}, number(0),
                                                number(c_.depth), lanes_, fold);
    for (int i = 0; i < std::ssize(sums); ++i) {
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
  int vectors_ = 1;    // that a task multiplies them with
  void (MatrixVector::*multiply_)() = nullptr;

  // Of the task that is being written.
  Point origin_;
  Register batch_, row_, first_, end_;
  Pointer sums_{};
};

}  // namespace

bool has_few_vectors(const Request& request) {
  return typical_value(Contraction(request).rows) <= most_vectors && MatrixVector(request).suits();
}

void add_matrix_vector(const Request& request, Routine& routine) {
  if (MatrixVector schedule(request); schedule.suits()) {
    routine.launches.push_back(schedule.generate());
  } else {
    add_cpu_loops(request, Contraction(request).as_reduction(), routine);
  }
}

}  // namespace turnout::kernels

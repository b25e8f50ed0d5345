// A matmul of a few rows takes as long as reading its right operand. A team of threads therefore
// takes one column, which lies together, and each thread has all its loads in flight at once. With
// a fixed number of rows, it multiplies each weight by all of them.

#include "kernels/contraction.h"
#include "kernels/estimate.h"
#include "kernels/gpu/contraction/block_panels.h"
#include "kernels/gpu/runs.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

int height_of(const Contraction& c) {
  const bool takes_all = c.rows.is_constant() && c.rows != 0 && !is_quantized(c.right_dtype) &&
                         c.rows.value() <= few_fixed_rows;
  return takes_all ? static_cast<int>(c.rows.value()) : 1;
}

class GpuColumns {
 public:
  GpuColumns(const Request& request, Routine& routine)
      : target_(request.target),
        c_(request),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        run_(is_quantized(c_.right_dtype) ? 32 : (is_half(c_.right_dtype) ? 8 : 4)),
        height_(height_of(c_)),
        runs_(ceil_divide(c_.depth, run_)),
        team_(std::min(choose_team(), most_threads(request.target))),
        group_size_(std::max(team_, 128)),
        passes_(ceil_divide(runs_, team_)) {}

  void generate() {
    const int teams = group_size_ / team_;
    const std::vector<Axis> axes = {{"batch", c_.batches},
                                    {"columns", ceil_divide(c_.columns, teams)},
                                    {"row", floor_divide(c_.rows, height_)}};
    routine_.launches.push_back(builder_->finish(
        element_count(extents_of(axes)), group_size_, c_.operations(),
        [&](const Register& task, const Register& thread) {
          const Variables at = Point{}.at(axes, task).variables;
          const Register column =
              at.at("columns") * teams + divide_natural(thread, builder_->index(team_));
          // Every thread must reach the barriers, so a team beyond the last column repeats it.
          emit(c_.point(at.at("batch"), at.at("row"),
                        minimum(column, builder_->size(c_.columns - 1))),
               thread & like(thread, team_ - 1));
        }));
    routine_.note_schedule(fmt::format("columns team={} run={}", team_, run_));
    routine_.checks = c_.epilogue.checks;
    limit_loop_passes(target_, 2 * passes_, routine_);
  }

 private:
  /// Small teams spend less on adding up, but must fill the device and keep their passes few.
  int choose_team() const {
    const int64_t runs = typical_value(runs_);
    const int64_t columns = typical_value(c_.batches * c_.columns);
    int team = height_ > 4 ? 8 : 4;
    while (team < 256 && 2 * team <= runs &&
           (columns * team < int64_t{512} * target_.limits.units || runs > most_unrolled() * team))
      team *= 2;
    return team;
  }

  int most_unrolled() const { return is_quantized(c_.right_dtype) ? 2 : 8; }

  void emit(const Point& point, const Register& member) {
    const Element left = Element::loaded(0, c_.left_dtype, c_.left_address);
    const Element right = Element::loaded(1, c_.right_dtype, c_.right_address);
    const auto add_pass = [&](const Register& run, Registers sums, bool may_overrun) {
      const Point first = point.with(name_of(c_.step), run * run_);
      const Registers weights =
          Run{right, c_.step, c_.depth, run_, may_overrun}.load(*builder_, first);
      for (int row = 0; row < height_; ++row) {
        const Registers values =
            Run{left, c_.step, c_.depth, run_, may_overrun}.load(*builder_, down(first, row));
        for (int i = 0; i < run_; ++i) sums[row] = fma(values[i], weights[i], sums[row]);
      }
      return sums;
    };
    const Fold fold{
        Registers(height_, builder_->real(DType::f32, 0)), {}, [](Registers a, const Registers& b) {
          std::ranges::transform(a, b, a.begin(), std::plus());
          return a;
        }};
    const int64_t early =
        std::llround(static_cast<double>(passes_.bounds().low) * prefetched_share(c_));
    for (int pass = 0; pass < std::min<int64_t>(early, 2 * most_unrolled()); ++pass)
      Run{right, c_.step, c_.depth, run_}.prefetch(
          *builder_, point.with(name_of(c_.step), (member + (pass * team_)) * run_));
    Registers sums = fold.identity;
    if (passes_.is_constant() && passes_.value() <= 2 * most_unrolled() / ((height_ + 1) / 2)) {
      for (int pass = 0; pass < passes_.value(); ++pass)
        sums = add_pass(member + (pass * team_), sums,
                        !provably_at_most((pass + 1) * team_ * run_, c_.depth));
    } else {
      sums = fold.loop(member, builder_->size(runs_), team_, passes_,
                       [&](const Register& run, const Registers& so_far) {
                         return add_pass(run, so_far, !c_.depth.divisible_by(run_));
                       });
    }
    sums = builder_->across_team([](const Register& a, const Register& b) { return a + b; }, sums,
                                 team_, group_size_);
    // Each row has a member of its own for its epilogue.
    Register sum = sums[0];
    for (int row = 1; row < height_; ++row) sum = select(equal(member, row), sums[row], sum);
    builder_->if_then(member < height_, [&] {
      Evaluator evaluator =
          c_.epilogue_at(height_ == 1 ? point : point.with(name_of(c_.row), member), sum);
      emit_stores({&evaluator, 1}, c_.epilogue.stores);
    });
  }

  Point down(const Point& point, int row) const {
    return height_ == 1 ? point : point.with(name_of(c_.row), builder_->index(row));
  }

  const Target& target_;
  const Contraction c_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  int run_;     // the elements that a thread reads at once
  int height_;  // the rows of a team
  Size runs_;
  int team_, group_size_;
  Size passes_;
};

Routine by_columns_or(void (*add_many)(const Request&, Routine&), const Request& request) {
  const Contraction c(request);
  if (find_contraction(request.body)->op != Op::matmul || compute_type(c.dtype) != DType::f32)
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_columns can do");
  Routine routine;
  add_by_size(
      routine, c.rows, height_of(c) > 1 ? few_fixed_rows : few_rows,
      [&] { GpuColumns(request, routine).generate(); }, [&] { add_many(request, routine); });
  return routine;
}

}  // namespace

void add_columns(const Request& request, Routine& routine) {
  GpuColumns(request, routine).generate();
}

Routine gpu_columns(const Request& request) { return by_columns_or(add_tiles, request); }

Routine gpu_matrix_columns(const Request& request) {
  return by_columns_or(add_matrix_tiles, request);
}

}  // namespace turnout::kernels

// With few rows the time is that of reading the keys and values. A group takes one row and a part
// of its keys. A team of threads reads each key together, and keeps a running softmax of its own.

#include <bit>

#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/runs.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int run = 8;  // the features of a thread

Register add(const Register& a, const Register& b) { return a + b; }

class AttentionRows {
 public:
  AttentionRows(const Request& request, const AttentionForm& form, Routine& routine)
      : request_(request),
        f_(form),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        group_size_(std::min(most_threads(request.target), 256)),
        team_(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
            ceil_divide(std::max({form.sizes.width, form.sizes.value_width, int64_t{4 * run}}), run)
                .value())))),
        teams_(group_size_ / team_),
        keys_(form.sizes.dtype == DType::f32 ? 4 : 8) {
    // Joining the parts takes a launch, which is worth about two passes.
    const Size wanted =
        ceil_divide(2 * request.target.limits.units, max(form.batches * form.rows, 1));
    parts_ = max(min(min(ceil_divide(form.columns, 2 * pass_keys()), wanted), 64), 1);
  }

  void generate() {
    const std::vector<Axis> axes = {{"batch", f_.batches}, {"part", parts_}, {"row", f_.rows}};
    routine_.launches.push_back(builder_->finish(
        element_count(extents_of(axes)), group_size_, attention_operations(f_.sizes),
        [&](const Register& task, const Register& thread) {
          const Variables at = Point{}.at(axes, task).variables;

          team_number_ = divide_natural(thread, builder_->index(team_));
          feature_ = (thread & builder_->index(team_ - 1)) * run;
          const Point row = f_.at_row(at.at("batch"), at.at("row"));
          if (parts_ == 1) prefetch(row);
          row_ = f_.describe(*builder_, row);
          emit_task(at.at("part"));
        }));
    limit_loop_passes(request_.target, ceil_divide(f_.columns, pass_keys()) + teams_, routine_);
    if (parts_ == 1) return;
    routine_.scratch_bytes = f_.scratch_bytes(parts_);
    add_loops(request_, f_.join_parts(parts_), routine_);
    routine_.launches.back().tasks *= is_positive(parts_ - 1);
  }

 private:
  int pass_keys() const { return teams_ * keys_; }

  Registers read(const AttentionForm::Vectors& vectors, const Point& point) {
    return Run{vectors.element, f_.feature, vectors.width, run, vectors.width != team_ * run}.load(
        *builder_, f_.at_feature(point, feature_));
  }

  /// Which keys exist is not known yet, so this takes the first.
  void prefetch(const Point& row) {
    for (int first = 0; first < std::min<int64_t>(f_.columns.bounds().low, 2 * pass_keys());
         first += teams_) {
      const Point point = f_.at_feature(
          f_.at_column(row, minimum(team_number_ + first, builder_->size(f_.columns - 1))),
          feature_);
      for (const AttentionForm::Vectors* vectors : {&f_.products[0].of_column, &f_.mixed})
        Run{vectors->element, f_.feature, vectors->width, run}.prefetch(*builder_, point);
    }
  }

  /// The state is the largest logit, the total, and the thread's sums.
  void emit_task(const Register& part) {
    const Registers query = read(f_.products[0].of_row, row_.point);
    const AttentionForm::Range own =
        AttentionForm::share(row_.visible, part, builder_->size(parts_), teams_);
    Registers state(2 + run, builder_->real(DType::f32, 0));
    state[0] = like(state[0], -INFINITY);
    write(part, builder_->loop(own.begin, own.end, pass_keys(), state,
                               [&](const Register& first, const Registers& so_far) {
                                 return emit_pass(query, first, own.end, so_far);
                               }));
  }

  Registers emit_pass(const Registers& query, const Register& first, const Register& end,
                      Registers state) {
    const auto column = [&](int i) { return first + team_number_ + (i * teams_); };
    const auto point = [&](int i) { return f_.at_column(row_.point, minimum(column(i), end - 1)); };
    std::vector<Registers> keys;
    std::vector<Registers> values;
    for (int i = 0; i < keys_; ++i) keys.push_back(read(f_.products[0].of_column, point(i)));
    for (int i = 0; i < keys_; ++i) values.push_back(read(f_.mixed, point(i)));
    Registers logits(keys_, like(state[0], 0));
    for (int i = 0; i < keys_ * run; ++i)
      logits[i / run] = fma(query[i % run], keys[i / run][i % run], logits[i / run]);
    logits = builder_->across_team(add, logits, team_, group_size_);

    Register top = state[0];
    for (int i = 0; i < keys_; ++i) {
      logits[i] = f_.score(row_, point(i), {logits[i]}, column(i) < end);
      top = running::larger(top, logits[i]);
    }
    const Register fade = running::power(std::exchange(state[0], top), top);
    state[1] = state[1] * fade;
    for (Register& sum : std::span(state).subspan(2)) sum = running::faded(sum, fade);
    for (int i = 0; i < keys_; ++i) {
      const Register weight = running::power(logits[i], top);
      state[1] = state[1] + weight;
      for (int j = 0; j < run; ++j)
        state[2 + j] = running::add_weighted(state[2 + j], weight, values[i][j]);
    }
    return state;
  }

  void write(const Register& part, const Registers& state) {
    const Register thread = builder_->thread();
    const Register top =
        builder_->across_team(running::larger, {state[0]}, group_size_, group_size_)[0];
    const Register fade = running::power(state[0], top);
    // Each member of a team has its whole total. The extra element keeps the banks apart.
    const SharedArray sums = builder_->allocate_shared({DType::f32}, group_size_ * (run + 1));
    for (int i = 0; i <= run; ++i)
      builder_->store_shared(sums, thread * (run + 1) + i,
                             i == 0 ? state[1] * fade : running::faded(state[1 + i], fade));
    builder_->barrier();
    builder_->if_then(thread < builder_->size(f_.mixed.width), [&] {
      const Register member = divide_natural(thread, builder_->index(run)) * (run + 1);
      const Registers places = {member, member + (thread & builder_->index(run - 1)) + 1};
      Registers totals(2, like(top, 0));
      for (int team = 0; team < teams_; ++team) {
        for (const int i : {0, 1})
          totals[i] =
              totals[i] + builder_->load_shared(sums, places[i] + (team * team_ * (run + 1)));
      }
      f_.store_by_parts(row_.point, part, parts_, top, totals[0],
                        [&](const AttentionForm::Write& store) {
                          store(f_.at_feature(row_.point, thread), totals[1]);
                        });
    });
  }

  const Request& request_;
  const AttentionForm& f_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  int group_size_;
  int team_, teams_;
  int keys_;  // that a team has in flight
  Size parts_;

  // Of the thread that is being written.
  AttentionForm::Row row_;
  Register team_number_, feature_;
};

}  // namespace

void attend_by_rows(const Request& request, const AttentionForm& form, Routine& routine) {
  AttentionRows(request, form, routine).generate();
}

}  // namespace turnout::kernels

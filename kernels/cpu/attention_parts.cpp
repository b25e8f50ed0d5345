// Too few rows to fill a vector, so vectors run along the features, and a task is a part of the
// keys. The parts depend on no count of threads, so neither does the result.

#include "kernels/arithmetic.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"

namespace turnout::kernels {
namespace {

class KeyParts {
 public:
  KeyParts(const Target& target, const AttentionForm& form, int64_t most_rows, Size parts)
      : f_(form),
        builder_(target),
        lanes_(builder_.native_lanes(DType::f32)),
        most_rows_(most_rows),
        parts_(std::move(parts)) {}

  Launch generate() {
    const std::vector<Axis> axes = {{"batch", f_.batches}, {"part", parts_}};
    return builder_.finish(element_count(extents_of(axes)) * is_positive(f_.rows),
                           4 * attention_operations(f_.sizes), [&](const Register& task) {
                             const Variables at = Point{}.at(axes, task).variables;
                             batch_ = at.at("batch");
                             emit_task(at.at("part"));
                           });
  }

 private:
  Register number(const Size& size) { return builder_.size(size); }
  Register filled(double value) { return splat(builder_.real(DType::f32, value), lanes_); }
  int vectors_in(int64_t width) const {
    return static_cast<int>(ceil_divide(width, lanes_).value());
  }
  void for_each_row(const std::function<void(const Register&)>& body) {
    builder_.for_each(number(0), number(f_.rows), 1, body);
  }

  /// A row's state is its largest logit, its totals by lane, and its sums.
  Pointer state_of(const Register& row, int vector) {
    return builder_.offset(builder_.offset(states_, row * (state_vectors() * lanes_)),
                           number(vector * lanes_));
  }
  int state_vectors() const { return 2 + vectors_in(f_.mixed.width); }

  Point features(const Point& point, int vector, int64_t width) {
    const bool is_whole = (vector + 1) * lanes_ <= width;
    return along(f_.at_feature(point, number(vector * lanes_)), f_.feature, lanes_,
                 is_whole ? std::nullopt : std::optional(number(width)));
  }

  /// Zero beyond the width.
  Register read(const AttentionForm::Vectors& vectors, const Point& point, int vector) {
    const Point lanes = features(point, vector, vectors.width);
    const Register values = splat(value_at(builder_, vectors.element, lanes), lanes_);
    return lanes.mask ? select(*lanes.mask, values, filled(0)) : values;
  }

  void emit_task(const Register& part) {
    states_ = builder_.allocate_on_stack(DType::f32, most_rows_ * state_vectors() * lanes_);
    for_each_row([&](const Register& row) {
      for (int v = 0; v < state_vectors(); ++v)
        builder_.store(state_of(row, v), filled(v == 0 ? -INFINITY : 0));
    });
    const AttentionForm::Range own = AttentionForm::share(
        f_.seen_by_any(batch_, number(0), number(f_.rows - 1)), part, number(parts_), lanes_);
    builder_.for_each(own.begin, own.end, lanes_, [&](const Register& first) {
      for_each_row([&](const Register& row) { emit_block(row, first, own.end); });
    });
    for_each_row([&](const Register& row) { write(row, part); });
  }

  void emit_block(const Register& row, const Register& first, const Register& end) {
    const AttentionForm::Row described = f_.describe(builder_, f_.at_row(batch_, row));
    const auto column_at = [&](int i) {
      return f_.at_column(described.point, minimum(first + i, end - 1));
    };
    const auto& [of_row, of_column] = f_.products[0];
    Registers products(lanes_, filled(0));
    for (int v = 0; v < vectors_in(of_row.width); ++v) {
      const Register query = read(of_row, described.point, v);
      for (int i = 0; i < lanes_; ++i)
        products[i] = fma(query, read(of_column, column_at(i), v), products[i]);
    }
    const Point columns = along(f_.at_column(described.point, first), f_.column, lanes_, end);
    const Register numbers = lane_numbers(builder_, DType::i64, lanes_) + first;
    const Register logits = f_.score(described, columns, {sum_each(products)},
                                     described.visible.holds(numbers) & (numbers < end));

    const Register before = builder_.load(state_of(row, 0));
    const Register top = running::larger(before, fold_lanes(logits, running::larger));
    const Register fade = running::power(before, top);
    const Register weights = running::power(logits, top);
    builder_.store(state_of(row, 0), top);
    builder_.store(state_of(row, 1), fma(builder_.load(state_of(row, 1), lanes_), fade, weights));
    // A hidden key's value may be infinite, and a weight of 0 would make that NaN.
    const Register is_hidden = equal(weights, 0);
    const auto mix = [&](bool hides) {
      for (int v = 0; v < vectors_in(f_.mixed.width); ++v) {
        Registers sums(2, filled(0));
        for (int i = 0; i < lanes_; ++i) {
          const Register values = read(f_.mixed, column_at(i), v);
          sums[i % 2] =
              fma(extract(weights, i),
                  hides ? select(extract(is_hidden, i), filled(0), values) : values, sums[i % 2]);
        }
        builder_.store(state_of(row, 2 + v),
                       running::add_weighted(sums[0] + sums[1], fade,
                                             builder_.load(state_of(row, 2 + v), lanes_)));
      }
      return Registers{};
    };
    builder_.if_else(
        fold_lanes(is_hidden, maximum), [&] { return mix(true); }, [&] { return mix(false); });
  }

  void write(const Register& row, const Register& part) {
    const Point point = f_.at_row(batch_, row);
    const Register total = fold_lanes(builder_.load(state_of(row, 1), lanes_),
                                      [](const Register& a, const Register& b) { return a + b; });
    f_.store_by_parts(point, part, parts_, builder_.load(state_of(row, 0)), total,
                      [&](const AttentionForm::Write& store) {
                        for (int v = 0; v < vectors_in(f_.mixed.width); ++v) {
                          store(features(point, v, f_.mixed.width),
                                builder_.load(state_of(row, 2 + v), lanes_));
                        }
                      });
  }

  const AttentionForm& f_;
  CpuBuilder builder_;
  int lanes_;
  int64_t most_rows_;
  Size parts_;

  // Of the task that is being written.
  Register batch_;
  Pointer states_{};
};

}  // namespace

void attend_by_parts(const Request& request, const AttentionForm& form, int64_t most_rows,
                     Routine& routine) {
  constexpr int64_t keys_worth_a_part = 256;
  constexpr int64_t enough_tasks = 64;
  const Size parts = max(min(ceil_divide(form.columns, keys_worth_a_part),
                             ceil_divide(enough_tasks, max(form.batches, 1))),
                         1);
  routine.launches.push_back(KeyParts(request.target, form, most_rows, parts).generate());
  if (parts == 1) return;
  routine.scratch_bytes = form.scratch_bytes(parts);
  add_cpu_loops(request, form.join_parts(parts), routine);
  routine.launches.back().tasks *= is_positive(parts - 1);
}

}  // namespace turnout::kernels

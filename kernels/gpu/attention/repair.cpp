// Keeps a hidden NaN hidden. Only a row in which one has turned up comes here, so this is short,
// and not fast.

#include "kernels/gpu/attention/attention.h"
#include "kernels/gpu/runs.h"

namespace turnout::kernels {
namespace {

constexpr int run = 8;
constexpr int unrolled = 64;  // features of a product

class RowRepair {
 public:
  RowRepair(GpuBuilder& builder, const AttentionForm& form, const Point& row, int stretch)
      : builder_(builder), f_(form), row_(form.describe(builder, row)) {
    for (int result = 0; result < form.mixtures(); ++result) {
      const int width = TileMultiplier::padded(form.mixed_for(result).width);
      for (int i = 0; i < width / TileMultiplier::team; ++i)
        places_.push_back({result, TileMultiplier::own(builder, i, stretch)});
    }
  }

  /// The state is the sums, then the largest logit and the total.
  void emit() {
    Registers state(places_.size(), builder_.real(DType::f32, 0));
    state.insert(state.end(), {like(state[0], -INFINITY), like(state[0], 0)});
    state = builder_.loop(row_.visible.begin, row_.visible.end, 1, state,
                          [&](const Register& column, const Registers& so_far) {
                            return builder_.if_else(
                                is_lost(so_far), [&] { return so_far; },
                                [&] { return add_column(column, so_far); });
                          });
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Place& place = places_[i];
      const Register value =
          f_.sizes.is_gradient() ? state[i] : state[i] * f_.normalizer(state.back());
      builder_.if_then(place.feature < builder_.size(f_.mixed_for(place.result).width), [&] {
        f_.store(f_.at_feature(row_.point, place.feature), value, place.result);
      });
    }
  }

 private:
  struct Place {
    int result;
    Register feature;
  };

  /// A run that is NaN throughout, as after an overflow, should not take long.
  Register is_lost(const Registers& state) const {
    if (!f_.sizes.is_gradient()) return is_nan(state.back());
    Register all = is_nan(state[0]);
    for (std::size_t i = 1; i < places_.size(); ++i) all = all & is_nan(state[i]);
    return all;
  }

  Register multiply(const AttentionForm::Product& product, const Point& point) {
    const int64_t width = product.of_row.width;
    const int64_t step = std::min<int64_t>(round_up(width, run).value(), unrolled);
    const auto add_features = [&](const Register& first, Registers sum) {
      for (int offset = 0; offset < step; offset += run) {
        const auto read = [&](const AttentionForm::Vectors& vectors) {
          return Run{vectors.element, f_.feature, width, run, width % step != 0}.load(
              builder_, f_.at_feature(point, first + offset));
        };
        const Registers left = read(product.of_row);
        const Registers right = read(product.of_column);
        for (int i = 0; i < run; ++i) sum[0] = fma(left[i], right[i], sum[0]);
      }
      return sum;
    };
    return builder_.loop(builder_.index(0), builder_.index(width), step,
                         {builder_.real(DType::f32, 0)}, add_features)[0];
  }

  Registers add_column(const Register& column, Registers state) {
    const Point point = f_.at_column(row_.point, column);
    Registers sums;
    for (const AttentionForm::Product& product : f_.products)
      sums.push_back(multiply(product, point));
    Registers weights = f_.scores(row_, point, sums, std::nullopt, 1, {});
    if (!f_.sizes.is_gradient()) {
      Register& top = state[places_.size()];
      const Register before = std::exchange(top, running::larger(top, weights[0]));
      const Register fade = running::power(before, top);
      weights[0] = running::power(weights[0], top);
      state.back() = fma(state.back(), fade, weights[0]);
      for (Register& sum : std::span(state).first(places_.size())) sum = running::faded(sum, fade);
    }
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const auto& [element, width] = f_.mixed_for(places_[i].result);
      const Point at = f_.at_feature(point, minimum(places_[i].feature, builder_.index(width - 1)));
      state[i] = running::add_weighted(state[i], weights[places_[i].result],
                                       value_at(builder_, element, at));
    }
    return state;
  }

  GpuBuilder& builder_;
  const AttentionForm& f_;
  AttentionForm::Row row_;
  std::vector<Place> places_;
};

}  // namespace

void repair_row(GpuBuilder& builder, const AttentionForm& form, const Point& row, int stretch) {
  builder.in_this_scope([&] {
    RowRepair(builder, form, row, stretch).emit();
    return Registers{};
  });
}

Size repair_passes(const AttentionForm& form) {
  Size each = 1;
  for (const AttentionForm::Product& product : form.products)
    each += ceil_divide(product.of_row.width, unrolled);
  return form.columns * each;
}

void repair_causal(const Request& request, Routine& routine) {
  constexpr int groups = 16;  // for each batch
  constexpr int rows_at_once = TileMultiplier::threads / TileMultiplier::team;
  const AttentionForm form(request);
  const std::unique_ptr<GpuBuilder> builder = make_gpu_builder(request, routine);
  const std::vector<Axis> axes = {{"batch", form.batches}, {"group", groups}};
  const auto body = [&](const Register& task, const Register& thread) {
    const Variables at = Point{}.at(axes, task).variables;
    const Point last = form.at_row(at.at("batch"), builder->size(form.rows - 1));
    Registers differences;  // NaN for an infinity too
    for (int i = 0; i < form.mixed.width / TileMultiplier::team; ++i) {
      const Register value = value_at(*builder, form.stored(),
                                      form.at_feature(last, TileMultiplier::own(*builder, i, 1)));
      differences.push_back(value * 0);
    }
    builder->if_then(has_nan(differences), [&] {
      const Register first = at.at("group") * rows_at_once +
                             divide_natural(thread, like(thread, TileMultiplier::team));
      builder->for_each(first, builder->size(form.rows - form.sizes.group), groups * rows_at_once,
                        [&](const Register& row) {
                          repair_row(*builder, form, form.at_row(at.at("batch"), row), 1);
                        });
    });
  };
  routine.launches.push_back(builder->finish(form.batches * groups, TileMultiplier::threads,
                                             form.batches * form.mixed.width, body));
}

}  // namespace turnout::kernels

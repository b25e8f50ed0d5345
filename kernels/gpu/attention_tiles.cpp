// A group takes a tile of rows, and walks over the columns that they see with a running softmax. A
// TileMultiplier does the products.

#include "kernels/gpu/attention.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

Register add(const Register& a, const Register& b) { return a + b; }

class AttentionTiles {
 public:
  AttentionTiles(const Request& request, const AttentionForm& form, bool on_matrix_units,
                 Routine& routine)
      : target_(request.target),
        f_(form),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        multiplier_(on_matrix_units ? best_matrix_multiplier()
                                    : make_plain_multiplier(*builder_, form, target_)),
        features_(form.mixes() ? TileMultiplier::padded(form.mixed.width) / TileMultiplier::team
                               : 0) {}

  void generate() {
    const Size tiles = ceil_divide(f_.rows, TileMultiplier::rows);
    const std::vector<Axis> axes = {{"tile", tiles}, {"batch", f_.batches}};
    routine_.launches.push_back(builder_->finish(
        tiles * f_.batches, TileMultiplier::threads, attention_operations(f_.sizes),
        [&](const Register& task, const Register&) {
          const Variables at = Point{}.at(axes, task).variables;
          // Under a causal mask the last queries take longest, so they start first.
          const Register tile =
              f_.rows_are_queries() ? builder_->size(tiles - 1) - at.at("tile") : at.at("tile");
          emit_task(at.at("batch"), tile * TileMultiplier::rows);
        }));
    const int64_t passes = 16 + f_.sizes.width + f_.sizes.value_width;
    limit_loop_passes(target_, ceil_divide(f_.columns, multiplier_->columns()) * (passes / 2),
                      routine_);
  }

 private:
  /// For each of the thread's two rows.
  struct State {
    Registers tops, totals, sums;

    Registers joined() const {
      Registers all = {tops[0], tops[1], totals[0], totals[1]};
      all.insert(all.end(), sums.begin(), sums.end());
      return all;
    }
    static State of(const Registers& all) {
      return {{all[0], all[1]}, {all[2], all[3]}, {all.begin() + 4, all.end()}};
    }
  };

  std::unique_ptr<TileMultiplier> best_matrix_multiplier() {
    std::unique_ptr<TileMultiplier> fastest =
        target_.has(warpgroup_feature) ? make_warpgroup_multiplier(*builder_, f_) : nullptr;
    if (!fastest) return make_matrix_multiplier(*builder_, f_);
    routine_.features.insert(warpgroup_feature);
    return fastest;
  }

  Registers across_team(const GpuBuilder::Combine& combine, const Registers& values) {
    return builder_->across_team(combine, values, TileMultiplier::team, TileMultiplier::threads);
  }

  void emit_task(const Register& batch, const Register& first_row) {
    const Register last_row =
        minimum(first_row + TileMultiplier::rows, builder_->size(f_.rows)) - 1;
    seen_ = f_.seen_by_any(batch, first_row, last_row);
    seen_by_all_ = f_.seen_by_all(batch, first_row, last_row);
    for (const int which : {0, 1})
      rows_.push_back(f_.describe(
          *builder_, f_.at_row(batch, minimum(first_row + multiplier_->own_row(which), last_row))));
    multiplier_->start(batch, first_row, seen_);

    const Register zero = builder_->real(DType::f32, 0);
    const State nothing{Registers(2, like(zero, -INFINITY)), Registers(2, zero),
                        Registers(2 * features_, zero)};
    write(State::of(builder_->loop(seen_.begin, seen_.end, multiplier_->columns(), nothing.joined(),
                                   [&](const Register& first, const Registers& so_far) {
                                     return emit_block(first, State::of(so_far)).joined();
                                   })));
  }

  /// Most blocks are visible throughout, and are spared the comparisons.
  Registers score(const Register& first) {
    const std::vector<Registers> products = multiplier_->multiply(first);
    const int each = multiplier_->columns() / TileMultiplier::team;
    const auto scores = [&](bool compares) {
      Registers found;
      for (int i = 0; i < 2 * each; ++i) {
        const AttentionForm::Row& row = rows_[i / each];
        const Register column = first + multiplier_->own(i % each, multiplier_->column_stretch());
        Registers sums;
        for (const Registers& product : products) sums.push_back(product[i]);
        found.push_back(f_.score(
            row, f_.at_column(row.point, compares ? minimum(column, seen_.end - 1) : column), sums,
            compares ? std::optional(row.visible.holds(column)) : std::nullopt));
      }
      return found;
    };
    return builder_->if_else(
        (seen_by_all_.begin <= first) & (first + multiplier_->columns() <= seen_by_all_.end),
        [&] { return scores(false); }, [&] { return scores(true); });
  }

  State emit_block(const Register& first, State state) {
    Registers weights = score(first);
    if (!f_.sizes.is_gradient()) {
      const std::size_t each = weights.size() / 2;
      Registers tops = state.tops;
      for (std::size_t i = 0; i < weights.size(); ++i)
        tops[i / each] = running::larger(tops[i / each], weights[i]);
      tops = across_team(running::larger, tops);
      for (const int row : {0, 1}) {
        const Register fade = running::power(state.tops[row], tops[row]);
        Register total = like(fade, 0);
        for (Register& weight : std::span(weights).subspan(row * each, each)) {
          weight = running::power(weight, tops[row]);
          total = total + weight;
        }
        state.totals[row] = fma(state.totals[row], fade, total);
        for (Register& sum : std::span(state.sums).subspan(row * features_, features_))
          sum = sum * fade;
      }
      state.tops = tops;
    }
    state.sums = multiplier_->mix(first, weights, state.sums);
    return state;
  }

  void write(const State& state) {
    const Registers totals = f_.sizes.is_gradient() ? Registers{} : across_team(add, state.totals);
    const int stretch = multiplier_->feature_stretch();
    const int lanes = f_.mixed.width % stretch == 0 ? stretch : 1;
    for (const int row : {0, 1}) {
      if (!f_.mixes()) f_.store(rows_[row].point, running::logsumexp(state.tops[row], totals[row]));
      for (int i = 0; i < features_; i += lanes) {
        const auto own = state.sums.begin() + (row * features_) + i;
        const Register sums = assemble({own, own + lanes});
        const Register feature = multiplier_->own(i, stretch);
        const Point point{f_.at_feature(rows_[row].point, feature).variables, name_of(f_.feature),
                          lanes};
        const auto store = [&] {
          f_.store(point, totals.empty() ? sums : sums * f_.normalizer(totals[row]));
        };
        f_.mixed.width % 16 == 0
            ? store()
            : builder_->if_then(feature < builder_->size(f_.mixed.width), store);
      }
    }
  }

  const Target& target_;
  const AttentionForm& f_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  std::unique_ptr<TileMultiplier> multiplier_;
  int features_;  // of a thread, for each row

  // Of the task that is being written.
  AttentionForm::Range seen_, seen_by_all_;
  std::vector<AttentionForm::Row> rows_;
};

Routine attend(const Request& request, bool on_matrix_units) {
  constexpr int64_t most_single_rows = 16;
  const AttentionForm form(request);
  Routine routine;
  const auto in_tiles = [&] {
    AttentionTiles(request, form, on_matrix_units, routine).generate();
    if (on_matrix_units) routine.features.insert(matrix_feature(form.sizes.dtype));
  };
  if (form.sizes.gives != Attention::Result::output) {
    in_tiles();
  } else {
    add_by_size(
        routine, form.rows, most_single_rows, [&] { attend_by_rows(request, form, routine); },
        in_tiles);
  }
  return routine;
}

}  // namespace

void TileMultiplier::start(const Register& batch, const Register& first_row,
                           const AttentionForm::Range& seen) {
  batch_ = batch;
  first_row_ = first_row;
  end_ = seen.end;
}

Register TileMultiplier::own_row(int which) const {
  const Register thread = builder_.thread();
  return (thread >> 5) * 16 + ((thread >> 2) & like(thread, 7)) + (8 * which);
}

Register TileMultiplier::own(int i, int stretch) const {
  const int start = (i / stretch * stretch * team) + (i % stretch);
  return (builder_.thread() & builder_.index(team - 1)) * stretch + start;
}

Point TileMultiplier::in_row(const Register& within, const Register& feature) const {
  return f_.at_feature(f_.at_row(batch_, minimum(first_row_ + within, builder_.size(f_.rows - 1))),
                       feature);
}

Point TileMultiplier::in_column(const Register& column, const Register& feature) const {
  return f_.at_feature(f_.at_column(f_.at_row(batch_, first_row_), minimum(column, end_ - 1)),
                       feature);
}

void TileMultiplier::for_each_vector(
    int lines, int vectors,
    const std::function<void(const Register&, const Register&)>& visit) const {
  for (int first = 0; first < lines * vectors; first += threads) {
    if (threads % vectors == 0 && first + threads <= lines * vectors) {
      const int below = first / vectors;
      visit(divide_natural(builder_.thread(), builder_.index(vectors)) + below,
            builder_.thread() & builder_.index(vectors - 1));
      continue;
    }
    const Register flat = minimum(builder_.thread() + first, builder_.index((lines * vectors) - 1));
    const Variables at = Point{}.at({{"line", lines}, {"vector", vectors}}, flat).variables;
    visit(at.at("line"), at.at("vector"));
  }
}

Routine gpu_attention(const Request& request) { return attend(request, false); }

Routine gpu_matrix_attention(const Request& request) {
  const DType dtype = Attention(request.body, *find_attention(request.body)).dtype;
  if (!request.target.has(matrix_feature(dtype)))
    fail(ErrorCode::invalid_file, "the device has no matrix units for {}", dtype);
  return attend(request, true);
}

}  // namespace turnout::kernels

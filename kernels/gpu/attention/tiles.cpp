// A group takes a tile of rows, and walks over the columns that they see with a running softmax. A
// TileMultiplier does the products.

#include "kernels/gpu/attention/attention.h"

namespace turnout::kernels {
namespace {

Register add(const Register& a, const Register& b) { return a + b; }

class AttentionTiles {
 public:
  AttentionTiles(const Request& request, const AttentionForm& form, bool on_matrix_units,
                 Routine& routine, bool adds_to_queries = false)
      : target_(request.target),
        f_(form),
        adds_to_queries_(adds_to_queries),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        multiplier_(on_matrix_units ? best_matrix_multiplier()
                                    : make_plain_multiplier(*builder_, form, target_)),
        unit_(form.natural_unit()) {}

  void generate() {
    if (!f_.rows_are_queries()) {
      statistics_ = builder_->allocate_shared(
          {DType::f32, 2 * static_cast<int>(f_.products.size())}, 2 * multiplier_->columns());
    }
    const Size tiles = ceil_divide(f_.rows, TileMultiplier::rows);
    const std::vector<Axis> axes = {{"tile", tiles}, {"batch", f_.batches}};
    routine_.launches.push_back(builder_->finish(
        tiles * f_.batches, TileMultiplier::threads,
        attention_operations(f_.sizes, f_.has_companion() ? 2 : 1),
        [&](const Register& task, const Register&) {
          const Variables at = Point{}.at(axes, task).variables;
          // Under a causal mask the last queries take longest, so they start first.
          const Register tile =
              f_.rows_are_queries() ? builder_->size(tiles - 1) - at.at("tile") : at.at("tile");
          multiplier_->for_each_version(
              [&] { emit_task(at.at("batch"), tile * TileMultiplier::rows); });
        }));
    const int64_t passes = 16 + f_.sizes.width + f_.sizes.value_width;
    limit_loop_passes(target_,
                      ceil_divide(f_.columns, multiplier_->columns()) *
                              (passes * std::max(f_.mixtures(), 1) / 2) +
                          (needs_repair() ? 2 * repair_passes(f_) : 0),
                      routine_);
  }

 private:
  /// What a thread carries from block to block.
  struct State {
    Registers tops, totals;         // for each of its two rows
    Registers statistics;           // of one column of the coming block
    std::array<Registers, 2> sums;  // by result

    Registers joined() const {
      Registers all;
      for (const Registers& part : {tops, totals, statistics, sums[0], sums[1]})
        all.insert(all.end(), part.begin(), part.end());
      return all;
    }
    /// Undoes `joined` for a state of the same form.
    State with(const Registers& all) const {
      State state = *this;
      auto next = all.begin();
      for (Registers* part : {&state.tops, &state.totals, &state.statistics, &state.sums.front(),
                              &state.sums.back()}) {
        for (Register& value : *part) value = *next++;
      }
      return state;
    }
  };

  bool needs_repair() const { return f_.mixes() && f_.may_hide(); }

  /// Of a thread, for each row.
  int features(int result) const {
    return TileMultiplier::padded(f_.mixed_for(result).width) / TileMultiplier::team;
  }

  std::unique_ptr<TileMultiplier> best_matrix_multiplier() {
    if (!target_.has(warpgroup_feature) || !suits_warpgroups(f_))
      return make_matrix_multiplier(*builder_, f_);
    routine_.features.insert(warpgroup_feature);
    return make_warpgroup_multiplier(*builder_, f_, adds_to_queries_);
  }

  Registers across_team(const GpuBuilder::Combine& combine, const Registers& values) {
    return builder_->across_team(combine, values, TileMultiplier::team, TileMultiplier::threads);
  }

  void emit_task(const Register& batch, const Register& first_row) {
    const Register last_row =
        minimum(first_row + TileMultiplier::rows, builder_->size(f_.rows)) - 1;
    batch_ = batch;
    first_row_ = first_row;
    seen_ = f_.seen_by_any(batch, first_row, last_row);
    if (adds_to_queries_) seen_.begin = seen_.begin & like(seen_.begin, -TileMultiplier::rows);
    seen_by_all_ = f_.seen_by_all(batch, first_row, last_row);
    rows_.clear();
    for (const int which : {0, 1})
      rows_.push_back(f_.describe(
          *builder_, f_.at_row(batch, minimum(first_row + multiplier_->own_row(which), last_row))));
    multiplier_->start(batch, first_row, seen_);

    const Register zero = builder_->real(DType::f32, 0);
    State nothing{Registers(2, like(zero, -INFINITY)), Registers(2, zero)};
    if (!f_.rows_are_queries()) nothing.statistics = read_statistics(seen_.begin);
    for (int result = 0; result < f_.mixtures(); ++result)
      nothing.sums[result].assign(2 * features(result), zero);
    const State last = nothing.with(
        builder_->loop(seen_.begin, seen_.end, multiplier_->columns(), nothing.joined(),
                       [&](const Register& first, const Registers& so_far) {
                         return emit_block(first, nothing.with(so_far)).joined();
                       }));
    write(last);
    multiplier_->finish();
    if (needs_repair()) repair(last, batch, first_row, last_row);
  }

  void repair(const State& state, const Register& batch, const Register& first_row,
              const Register& last_row) {
    Registers is_spoiled;
    for (const int row : {0, 1}) {
      Registers sums;
      for (int result = 0; result < f_.mixtures(); ++result) {
        const auto first = state.sums[result].begin() + (row * features(result));
        sums.insert(sums.end(), first, first + features(result));
      }
      is_spoiled.push_back(has_nan(sums));
    }
    builder_->if_then(is_spoiled[0] | is_spoiled[1], [&] {
      builder_->for_each(builder_->index(0), builder_->index(2), 1, [&](const Register& which) {
        const auto either = [&](const Register& first, const Register& second) {
          return select(equal(which, 0), first, second);
        };
        builder_->if_then(either(is_spoiled[0], is_spoiled[1]), [&] {
          const Register row = either(multiplier_->own_row(0), multiplier_->own_row(1));
          repair_row(*builder_, f_, f_.at_row(batch, minimum(first_row + row, last_row)),
                     multiplier_->feature_stretch());
        });
      });
    });
  }

  /// They lie far apart, so one thread reads each column's, a block ahead, and shares them.
  Registers read_statistics(const Register& first) {
    const Register column = first + builder_->thread();
    return builder_->if_else(
        (builder_->thread() < multiplier_->columns()) & (column < seen_.end),
        [&] { return f_.statistics(*builder_, f_.at_column(rows_[0].point, column)); },
        [&] { return Registers(1 + f_.products.size(), builder_->real(DType::f32, 0)); });
  }

  /// Blocks take turns at two stretches, so the barrier of the products is enough.
  Register place_of_statistics(const Register& first, const Register& within) const {
    return (first & like(first, multiplier_->columns())) + within;
  }

  Registers statistics_of(const Register& first, const Register& within) {
    if (f_.rows_are_queries()) return {};
    const Register all = builder_->load_shared(statistics_, place_of_statistics(first, within));
    Registers each;
    for (int i = 0; i <= std::ssize(f_.products); ++i) each.push_back(extract(all, i));
    return each;
  }

  /// By result. Most blocks are visible throughout, and are spared the comparisons.
  std::array<Registers, 2> score(const Register& first) {
    const std::vector<Registers> products = multiplier_->multiply(first);
    const int each = multiplier_->columns() / TileMultiplier::team;
    const auto scores = [&](bool compares) {
      Registers found(2 * each * std::max(f_.mixtures(), 1));
      for (int own = 0; own < each; ++own) {
        const Register within = multiplier_->own(own, multiplier_->column_stretch());
        const Register column = first + within;
        const Registers statistics = statistics_of(first, within);
        for (const int i : {own, own + each}) {
          const AttentionForm::Row& row = rows_[i / each];
          Registers sums;
          for (const Registers& product : products) sums.push_back(product[i]);
          const Registers by_result = f_.scores(
              row, f_.at_column(row.point, compares ? minimum(column, seen_.end - 1) : column),
              sums, compares ? std::optional(row.visible.holds(column)) : std::nullopt, unit_,
              statistics);
          for (int result = 0; result < std::ssize(by_result); ++result)
            found[(2 * each * result) + i] = by_result[result];
        }
      }
      return found;
    };
    const Registers all = builder_->if_else(
        (seen_by_all_.begin <= first) & (first + multiplier_->columns() <= seen_by_all_.end),
        [&] { return scores(false); },
        [&] { return builder_->in_this_scope([&] { return scores(true); }); });
    const auto second = all.begin() + (2 * each);
    return {Registers(all.begin(), second), Registers(second, all.end())};
  }

  /// Turns logits into weights, and fades what came before to match.
  void advance_softmax(Registers& weights, State& state) {
    const std::size_t each = weights.size() / 2;
    const std::size_t features = state.sums[0].size() / 2;
    Registers tops = state.tops;
    for (std::size_t i = 0; i < weights.size(); ++i)
      tops[i / each] = running::larger(tops[i / each], weights[i]);
    tops = across_team(running::larger, tops);
    for (const int row : {0, 1}) {
      const Register fade = running::power(state.tops[row], tops[row], unit_);
      Register total = like(fade, 0);
      for (Register& weight : std::span(weights).subspan(row * each, each)) {
        weight = running::power(weight, tops[row], unit_);
        total = total + weight;
      }
      state.totals[row] = fma(state.totals[row], fade, total);
      for (Register& sum : std::span(state.sums[0]).subspan(row * features, features))
        sum = sum * fade;
    }
    state.tops = tops;
  }

  State emit_block(const Register& first, State state) {
    if (!f_.rows_are_queries()) {
      builder_->if_then(builder_->thread() < multiplier_->columns(), [&] {
        Registers lanes = state.statistics;
        lanes.resize(statistics_.element.lanes, state.statistics[0]);
        builder_->store_shared(statistics_, place_of_statistics(first, builder_->thread()),
                               assemble(lanes));
      });
      state.statistics = read_statistics(first + multiplier_->columns());
    }
    std::array<Registers, 2> weights = score(first);
    if (!f_.sizes.is_gradient()) advance_softmax(weights[0], state);
    for (int result = 0; result < std::max(f_.mixtures(), 1); ++result)
      state.sums[result] = multiplier_->mix(first, result, weights[result], state.sums[result]);
    if (adds_to_queries_) add_to_queries(first, weights[0]);
    return state;
  }

  void add_to_queries(const Register& first, Registers weights) {
    // The rows that repeat the last one must not count again.
    for (std::size_t i = 0; !f_.rows.divisible_by(TileMultiplier::rows) && i < weights.size();
         ++i) {
      const Register row = first_row_ + multiplier_->own_row(2 * i < weights.size() ? 0 : 1);
      weights[i] = select(row < builder_->size(f_.rows), weights[i], like(weights[i], 0));
    }
    const Register block =
        batch_ * builder_->size(round_up(f_.columns, TileMultiplier::rows)) + first;
    multiplier_->add_mixed_rows(weights,
                                builder_->offset(builder_->buffer(Argument::scratch, DType::f32),
                                                 block * builder_->index(f_.sizes.width)));
  }

  void write(const State& state) {
    const Registers totals = f_.sizes.is_gradient() ? Registers{} : across_team(add, state.totals);
    for (const int row : {0, 1}) {
      if (!totals.empty())
        f_.store_logsumexp(rows_[row].point, state.tops[row] * unit_, totals[row]);
      for (int result = 0; result < f_.mixtures(); ++result) {
        write_row(rows_[row].point, result,
                  std::span(state.sums[result]).subspan(row * features(result), features(result)),
                  totals.empty() ? std::nullopt : std::optional(f_.normalizer(totals[row])));
      }
    }
  }

  void write_row(const Point& row, int result, std::span<const Register> own,
                 const std::optional<Register>& factor) {
    const int64_t width = f_.mixed_for(result).width;
    const int stretch = multiplier_->feature_stretch();
    const int lanes = width % stretch == 0 ? stretch : 1;
    for (int i = 0; i < std::ssize(own); i += lanes) {
      const Register sums = assemble({own.begin() + i, own.begin() + i + lanes});
      const Register feature = multiplier_->own(i, stretch);
      const Point point{f_.at_feature(row, feature).variables, name_of(f_.feature), lanes};
      const auto store = [&] { f_.store(point, factor ? sums * *factor : sums, result); };
      width % 16 == 0 ? store() : builder_->if_then(feature < builder_->size(width), store);
    }
  }

  const Target& target_;
  const AttentionForm& f_;
  bool adds_to_queries_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  std::unique_ptr<TileMultiplier> multiplier_;
  double unit_;  // of the logits
  SharedArray statistics_{};

  // Of the task that is being written.
  Register batch_, first_row_;
  AttentionForm::Range seen_, seen_by_all_;
  std::vector<AttentionForm::Row> rows_;
};

}  // namespace

void attend_by_tiles(const Request& request, const AttentionForm& form, bool on_matrix_units,
                     Routine& routine) {
  AttentionTiles(request, form, on_matrix_units, routine).generate();
  if (on_matrix_units) routine.features.insert(matrix_feature(form.sizes.dtype));
}

void attend_by_adding_tiles(const Request& request, const AttentionForm& form, Routine& routine) {
  AttentionTiles(request, form, true, routine, true).generate();
  routine.features.insert(matrix_feature(form.sizes.dtype));
}

void TileMultiplier::start(const Register& batch, const Register& first_row,
                           const AttentionForm::Range& seen) {
  batch_ = batch;
  first_row_ = first_row;
  end_ = seen.end;
}

Register TileMultiplier::own_row(GpuBuilder& builder, int which) {
  const Register thread = builder.thread();
  return (thread >> 5) * 16 + ((thread >> 2) & like(thread, 7)) + (8 * which);
}

Register TileMultiplier::own(GpuBuilder& builder, int i, int stretch) {
  const int start = (i / stretch * stretch * team) + (i % stretch);
  return (builder.thread() & builder.index(team - 1)) * stretch + start;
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

}  // namespace turnout::kernels

// A team of threads takes each row, and a group holds several teams. Neighbouring threads move
// along the lane axis, so that their accesses coalesce: within a team if that axis is reduced, and
// from team to team if it is not.
#include "kernels/arithmetic.h"
#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/loops/row_teams.h"
#include "kernels/gpu/schedules.h"
#include "kernels/passed_sizes.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

class GpuLoops {
 public:
  GpuLoops(const Request& request, const Formula& formula, Routine& routine)
      : target_(request.target),
        formula_(formula),
        routine_(routine),
        builder_(make_gpu_builder(request, routine)),
        lane_(formula.lane_axis()),
        shape_(choose(
            request, routine,
            row_teams(formula, target_, request.lists_candidates || !request.schedule.empty()))) {
    outer_ = axes_in_vectors(formula, false, shape_.lanes);
    reduced_ = axes_in_vectors(formula, true, shape_.lanes);
    if (!formula.sequential) builder_->keep_loads();
    if (shape_.cluster > 1) form_clusters();
  }

  void generate() {
    const int teams = shape_.threads / shape_.team;
    const Size rows = element_count(extents_of(outer_));
    int sweeps = 0;
    const auto body = [&](const Register& task, const Register& thread) {
      const std::vector<Axis> split =
          lane_.reduced ? std::vector<Axis>{{"team", teams}, {"member", shape_.team}}
                        : std::vector<Axis>{{"member", shape_.team}, {"team", teams}};
      const Variables place = Point{}.at(split, thread).variables;
      const Variables among =
          Point{}
              .at({{"row", ceil_divide(rows, teams)}, {"group", shape_.cluster}}, task)
              .variables;
      const Register row = among.at("row") * teams + place.at("team");
      member_ = place.at("member");
      first_step_ = shape_.cluster == 1 ? member_ : among.at("group") * shape_.team + member_;
      team_number_ = place.at("team");
      if (shape_.team == 1) {
        builder_->if_then(row < builder_->size(rows), [&] { sweeps = emit(row); });
      } else {
        // Every thread must reach the barriers, so a team beyond the last row repeats it.
        sweeps = emit(minimum(row, builder_->size(rows - 1)));
      }
    };
    routine_.launches.push_back(builder_->finish(ceil_divide(rows, teams) * shape_.cluster,
                                                 shape_.threads, formula_.operations, body));
    routine_.checks = formula_.checks;
    const Size passes = ceil_divide(steps(), shape_.team);
    limit_loop_passes(target_, (passes + ceil_divide(passes, 64) + 4) * sweeps, routine_);
  }

 private:
  Size steps() const { return element_count(extents_of(reduced_)); }

  void form_clusters() {
    builder_->form_clusters(shape_.cluster);
    // A folded grid would cut clusters apart.
    const Size rows = element_count(extents_of(outer_));
    const int64_t most_rows = target_.limits.max_groups / shape_.cluster;
    if (!provably_at_most(rows, most_rows)) {
      routine_.requirements.push_back(
          {max(rows, most_rows) - most_rows, "{} long rows are too many for one grid", {rows}});
    }
  }

  /// The threads that share a row.
  int stride() const { return shape_.team * shape_.cluster; }

  Point point_at(const Point& outer, const std::vector<Axis>& axes, const Register& flat,
                 bool reduced) const {
    Point point = outer.at(axes, flat);
    if (lane_.reduced == reduced && shape_.lanes > 1) {
      point = point.with(lane_.variable, point.variables.at(lane_.variable) * shape_.lanes);
      point.lane = lane_.variable;
      point.lanes = shape_.lanes;
    }
    return point;
  }

  int emit(const Register& row_number) {
    const Point row = point_at({}, outer_, row_number, false);
    const auto sweep = [&](const Fold& fold) {
      // In straight-line code all the loads are in flight together, and later sweeps need none.
      const bool is_held = !is_read_once(formula_) && shape_.team > 1;
      const int64_t most = (is_held ? shape_.held : 16) * int64_t{stride()};
      if (steps().is_constant() && steps().value() <= most)
        return unroll_sweep(row, fold, steps().value());
      const auto loop_from = [&](int64_t first) {
        return fold.loop(first_step_ + builder_->index(first), builder_->size(steps()), stride(),
                         ceil_divide(steps(), stride()),
                         [&](const Register& step, const Registers& so_far) {
                           return fold.step(point_at(row, reduced_, step, true), so_far);
                         });
      };
      if (!steps().is_constant() || !is_held || !lane_.reduced) return loop_from(0);
      // With its start in registers, the rest of a long row has the cache to itself.
      const Registers start = unroll_sweep(row, fold, most);
      const Registers rest = loop_from(most);
      return start.empty() ? start : fold.merge(start, rest);
    };
    const auto finish = [&](Op op, const Register& partial) {
      const auto combine = [&](const Register& a, const Register& b) {
        return apply_scalar(op, {a, b});
      };
      if (!lane_.reduced) return across_team(op, partial);
      const Register own = fold_lanes(partial, combine);
      return builder_->across_cluster(
          combine, own.dtype() == DType::f32 && target_.has("shuffles")
                       ? builder_->across_team(combine, {own}, shape_.team, shape_.threads)[0]
                       : across_team(op, own));
    };
    return emit_row(*builder_, formula_, row, {shape_.lanes, sweep, finish});
  }

  /// A load cannot pass a store, so a step at a time would wait for each of a norm's weights in
  /// turn. The batches grow as the row leaves the registers.
  void unroll_stores(const Point& row, const Fold& fold, int64_t count) {
    std::vector<Point> points;
    std::size_t at_once = 2;
    for (int64_t step = 0; step < count; step += stride()) {
      Register number = first_step_ + builder_->index(step);
      if (step + stride() > count) number = minimum(number, builder_->index(count - 1));
      points.push_back(point_at(row, reduced_, number, true));
      if (points.size() < at_once && step + stride() < count) continue;
      fold.steps_together(std::exchange(points, {}));
      at_once += (at_once + 1) / 2;
    }
  }

  Registers unroll_sweep(const Point& row, const Fold& fold, int64_t count) {
    if (fold.steps_together && shape_.team > 1) {
      unroll_stores(row, fold, count);
      return {};
    }
    Registers so_far = fold.identity;
    for (int64_t step = 0; step < count; step += stride()) {
      const Register number =
          shape_.team == 1 ? builder_->index(step) : first_step_ + builder_->index(step);
      if (step + stride() <= count) {
        so_far = fold.step(point_at(row, reduced_, number, true), so_far);
        continue;
      }
      // Members beyond the end repeat the last step, and drop what it adds.
      const Register last = builder_->index(count - 1);
      const Registers next =
          fold.step(point_at(row, reduced_, minimum(number, last), true), so_far);
      for (std::size_t i = 0; i < next.size(); ++i)
        so_far[i] = select(number <= last, next[i], so_far[i]);
    }
    return so_far;
  }

  /// Combines the members' values through shared memory, in rounds of a fixed order. Each member
  /// gets the result.
  Register across_team(Op op, Register value) {
    for (int count = shape_.team; count > 1;) {
      // Down columns whole vectors are traded, so fewer of them are worth another barrier.
      const int radix = lane_.reduced ? 16 : 4;
      const int remaining = count <= std::max(radix, 8) ? 1 : count / radix;
      const Register first = slot_of(member_ & like(member_, remaining - 1));
      Registers slots;
      for (int i = 0; i < count; i += remaining) slots.push_back(first + (i * member_stride()));
      const Registers others = trade(value, slots);
      value = others[0];
      for (const Register& other : std::span(others).subspan(1))
        value = apply_scalar(op, {value, other});
      count = remaining;
    }
    return value;
  }

  /// Puts `value` in this member's slot, and gives what the others have put in `slots`. Rounds
  /// alternate between two arrays, so one barrier a round keeps readers and writers apart.
  Registers trade(const Register& value, const Registers& slots) {
    const auto key = std::tuple(value.dtype(), value.lanes(), rounds_++ % 2);
    if (!scratch_.contains(key)) {
      if (!has_room_for(value.type)) return trade_by_words(value, slots);
      scratch_.emplace(key, builder_->allocate_shared(value.type, shape_.threads));
    }
    return pass_through(scratch_.at(key), value, slots);
  }

  Registers pass_through(const SharedArray& array, const Register& value, const Registers& slots) {
    builder_->store_shared(array, slot_of(member_), value);
    builder_->barrier();
    Registers others;
    for (const Register& slot : slots) others.push_back(builder_->load_shared(array, slot));
    return others;
  }

  /// Some must be left: a word a thread each for `trade_by_words` and for the builder's own teams,
  /// and the slots of a cluster.
  bool has_room_for(Type type) const {
    const int64_t reserve = (8 * shape_.threads) + 256;
    return builder_->shared_bytes() + SharedArray{"", type, shape_.threads}.bytes() + reserve <=
           most_shared_bytes(target_);
  }

  /// It takes two barriers for each 32 bits, but one small array serves every type.
  Registers trade_by_words(const Register& value, const Registers& slots) {
    if (!words_) words_ = builder_->allocate_shared({DType::u32}, shape_.threads);
    const auto pass = [&](const Register& word) {
      Registers others = pass_through(*words_, convert(word, DType::u32), slots);
      builder_->barrier();
      return others;
    };
    const DType dtype = value.dtype();
    const bool is_wide = byte_width(dtype) == 8;
    std::vector<Registers> lanes(slots.size());
    for (int lane = 0; lane < value.lanes(); ++lane) {
      Register bits = extract(value, lane);
      if (is_wide || is_float(dtype)) bits = bitcast(bits, is_wide ? DType::u64 : DType::u32);
      const Registers low = pass(bits);
      const Registers high = is_wide ? pass(bits >> 32) : Registers{};
      for (std::size_t i = 0; i < slots.size(); ++i) {
        Register other = convert(low[i], bits.dtype());
        if (is_wide) other = other | (convert(high[i], DType::u64) << 32);
        lanes[i].push_back(bits.dtype() == dtype ? other : bitcast(other, dtype));
      }
    }
    Registers others;
    for (const Registers& other : lanes) others.push_back(assemble(other));
    return others;
  }

  /// Slots are in the order of the threads, so that neighbours meet in no bank of shared memory.
  Register slot_of(const Register& member) const {
    return team_number_ * (lane_.reduced ? shape_.team : 1) + member * member_stride();
  }
  int member_stride() const { return lane_.reduced ? 1 : shape_.threads / shape_.team; }

  const Target& target_;
  const Formula& formula_;
  Routine& routine_;
  std::unique_ptr<GpuBuilder> builder_;
  Axis lane_;
  RowTeams shape_;
  std::vector<Axis> outer_, reduced_;
  Register member_, team_number_, first_step_;
  std::map<std::tuple<DType, int, int>, SharedArray> scratch_;
  std::optional<SharedArray> words_;
  int rounds_ = 0;
};

}  // namespace

void add_loops(const Request& request, Formula formula, Routine& routine) {
  if (request.has_far_addresses) {
    formula.split_axes(request.target.limits.max_narrow_index);
    formula.merge_axes(request.target.limits.max_narrow_index);
  } else {
    formula.merge_axes();
  }
  if (formula.sequential && add_shared_scatter(request, formula, routine)) return;
  if (formula.sequential && add_shared_scan(request, formula, routine)) return;
  const bool reduces = std::ranges::any_of(formula.axes, &Axis::reduced) ||
                       std::ranges::any_of(formula.terms, [](const Term& term) {
                         return term.kind == Term::Kind::reduce || term.kind == Term::Kind::scan;
                       });
  if (!reduces && add_transposing_map(request, formula, routine)) return;
  if (!reduces) return add_map(request, formula, routine);
  GpuLoops(request, formula, routine).generate();
}

Routine gpu_loops(const Request& request) {
  Request suited = request;
  suited.has_far_addresses = !request.target.has("wide_index") && exceeds_narrow_indices(request);
  return schedule_formulas(suited, [&](const Formula& formula, Routine& routine) {
    add_loops(suited, formula, routine);
  });
}

}  // namespace turnout::kernels

// Vectors run along one axis. If that axis is reduced, a task is one row and its lanes are combined
// at the end. Otherwise each lane is a row of its own, and a task is a stretch of that axis.
#include <algorithm>
#include <utility>

#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_builder.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/schedules.h"
#include "kernels/cpu/transposing.h"
#include "kernels/passed_sizes.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct Loops {
  static constexpr std::string_view algorithm = "loops";
  int lanes;
  int stretch;  // the elements that a task takes along the lanes; 0 for one row or one step
  TURNOUT_FIELDS(lanes, stretch)
};

/// First that with up to `registers` in a step, and a task of `stretch` or else one step.
std::vector<Loops> candidates_for(const CpuBuilder& builder, const Formula& formula,
                                  const Axis& lane, int registers, int stretch) {
  if (lane.extent == 1) return {{1, stretch}};
  std::vector<Loops> found;
  for (const int scale : {4, 1, 16}) {
    for (const int most : {registers, 1, 2, 8}) {
      const Loops loops{builder.choose_lanes(formula, lane, most), stretch * scale / 4};
      if (std::ranges::none_of(found, [&](const Loops& other) {
            return other.lanes == loops.lanes && other.stretch == loops.stretch;
          }))
        found.push_back(loops);
    }
  }
  return found;
}

using Innermost = std::function<Registers(const Point&, const Registers& so_far)>;

Registers nest(CpuBuilder& builder, const Point& point, std::span<const Axis> axes,
               const Fold& fold, const Innermost& innermost) {
  if (axes.empty()) return innermost(point, fold.identity);
  const Axis& axis = axes.front();
  return fold.loop(builder.index(0), builder.size(axis.extent), 1, axis.extent,
                   [&](const Register& i, const Registers& so_far) {
                     const Point inner = point.with(axis.variable, i);
                     if (axes.size() == 1) return innermost(inner, so_far);
                     const Registers part = nest(builder, inner, axes.subspan(1), fold, innermost);
                     return fold.merge ? fold.merge(so_far, part) : part;
                   });
}

/// `fold`, whose steps first ask for what later ones will need.
Fold looking_ahead(CpuBuilder& builder, const Formula& formula, Fold fold) {
  fold.step = [&, step = fold.step](const Point& point, const Registers& so_far) {
    prefetch_ahead(builder, formula, point);
    return step(point, so_far);
  };
  return fold;
}

/// The borders that pads and concats have along a long `lane`. Few vectors straddle one.
struct Borders {
  Borders(Formula formula, const Axis& lane) : interior(std::move(formula)) {
    if (typical_value(lane.extent) < 64) return;
    for (Term& term : interior.terms) {
      std::erase_if(term.guards, [&](const Size& guard) {
        if (!interior.is_linear(guard, lane.variable)) return false;
        if (std::ranges::count(guards, guard) == 0) guards.push_back(guard);
        return true;
      });
    }
  }

  /// `fold`, whose steps need no masks unless they straddle a border.
  Fold around(CpuBuilder& builder, Fold fold) const {
    if (guards.empty()) return fold;
    fold.step = [&, step = fold.step](const Point& point, const Registers& so_far) {
      if (point.lanes == 1 || point.mask) return step(point, so_far);
      const Point last = point.with(point.lane, point.variables.at(point.lane) + (point.lanes - 1));
      Register signs = builder.index(0);
      for (const Size& guard : guards)
        signs =
            signs | (builder.size(guard, point.variables) ^ builder.size(guard, last.variables));
      Point inner = point;
      inner.is_interior = true;
      return builder.if_else(
          signs < 0, [&] { return builder.in_this_scope([&] { return step(point, so_far); }); },
          [&] { return step(inner, so_far); });
    };
    return fold;
  }

  Formula interior;  // without those guards
  Shape guards;
};

std::vector<Axis> without(std::vector<Axis> axes, const Axis& lane) {
  std::erase_if(axes, [&](const Axis& axis) { return axis.variable == lane.variable; });
  return axes;
}

Launch along_rows(const Request& request, CpuBuilder& builder, const Formula& formula,
                  const Axis& lane, Routine& routine) {
  const std::vector<Axis> outer = formula.axes_of(false);
  const std::vector<Axis> reduced = without(formula.axes_of(true), lane);
  const Borders borders(formula, lane);
  // Other lanes would sum in another order, and no schedule of a CPU may change a bit.
  const int lanes =
      choose<Loops>(request, routine, {{builder.choose_lanes(borders.interior, lane, 4), 0}}).lanes;
  return builder.finish(
      element_count(extents_of(outer)), formula.operations, [&](const Register& task) {
        const Point row = Point{}.at(outer, task);
        bool is_first = true;  // later sweeps find the row in cache
        const auto sweep = [&](const Fold& given) {
          const Fold plain = borders.around(builder, given);
          const Fold fold = std::exchange(is_first, false) || typical_value(lane.extent) > 65536
                                ? looking_ahead(builder, borders.interior, plain)
                                : plain;
          return nest(builder, row, reduced, fold,
                      [&](const Point& point, const Registers& so_far) {
                        const Registers part = builder.vector_loop(
                            point, lane, builder.index(0), builder.size(lane.extent), lanes, fold);
                        return reduced.empty() || !fold.merge ? part : fold.merge(so_far, part);
                      });
        };
        const auto finish = [](Op op, const Register& partial) {
          return fold_lanes(partial, [&](const Register& a, const Register& b) {
            return apply_scalar(op, {a, b});
          });
        };
        emit_row(builder, formula, row, {lanes, sweep, finish});
      });
}

/// A plain sum down long columns waits for memory, which comes faster in wider strips.
bool walks_down_columns(const Formula& formula, const Axis& lane) {
  constexpr std::size_t few_terms = 8;
  return !formula.sequential && formula.terms.size() <= few_terms &&
         std::ranges::count(formula.terms, Term::Kind::reduce, &Term::kind) == 1 &&
         typical_value(element_count(extents_of(formula.axes_of(true)))) >= 64 &&
         typical_value(lane.extent) >= 1024;
}

/// Whether a row with borders is a few vectors of little work. Finding its place and its masks
/// would then take longer than the work.
bool has_short_rows(const Formula& formula, const Axis& lane, int lanes) {
  constexpr int64_t most_vectors = 8;
  constexpr int64_t most_terms = 160;
  const auto has_border = [&](const Term& term) {
    return std::ranges::any_of(term.guards,
                               [&](const Size& guard) { return guard.depends_on(lane.variable); });
  };
  if (!lane.extent.is_constant() || lanes == 1 || !formula.positions.empty()) return false;
  const int64_t vectors = ceil_divide(lane.extent, lanes).value();
  return vectors <= most_vectors && vectors * std::ssize(formula.terms) <= most_terms &&
         std::ranges::any_of(formula.terms, has_border);
}

/// A row is straight-line code, whose masks are constants. A task takes all rows along the next
/// axis, if that leaves enough tasks.
Launch short_rows(CpuBuilder& builder, const Formula& formula, const Axis& lane, int lanes) {
  constexpr int64_t least_tasks = 64;
  std::vector<Axis> outer = without(formula.axes_of(false), lane);
  std::vector<Axis> inner;
  if (outer.size() > 1 &&
      typical_value(element_count(extents_of({outer.begin(), outer.end() - 1}))) >= least_tasks) {
    inner = {outer.back()};
    outer.pop_back();
  }
  const Innermost one_row = [&](const Point& row, const Registers& none) {
    for (int64_t first = 0; first < lane.extent.value(); first += lanes) {
      const bool is_whole = first + lanes <= lane.extent.value();
      const Point point =
          along(row.with(lane.variable, builder.index(first)), Size(Symbol{lane.variable}), lanes,
                is_whole ? std::nullopt : std::optional(builder.size(lane.extent)));
      Evaluator evaluator(builder, formula, point);
      emit_stores({&evaluator, 1}, formula.stores);
    }
    return none;
  };
  return builder.finish(
      element_count(extents_of(outer)), formula.operations,
      [&](const Register& task) { nest(builder, Point{}.at(outer, task), inner, {}, one_row); });
}

Launch across_rows(const Request& request, CpuBuilder& builder, const Formula& formula,
                   const Axis& lane, Routine& routine) {
  const std::vector<Axis> reduced = formula.axes_of(true);
  const Borders borders(formula, lane);
  const Loops loops =
      choose(request, routine,
             candidates_for(builder, reduced.empty() ? borders.interior : formula, lane,
                            walks_down_columns(formula, lane) ? builder.vector_registers() / 2 : 4,
                            reduced.empty() || is_worth_unrolling(reduced) ? 4096 : 0));
  const int lanes = loops.lanes;
  const int64_t stretch = std::max(loops.stretch, lanes);
  std::vector<Axis> outer = without(formula.axes_of(false), lane);
  if (reduced.empty() && has_short_rows(formula, lane, lanes))
    return short_rows(builder, formula, lane, lanes);
  outer.push_back({"stretch", ceil_divide(lane.extent, stretch)});

  // The processor's own prefetcher keeps up with wider ones.
  const bool has_narrow_strips =
      !reduced.empty() && lanes <= 32 && typical_value(lane.extent) > lanes;
  const Innermost one_vector = [&](const Point& row, const Registers& none) {
    bool is_first = true;  // later sweeps find the columns in cache
    const auto sweep = [&](const Fold& fold) {
      if (is_worth_unrolling(reduced)) return unroll(builder, row, reduced, fold);
      const bool looks_beside = std::exchange(is_first, false) && has_narrow_strips;
      return nest(builder, row, reduced, fold, [&](const Point& point, const Registers& so_far) {
        if (looks_beside) prefetch_beside(builder, formula, point);
        return fold.step(point, so_far);
      });
    };
    emit_row(builder, formula, row,
             {lanes, sweep, [](Op, const Register& whole) { return whole; }});
    return none;
  };
  return builder.finish(
      element_count(extents_of(outer)), formula.operations, [&](const Register& task) {
        const Point point = Point{}.at(outer, task);
        const Register begin = point.variables.at("stretch") * builder.index(stretch);
        const Register end = minimum(begin + builder.index(stretch), builder.size(lane.extent));
        const Fold fold{{}, one_vector};
        builder.vector_loop(point, lane, begin, end, lanes,
                            reduced.empty() ? looking_ahead(builder, borders.interior,
                                                            borders.around(builder, fold))
                                            : fold);
      });
}

/// Looking up an index for each lane is the slowest way to load. It gives way to an axis on which
/// all loads are whole vectors, even if the stores are then scattered.
Axis choose_lane_axis(const Formula& formula) {
  Axis best = formula.lane_axis();
  const auto looks_up = [&](const auto& position) {
    return formula.varies(formula.terms[position.second], best.variable);
  };
  if (formula.sequential || std::ranges::none_of(formula.positions, looks_up)) return best;
  Formula loads = formula;
  loads.stores.clear();
  for (const Axis& axis : formula.axes_of(false)) {
    const auto runs_along = [&](const Term& term) {
      return term.kind == Term::Kind::load && formula.is_contiguous(term.size, axis.variable);
    };
    if (typical_value(axis.extent) >= 16 && loads.is_regular(axis.variable, 1) &&
        std::ranges::any_of(formula.terms, runs_along))
      best = axis;
  }
  return best;
}

/// A row that is a flattened image reads some operands by its quotient and its remainder. As two
/// axes it needs no lookups.
void split_irregular_rows(Formula& formula) {
  constexpr int64_t least_lanes = 6;
  const Axis lane = formula.lane_axis();
  if (formula.sequential || !lane.reduced) return;
  Formula split = formula;
  const auto parts = split.split_at_quotient(lane);
  if (parts && typical_value(parts->second.extent) >= least_lanes &&
      split.is_regular(parts->second.variable, 1))
    formula = std::move(split);
}

}  // namespace

void add_cpu_loops(const Request& request, Formula formula, Routine& routine) {
  const Target& target = request.target;
  formula.merge_axes();
  routine.checks = formula.checks;
  if (std::optional<Launch> launch = interleaving_loops(target, formula))
    return routine.launches.push_back(std::move(*launch));
  split_irregular_rows(formula);
  const Axis lane = choose_lane_axis(formula);
  CpuBuilder builder(target);
  std::optional<Launch> tiled =
      formula.sequential ? scan_in_tiles(builder, formula) : map_in_tiles(builder, formula, lane);
  routine.launches.push_back(
      tiled ? std::move(*tiled)
            : (lane.reduced ? along_rows : across_rows)(request, builder, formula, lane, routine));
  routine.launches.back().copies = formula.is_copy();
}

Routine cpu_loops(const Request& request) {
  return schedule_formulas(request, [&](const Formula& formula, Routine& routine) {
    add_cpu_loops(request, formula, routine);
  });
}

}  // namespace turnout::kernels

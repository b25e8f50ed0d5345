// Neighbouring windows overlap, and meet the same weights. A thread therefore computes a block of
// results in straight-line code, in which each element is loaded once.
#include <cmath>

#include "ir/builder.h"
#include "ir/views.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct WindowBlock {
  static constexpr std::string_view algorithm = "windows";

  int lanes;
  int down, across;  // the results of a thread, on the two axes before that of its lanes
  int unrolled;      // the last axes of the window; a loop goes over the others
  TURNOUT_FIELDS(lanes, down, across, unrolled)
};

constexpr int group_size = 128;

class Windows {
 public:
  Windows(const Request& request, Formula formula) : request_(request), f_(std::move(formula)) {
    f_.merge_axes();
    outer_ = f_.axes_of(false);
    const auto best =
        std::ranges::max_element(outer_, {}, std::bind_front(&Windows::contiguity, this));
    if (best != outer_.end()) {
      lane_ = *best;
      outer_.erase(best);
      // All channels of a group read the same inputs.
      if (const auto parts = f_.split_at_quotient(lane_)) std::tie(groups_, lane_) = *parts;
    }
    while (outer_.size() < 2) outer_.insert(outer_.begin(), {"", 1});
    window_ = f_.axes_of(true);
    reduction_ = static_cast<int>(std::ranges::find(f_.terms, Term::Kind::reduce, &Term::kind) -
                                  f_.terms.begin());
  }

  void add_to(Routine& routine) {
    block_ = choose(request_, routine, candidates(), std::bind_front(&Windows::estimate, this));
    builder_ = make_gpu_builder(request_, routine);
    builder_->keep_loads();
    const std::vector<Axis> axes = thread_axes(block_);
    const Size threads = element_count(extents_of(axes));
    routine.launches.push_back(
        builder_->finish(ceil_divide(threads, group_size), group_size, f_.operations,
                         [&](const Register& task, const Register& thread) {
                           const Register number = task * group_size + thread;
                           builder_->if_then(number < builder_->size(threads),
                                             [&] { emit(Point{}.at(axes, number)); });
                         }));
    routine.checks = f_.checks;
  }

 private:
  /// How well neighbouring threads along `axis` would share their accesses.
  int contiguity(const Axis& axis) const {
    int score = int{f_.is_contiguous(f_.stores[0].address, axis.variable)};
    for (const Term& term : f_.terms) {
      if (term.kind == Term::Kind::load && f_.is_reduced(term.size))
        score += 2 * int{f_.is_contiguous(term.size, axis.variable)};
    }
    return score;
  }

  const Axis& down() const { return outer_.end()[-2]; }
  const Axis& across() const { return outer_.back(); }

  std::vector<Axis> thread_axes(const WindowBlock& block) const {
    std::vector<Axis> axes = outer_;
    axes.end()[-2].extent = ceil_divide(down().extent, block.down);
    axes.back().extent = ceil_divide(across().extent, block.across);
    axes.insert(axes.end(), {groups_, {lane_.variable, floor_divide(lane_.extent, block.lanes)}});
    return axes;
  }

  std::vector<Axis> unrolled_axes(const WindowBlock& block) const {
    return {window_.end() - block.unrolled, window_.end()};
  }
  static int64_t places_on(const std::vector<Axis>& axes) {
    return element_count(extents_of(axes)).value();
  }

  std::vector<WindowBlock> candidates() const {
    constexpr int most_sums = 32;
    constexpr int most_steps = 96;  // in straight-line code
    const int bytes = byte_width(compute_type(f_.terms[reduction_].dtype));
    std::vector<WindowBlock> found;
    for (const int lanes : {1, 2, 4, 8}) {
      if (lanes > 1 && (lanes > request_.target.descriptor().most_lanes ||
                        !lane_.extent.divisible_by(lanes) || !f_.is_regular(lane_.variable, lanes)))
        continue;
      for (const auto& [rows, columns] :
           {std::pair{1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 7}, {1, 8}, {2, 2}, {2, 4}}) {
        const auto fits = [](int count, const Axis& axis) {
          return count == 1 || provably_at_most(count, axis.extent);
        };
        if (!fits(rows, down()) || !fits(columns, across()) ||
            rows * columns * lanes * bytes > most_sums * 4)
          continue;
        WindowBlock block{lanes, rows, columns, static_cast<int>(window_.size())};
        while (places_on(unrolled_axes(block)) * rows * columns > most_steps) --block.unrolled;
        found.push_back(block);
      }
    }
    return found;
  }

  /// The steps of the busiest multiprocessor, or of one thread where those are too few.
  double estimate(const WindowBlock& block) const {
    const auto results = static_cast<double>(block.down * block.across);
    const auto places = static_cast<double>(places_on(unrolled_axes(block)));
    double pass = 8 + (results * places * block.lanes);
    for (const Term& term : f_.terms) {
      if (term.kind != Term::Kind::load || !f_.is_reduced(term.size)) continue;
      const int lanes = f_.varies(term.size, lane_.variable) ? block.lanes : 1;
      const double each =
          4 + (term.guards.empty() ? 0 : 2 + lanes) + (is_half(term.dtype) ? lanes : 0);
      pass += each * distinct_loads(term.size, block);
    }
    const double passes = static_cast<double>(places_on(window_)) / places;
    const double thread = 60 + (passes * pass) + (results * (8 + (2 * block.lanes)));
    const auto threads =
        static_cast<double>(typical_value(element_count(extents_of(thread_axes(block)))));
    const double groups = std::ceil(threads / group_size / request_.target.limits.units);
    return (thread * (groups + 3)) + (passes * 400);
  }

  double distinct_loads(const Size& address, const WindowBlock& block) const {
    std::vector<Axis> axes = unrolled_axes(block);
    axes.insert(axes.end(), {{down().variable, block.down}, {across().variable, block.across}});
    std::set<int64_t> offsets = {0};
    for (const Axis& axis : axes) {
      // Where it is not linear, no two loads count as the same.
      const std::optional<Size> stride = address.stride(axis.variable);
      const int64_t step = stride && stride->is_constant()
                               ? stride->value()
                               : *offsets.rbegin() - *offsets.begin() + 1;
      for (const int64_t offset : std::set(offsets)) {
        for (int64_t i = 1; i < axis.extent.value(); ++i) offsets.insert(offset + (i * step));
      }
    }
    return static_cast<double>(offsets.size());
  }

  /// With numbers in the sizes, and not in registers, equal addresses come out alike.
  Formula shifted(int result, const std::vector<Axis>& axes, const Extents& place) const {
    std::map<std::string, Size> values;
    for (std::size_t i = 0; i < axes.size(); ++i) values[axes[i].variable] = place[i];
    values[down().variable] = first_on(down(), block_.down, "down") + (result / block_.across);
    values[across().variable] =
        first_on(across(), block_.across, "across") + (result % block_.across);
    Formula formula = f_;
    formula.substitute([&](const Symbol& symbol) {
      const auto found = values.find(symbol.name);
      return found == values.end() ? Size(symbol) : found->second;
    });
    return formula;
  }

  static Size first_on(const Axis& axis, int count, std::string_view name) {
    return index_variable(name, axis.extent - count + 1);
  }

  Register add_element(const Formula& formula, const Point& point, const Register& so_far) const {
    const Term& reduction = f_.terms[reduction_];
    const Term& element = f_.terms[reduction.operands[0]];
    Evaluator at(*builder_, formula, point);
    if (reduction.op != Op::add || element.kind != Term::Kind::scalar ||
        element.op != Op::multiply || !is_float(element.dtype))
      return apply_scalar(reduction.op, {so_far, at.value(reduction.operands[0])});
    const Register first = at.value(element.operands[0]);
    return fma(first, at.value(element.operands[1]), so_far);
  }

  void emit(Point point) {
    // The last block ends at the edge, and repeats some results of the one before.
    const auto begin = [&](const Axis& axis, int count, std::string_view name) {
      if (axis.extent == 1) return;
      point.variables[name_of(first_on(axis, count, name))] =
          minimum(point.variables.at(axis.variable) * count, builder_->size(axis.extent - count));
    };
    begin(down(), block_.down, "down");
    begin(across(), block_.across, "across");
    point = {
        point.with(lane_.variable, point.variables.at(lane_.variable) * block_.lanes).variables,
        lane_.variable, block_.lanes};

    const std::vector<Axis> unrolled = unrolled_axes(block_);
    const std::vector<Axis> looped(window_.begin(), window_.end() - block_.unrolled);
    const auto one_pass = [&](const Register& number, Registers sums) {
      const Point here = point.at(looped, number);
      const Extents extents = evaluate(extents_of(unrolled));
      Extents place(unrolled.size());
      do {
        for (int i = 0; i < std::ssize(sums); ++i)
          sums[i] = add_element(shifted(i, unrolled, place), here, sums[i]);
      } while (advance(place, extents));
      return sums;
    };
    const Term& reduction = f_.terms[reduction_];
    const DType dtype = compute_type(reduction.dtype);
    Registers sums(block_.down * block_.across,
                   splat(literal(*builder_, identity_of(reduction.op, dtype)), block_.lanes));
    sums = looped.empty() ? one_pass(builder_->index(0), sums)
                          : builder_->loop(builder_->index(0), builder_->index(places_on(looped)),
                                           1, sums, one_pass);

    std::vector<Formula> formulas;
    for (int i = 0; i < std::ssize(sums); ++i) formulas.push_back(shifted(i, {}, {}));
    std::vector<Evaluator> results;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      results.emplace_back(*builder_, formulas[i], point, Evaluator::Known{{reduction_, sums[i]}});
      for (const Store& store : formulas[i].stores) results[i].value(store.term);
    }
    for (std::size_t i = 0; i < sums.size(); ++i) emit_stores({&results[i], 1}, formulas[i].stores);
  }

  const Request& request_;
  Formula f_;
  std::vector<Axis> outer_, window_;
  Axis groups_{"", 1}, lane_{"", 1};
  int reduction_ = 0;
  WindowBlock block_{};
  std::unique_ptr<GpuBuilder> builder_;
};

}  // namespace

Routine gpu_windows(const Request& request) {
  if (window_places(request.body) == 0)
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_windows can do");
  Routine routine;
  Windows(request, lower_to_formula(request.body)).add_to(routine);
  return routine;
}

}  // namespace turnout::kernels

// A team of threads goes along each row. On a pass each member scans a few neighbouring elements,
// and learns through shared memory what the members before it have added.
#include <bit>

#include "ir/builder.h"
#include "kernels/gpu/edges.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/scalar.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct ScanTeam {
  static constexpr std::string_view algorithm = "shared-scan";

  int team;
  int elements;  // of a member, on each pass
  TURNOUT_FIELDS(team, elements)
};

class SharedScan {
 public:
  SharedScan(const Request& request, const Formula& formula, int term, Routine& routine)
      : f_(with_edge(formula)),
        term_(term),
        along_(formula.axes_of(true)[0]),
        outer_(formula.axes_of(false)),
        rows_(element_count(extents_of(outer_))),
        is_along_rows_(formula.is_contiguous(formula.stores[0].address, along_.variable)),
        lanes_(is_along_rows_ && along_.extent.divisible_by(GpuBuilder::vector_lanes) &&
                       formula.is_regular(along_.variable, GpuBuilder::vector_lanes)
                   ? GpuBuilder::vector_lanes
                   : 1),
        group_size_(std::min(is_along_rows_ ? 128 : 256, most_threads(request.target))),
        shape_(choose(request, routine, candidates())),
        builder_(make_gpu_builder(request, routine)) {}

  void add_to(Routine& routine, const Target& target) {
    const int teams = group_size_ / shape_.team;
    routine.launches.push_back(builder_->finish(
        ceil_divide(rows_, teams), group_size_, f_.operations,
        [&](const Register& task, const Register& thread) {
          const std::vector<Axis> split = {{"team", teams}, {"member", shape_.team}};
          const Variables own =
              Point{}
                  .at(is_along_rows_ ? split : std::vector{split[1], split[0]}, thread)
                  .variables;
          emit(task * teams + own.at("team"), own.at("team"), own.at("member"));
        }));
    routine.checks = f_.checks;
    limit_loop_passes(target, ceil_divide(along_.extent, shape_.team * shape_.elements), routine);
  }

 private:
  std::vector<ScanTeam> candidates() const {
    // Along a row, more elements for each member would spread its accesses.
    const int elements = is_along_rows_ ? 4 : 16;
    const auto wanted = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
        std::clamp<int64_t>(typical_value(along_.extent) / elements, 2, 32))));
    std::vector<ScanTeam> found = {{along_.extent.is_constant() ? wanted : 32, elements}};
    for (const int team : {8, 16, 32}) {
      for (const int each : {4, 8, 16}) found.push_back({team, each});
    }
    return found;
  }

  Register combine(const Register& a, const Register& b) const {
    return apply_scalar(f_.terms[term_].op, {a, b});
  }

  void emit(const Register& row, const Register& team_number, const Register& member) {
    const Term& scan = f_.terms[term_];
    const DType dtype = compute_type(scan.dtype);
    const Register identity = literal(*builder_, identity_of(scan.op, dtype));
    const SharedArray totals = builder_->allocate_shared({dtype}, group_size_);
    const Register last_row = builder_->size(rows_ - 1);
    const Point start = Point{}.at(outer_, minimum(row, last_row));
    const auto one_pass = [&](const Register& first, const Registers& carried) {
      std::vector<Point> points;
      Registers running;
      for (int i = 0; i < shape_.elements; i += lanes_) {
        const Register position = first + member * shape_.elements + i;
        const Register last = builder_->size(along_.extent - lanes_);
        points.push_back(
            at_distance({start.with(along_.variable, minimum(position, last)).variables,
                         along_.variable, lanes_},
                        minimum(last - position, last_row - row)));
        const Register elements = Evaluator(*builder_, f_, points.back()).value(scan.operands[0]);
        for (int lane = 0; lane < lanes_; ++lane) {
          const Register element = extract(splat(elements, lanes_), lane);
          running.push_back(running.empty() ? element : combine(running.back(), element));
        }
      }
      builder_->store_shared(totals, builder_->thread(), running.back());
      builder_->barrier();
      const int stride = is_along_rows_ ? 1 : group_size_ / shape_.team;
      const Register slots = team_number * (is_along_rows_ ? shape_.team : 1);
      Register before = carried[0];
      Register after = carried[0];
      for (int other = 0; other < shape_.team; ++other) {
        before = select(equal(member, other), after, before);
        after = combine(after, builder_->load_shared(totals, slots + (other * stride)));
      }
      builder_->barrier();
      std::vector<Evaluator> results;
      for (int i = 0; i < std::ssize(points); ++i) {
        const auto own = running.begin() + (i * lanes_);
        results.emplace_back(*builder_, f_, points[i],
                             Evaluator::Known{{term_, combine(splat(before, lanes_),
                                                              assemble({own, own + lanes_}))}});
      }
      emit_stores(results, f_.stores);
      return Registers{after};
    };
    builder_->loop(builder_->index(0), builder_->size(along_.extent),
                   int64_t{shape_.team} * shape_.elements, {identity}, one_pass);
  }

  Formula f_;
  int term_;
  Axis along_;
  std::vector<Axis> outer_;
  Size rows_;
  bool is_along_rows_;
  int lanes_, group_size_;
  ScanTeam shape_;
  std::unique_ptr<GpuBuilder> builder_;
};

}  // namespace

bool add_shared_scan(const Request& request, const Formula& formula, Routine& routine) {
  constexpr int64_t shortest = 32;
  if (std::ranges::count(formula.terms, Term::Kind::scan, &Term::kind) != 1) return false;
  const auto scan = std::ranges::find(formula.terms, Term::Kind::scan, &Term::kind);
  const std::vector<Axis> along = formula.axes_of(true);
  // A part's own product may overflow where the running product does not.
  if (scan->operands.size() != 1 || (scan->op == Op::multiply && is_inexact(scan->dtype)) ||
      byte_width(compute_type(scan->dtype)) < 4 || request.has_far_addresses || along.size() != 1 ||
      provably_at_most(along[0].extent, shortest - 1) || formula.stores.size() != 1)
    return false;
  // Down enough columns, one thread for each is as fast.
  if (!formula.is_contiguous(formula.stores[0].address, along[0].variable) &&
      provably_at_most(int64_t{1024} * request.target.limits.units,
                       element_count(extents_of(formula.axes_of(false)))))
    return false;
  SharedScan(request, formula, static_cast<int>(scan - formula.terms.begin()), routine)
      .add_to(routine, request.target);
  return true;
}

}  // namespace turnout::kernels

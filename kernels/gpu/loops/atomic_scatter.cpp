// Each thread adds its updates with atomic instructions, so they meet in any order. Where the
// target is small, a group first gathers its own in shared memory.
#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct AtomicShape {
  static constexpr std::string_view algorithm = "atomic-scatter";

  int copies;  // of the target, each in one group's shared memory; 0 for none
  int threads;
  TURNOUT_FIELDS(copies, threads)
};

constexpr int in_flight = 4;  // the updates that a thread reads together

class AtomicScatter {
 public:
  AtomicScatter(const Request& request, const Formula& formula)
      : request_(request),
        f_(formula),
        store_(formula.stores[0]),
        updates_(element_count(extents_of(formula.axes))),
        places_(element_count(request.body.output_ports()[0].type.shape)),
        room_(std::min<int64_t>(places_.bounds().high, (most_shared_bytes(request.target) - 32) /
                                                           2 / byte_width(store_.dtype))) {}

  void add_to(Routine& routine) {
    shape_ = choose(request_, routine, candidates());
    routine.checks = f_.checks;
    if (shape_.copies == 0) return add_directly(routine);
    add_by_size(
        routine, places_, room_, [&] { add_through_copies(routine); },
        [&] { add_directly(routine); });
  }

 private:
  std::vector<AtomicShape> candidates() const {
    const Target& target = request_.target;
    std::vector<AtomicShape> found = {{0, 128}};
    if (room_ == 0 || provably_at_most(room_ + 1, places_)) return found;
    for (const int each : {1, 2, 4}) {
      // A copy pays if it takes several updates for each of its places.
      const int copies = each * target.limits.units;
      const bool pays = typical_value(updates_) >= 2 * copies * typical_value(places_) && each <= 2;
      found.insert(pays ? found.begin() : found.end(),
                   {copies, std::min(most_threads(target), 512)});
    }
    return found;
  }

  int64_t batch() const { return int64_t{in_flight} * shape_.threads; }

  void add_launch(Routine& routine, const Size& tasks,
                  const std::function<void(const Register& first)>& body) {
    builder_ = make_gpu_builder(request_, routine);
    routine.launches.push_back(builder_->finish(tasks, shape_.threads, f_.operations,
                                                [&](const Register& task, const Register& thread) {
                                                  body(task * builder_->index(batch()) + thread);
                                                }));
  }

  void add_to_target(const Register& address, const Register& value) const {
    builder_->add_atomically(
        builder_->offset(builder_->buffer(store_.buffer, store_.dtype), address), value);
  }

  void add_directly(Routine& routine) {
    add_launch(routine, ceil_divide(updates_, batch()), [&](const Register& first) {
      make_updates(first, std::bind_front(&AtomicScatter::add_to_target, this));
    });
  }

  void add_through_copies(Routine& routine) {
    const Size batches = ceil_divide(updates_, batch());
    add_launch(routine, min(batches, shape_.copies), [&](const Register& first) {
      const SharedArray sums = builder_->allocate_shared({store_.dtype}, room_);
      const Register zero = builder_->real(store_.dtype, 0);
      const auto for_each_place = [&](const std::function<void(const Register&)>& visit) {
        builder_->for_each(builder_->thread(), builder_->size(places_), shape_.threads, visit);
      };
      for_each_place([&](const Register& place) { builder_->store_shared(sums, place, zero); });
      builder_->barrier();
      builder_->for_each(first, builder_->size(updates_), batch() * shape_.copies,
                         [&](const Register& next) {
                           make_updates(next, [&](const Register& address, const Register& value) {
                             builder_->add_atomically(sums, address, value);
                           });
                         });
      builder_->barrier();
      for_each_place([&](const Register& place) {
        const Register sum = builder_->load_shared(sums, place);
        builder_->if_then(~equal(sum, zero), [&] { add_to_target(place, sum); });
      });
    });
    limit_loop_passes(request_.target,
                      ceil_divide(batches, shape_.copies) + (2 * room_ / shape_.threads) + 2,
                      routine);
  }

  void make_updates(const Register& first,
                    const std::function<void(const Register&, const Register&)>& add) const {
    const Register last = builder_->size(updates_ - 1);
    const int update = f_.terms[store_.term].operands[1];
    std::vector<Point> points;
    std::vector<Evaluator> values;
    for (int i = 0; i < in_flight; ++i) {
      points.push_back(Point{}.at(f_.axes, minimum(first + (i * shape_.threads), last)));
      values.emplace_back(*builder_, f_, points[i]).value(update);
      for (const auto& [variable, term] : f_.positions) values[i].value(f_.terms[term].operands[0]);
    }
    for (int i = 0; i < in_flight; ++i) {
      for (const auto& [variable, term] : f_.positions)
        points[i].variables[variable] = values[i].value(term);
      const Register exists = first + (i * shape_.threads) <= last;
      builder_->if_then(exists & values[i].holds(store_.guards).value_or(exists), [&] {
        add(builder_->size(store_.address, points[i].variables), values[i].value(update));
      });
    }
  }

  const Request& request_;
  const Formula& f_;
  const Store& store_;
  Size updates_, places_;  // in elements
  int64_t room_;           // for a copy
  AtomicShape shape_{};
  std::unique_ptr<GpuBuilder> builder_;
};

}  // namespace

Routine gpu_atomic_scatter(const Request& request) {
  const DType dtype = request.body.output_ports()[0].type.dtype;
  if (added_updates(request.body) == 0 || !is_real(dtype) || byte_width(dtype) < 4)
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_atomic_scatter can do");
  Routine routine;
  const std::vector<Formula> formulas = lower_to_formulas(request.body);
  add_loops(request, formulas[0], routine);
  AtomicScatter(request, formulas[1]).add_to(routine);
  return routine;
}

}  // namespace turnout::kernels

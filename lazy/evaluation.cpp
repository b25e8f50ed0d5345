#include "lazy/evaluation.h"

#include <algorithm>
#include <mutex>

#include "backends/inheritance.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "executor/background.h"
#include "executor/devices.h"
#include "executor/verdict.h"
#include "kernels/cache.h"
#include "lazy/backlog.h"
#include "lazy/donation.h"
#include "lazy/hot_calls.h"
#include "lazy/placement.h"
#include "lazy/ranks.h"
#include "lazy/residence.h"
#include "lazy/scope.h"
#include "planner/measure/calibration.h"

namespace turnout::lazy {
namespace {

bool is_pending(const Tensor& tensor) { return tensor.state()->depth != 0; }

/// Computes tensors, a plan at a time. A thread keeps one, so that its lists keep their memory.
class Evaluation {
 public:
  void evaluate(const Tensors& tensors, Waiting waiting) {
    waiting_ = waiting;
    // Each list holds what the one before it needs first.
    std::vector<Tensors> needed;
    for (;;) {
      if (!needed.empty()) std::erase_if(needed.back(), std::not_fn(is_pending));
      choose_wanted(needed.empty() ? tensors : needed.back());
      if (!wanted_.empty()) {
        Tensors first = attempt();
        if (!first.empty()) needed.push_back(std::move(first));
        drop_tensors();
      } else if (needed.empty()) {
        break;
      } else {
        needed.pop_back();
      }
    }
    compiled_here_ = nullptr;
    has_dropped_copies_ = false;
  }

 private:
  /// The first that is pending, and those that can share its plan.
  void choose_wanted(const Tensors& tensors) {
    for (const Tensor& tensor : tensors) {
      if (!is_pending(tensor)) continue;
      if (wanted_.empty()) {
        pin_ = tensor.state()->pin;
        settings_ = tensor.state()->settings;
      }
      if (tensor.state()->pin == pin_ && shares_options(*tensor.state())) wanted_.push_back(tensor);
    }
  }

  bool shares_options(const State& state) const {
    return state.settings == settings_ ||
           (pin_ && compiled_part(state.settings) == compiled_part(settings_));
  }

  void drop_tensors() {
    found_.drop_tensors();
    const Idle idle;  // freeing borrowed memory may wait for an interpreter
    inputs_.clear();
    wanted_.clear();
  }

  /// Computes `wanted_`, or gives what must be computed first. It may also do neither, if it had to
  /// let go of its claims, and is then called again.
  Tensors attempt() {
    const Busy busy;
    found_.collect(wanted_, [this](const State& state) {
      return !shares_options(state) && !is_quantized(state.type->dtype);
    });
    // Another thread may have been faster.
    if (std::ranges::any_of(found_.trace.outputs, [](int slot) { return slot < 0; })) return {};
    Tensors first;
    std::ranges::copy_if(found_.leaves, std::back_inserter(first), is_pending);
    if (!first.empty()) return first;
    donation_.choose_outputs(found_, wanted_);

    const std::span<Allocator* const> places =
        settings_ ? std::span(settings_->places) : std::span<Allocator* const>();
    if (pin_ || places.size() < 2)
      return attempt_at(pin_ ? *pin_ : *(places.empty() ? &host() : places[0]), nullptr, {});
    // Timings differ between ranks, so a collective always goes to the same device: a GPU if it
    // may.
    if (std::ranges::any_of(found_.trace.steps,
                            [](const auto& step) { return step.traits.communicates; })) {
      const auto gpu =
          std::ranges::find_if(places, [](Allocator* place) { return holder_of(*place); });
      return attempt_at(gpu == places.end() ? *places[0] : **gpu, nullptr, {});
    }
    const std::shared_ptr<Ledger> ledger =
        Ledger::of(found_, *settings_, waiting_ == Waiting::everywhere);
    const Ledger::Choice choice = ledger->choose(found_.leaves);
    Allocator& place = *places[choice.device];
    try {
      if (choice.is_obvious) return attempt_at(place, nullptr, choice);
      if (!choice.needs_price) return attempt_at(place, ledger, choice);
      const double seconds = price_at(place);
      ledger->set_price(choice.device, seconds,
                        calibrated_rates(*place.device(), kernels::Cache::default_folder()));
    } catch (const Error& error) {
      const bool is_local = is_device_fault(error) || error.code() == ErrorCode::unsupported;
      if (!is_local || !ledger->avoid(choice.device)) throw;
      log(LogLevel::warning, "the work moves away from {}: {}", place.device()->info().name,
          error.what());
    }
    return {};
  }

  /// The predicted seconds of a run, with all operands there already.
  double price_at(Allocator& place) {
    inputs_.add_leaves(found_.leaves, place.device().get(), [&](const Tensor& leaf) {
      const Array array = value_of(leaf).array;
      return DeviceArray{.array = Array::absent(array.dtype(), array.extents()),
                         .device = holder_of(place)};
    });
    const Request request = request_at(place);
    found_.drop_tensors();
    return find_or_compile_plan(key_, request)->predicted_seconds(inputs_);
  }

  Request request_at(Allocator& place) {
    inputs_.add_integers(found_.trace.integers);
    const Request request{found_.trace, inputs_, place, settings_};
    key_.assign(request);
    return request;
  }

  Tensors attempt_at(Allocator& place, const std::shared_ptr<Ledger>& ledger,
                     const Ledger::Choice& choice) {
    const bool is_placed = settings_ && !settings_->places.empty();
    try {
      // The copies come first, so that a result can take one over.
      for (const Tensor& leaf : is_placed ? std::span(found_.leaves) : std::span<Tensor>()) {
        if (!lies_at(*leaf.state(), place)) value_for(leaf, place, true);
      }
      donation_.find_dying(found_, place);
      if (Tensors first = donation_.needed_before_writes(found_); !first.empty()) return first;
      inputs_.add_leaves(found_.leaves, place.device().get(),
                         [&](const Tensor& leaf) { return value_for(leaf, place, false); });
      const Request request = request_at(place);
      CompiledPointer compiled = find_plan(key_, inputs_);
      if (!compiled && compiled_here_ && key_.words == key_compiled_here_)
        compiled = compiled_here_;
      if (!compiled) {
        found_.drop_tensors();
        compiled_here_ = find_or_compile_plan(key_, request);  // even if the cache is emptied
        key_compiled_here_ = key_.words;
        return {};
      }
      compiled = plan_for_call(compiled, request, found_.leaves);
      const bool waits = waiting_ == Waiting::everywhere || (ledger && choice.is_trial) ||
                         (waiting_ == Waiting::on_the_cpu && !holder_of(place));
      const bool is_observed = ledger && waits;
      await_inputs(waits || compiled->may_stop, is_observed);
      if (is_observed) place.device()->queue().last().wait();
      const std::optional<Stopwatch> clock =
          is_observed ? std::optional(Stopwatch()) : std::nullopt;
      std::vector<DeviceArray> values = run(compiled, place, waits);
      if (clock) ledger->observe(choice.device, clock->milliseconds() * 1e-3);
      publish(std::move(values), is_placed, ledger);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || std::exchange(has_dropped_copies_, true))
        throw;
      const bool has_dropped = drop_packed_weights();
      if (!drop_copies() && !has_dropped) throw;
    }
    return {};
  }

  /// Before anything is donated, so that an error or an interruption here costs nothing.
  void await_inputs(bool raises, bool on_gpus_too) const {
    for (const DeviceArray& input : raises ? std::span(inputs_.arrays) : std::span<DeviceArray>()) {
      if (!input.device || on_gpus_too) input.ready.wait();
      if (input.verdict) input.verdict->raise();
    }
  }

  /// As RunOptions has it.
  std::vector<bool> independent_outputs() const {
    const Trace& trace = found_.trace;
    std::vector<bool> may_fail(trace.steps.size());
    const auto is_doubtful = [&](int slot) -> bool {
      if (slot >= 0) return may_fail[found_.results[slot].step];
      return inputs_.arrays[inputs_.sources[~slot].first].verdict != nullptr;
    };
    std::span<const int> slots = trace.operands;
    for (std::size_t i = 0; i < trace.steps.size(); ++i) {
      const Trace::Step& step = trace.steps[i];
      may_fail[i] =
          step.traits.may_fail || std::ranges::any_of(slots.first(step.operands), is_doubtful);
      slots = slots.subspan(step.operands);
    }
    std::vector<bool> independent;
    for (const int slot : trace.outputs) independent.push_back(!is_doubtful(slot));
    return independent;
  }

  std::vector<DeviceArray> run(const CompiledPointer& plan, Allocator& place, bool waits) {
    const Compiled& compiled = *plan;
    RunOptions options = compiled.begin_run(found_.trace, inputs_, place);
    // A run that fails half-way must leave computable all that could be computed without the work
    // that failed, unless the user waived that.
    std::vector<Donation::Dying>& donors = donation_.dying;
    const auto state_of = [&](const Donation::Dying& dying) -> State& {
      return *found_.leaves[dying.leaf].state();
    };
    std::erase_if(donors, [&](const Donation::Dying& dying) {
      if (!compiled.may_overwrite[inputs_.sources[dying.leaf].first]) return true;
      return compiled.may_stop ? !state_of(dying).is_given_up
                               : compiled.has_checks && dying.outlives_failure;
    });
    if (!donors.empty()) options.donated.resize(inputs_.arrays.size());
    for (const Donation::Dying& donor : donors) {
      options.donated[inputs_.sources[donor.leaf].first] = true;
      if (compiled.may_stop) state_of(donor).value.reset();  // a fork may come within the run
    }
    if (!waits && found_.trace.steps.size() > 1) options.independent = independent_outputs();
    try {
      std::vector<DeviceArray> values =
          waits ? compiled.program->run(inputs_.arrays, options)
                : start({plan, compiled.program.get()}, inputs_.arrays, std::move(options));
      for (const Donation::Dying& donor : donors) state_of(donor).value.reset();
      return values;
    } catch (const Error& error) {
      if (!compiled.has_checks || error.code() == ErrorCode::out_of_memory) throw;
      for (const Donation::Dying& donor : donors) {
        state_of(donor).value.reset();
        if (error.code() != ErrorCode::cancelled) state_of(donor).loss = std::current_exception();
      }
      throw;
    }
  }

  void publish(std::vector<DeviceArray> values, bool is_placed,
               const std::shared_ptr<Ledger>& ledger) {
    for (const Tensor& leaf : found_.leaves) {
      State& state = *leaf.state();
      if (!is_placed) {
        note_read(state);
      } else if (!state.was_used) {
        state.was_used = true;
      }
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int slot = found_.trace.outputs[i];
      if (State& state = *found_.results[slot].state; ledger) {
        const std::scoped_lock lock(state.mutex);
        state.residence = std::make_shared<Residence>(Residence{.source = ledger});
      }
      found_.publish(slot, std::move(values[i]));
    }
    found_.release();
  }

  Waiting waiting_ = Waiting::everywhere;
  Tensors wanted_;
  Allocator* pin_ = nullptr;
  const Settings* settings_ = nullptr;
  Collected found_;
  Donation donation_;
  Inputs inputs_;
  PlanKey key_;
  CompiledPointer compiled_here_;
  Extents key_compiled_here_;
  bool has_dropped_copies_ = false;
};

/// A driver must not be torn down under queued work. Only the destructors of the main thread's own
/// objects are sure to run before all of a driver's, which it may register at any time.
[[gnu::constructor]] void finish_queues_at_exit() {
  struct Finisher {
    Finisher() = default;
    Finisher(const Finisher&) = delete;
    Finisher& operator=(const Finisher&) = delete;
    ~Finisher() {
      for (const Allocator* place : open_places())
        Awaited::wait_quietly(place->device()->queue().last());
    }
  };
  thread_local const Finisher finisher;
}

}  // namespace

std::vector<DeviceArray> run_trace(const Trace& trace, Inputs inputs, std::vector<bool> donated,
                                   Allocator& place, const Settings* settings, bool waits) {
  const Busy busy;
  inputs.add_integers(trace.integers);
  const Request request{trace, inputs, place, settings};
  PlanKey key;
  key.assign(request);
  CompiledPointer compiled = find_plan(key, inputs);
  if (!compiled) compiled = find_or_compile_plan(key, request);
  RunOptions options = compiled->begin_run(trace, inputs, place);
  options.waits = waits;
  options.donated = std::move(donated);
  options.donated.resize(compiled->may_stop || compiled->has_checks ? 0 : inputs.arrays.size());
  return compiled->program->run(inputs.arrays, options);
}

void evaluate(const Tensors& tensors, Waiting waiting) {
  for (const Tensor& tensor : tensors) expect_readable(tensor);
  if (std::ranges::any_of(tensors, is_sharded)) {
    Tensors parts;
    std::ranges::transform(tensors, std::back_inserter(parts), part_of);
    return evaluate(parts, waiting);
  }
  if (std::ranges::none_of(tensors, lazy::is_pending)) return;
  // It is taken out, since an evaluation may lead to another. An error frees it with its claims.
  thread_local std::unique_ptr<lazy::Evaluation> spare;
  auto evaluation = spare ? std::move(spare) : std::make_unique<lazy::Evaluation>();
  evaluation->evaluate(tensors, waiting);
  spare = std::move(evaluation);
}

}  // namespace turnout::lazy

namespace turnout {

void eval(const Tensors& tensors, bool wait) {
  lazy::evaluate(tensors, wait ? lazy::Waiting::everywhere : lazy::Waiting::nowhere);
  if (!wait) return;
  for (const Tensor& tensor : tensors) {
    if (const std::optional<DeviceArray>& value = lazy::part_of(tensor).state()->value)
      value->wait();
  }
}

void synchronize() {
  background_end().wait();
  for (const Allocator* place : lazy::open_places()) {
    if (!is_inherited(place->device()->target().backend)) place->device()->queue().last().wait();
  }
  raise_all_failures();
}

void release_memory() {
  const Busy busy;
  background_end().wait();
  lazy::forget_plans();
  lazy::Ledger::forget_all();
  lazy::drop_copies();
  for (Allocator* place : lazy::open_places()) place->release_cached();
}

}  // namespace turnout

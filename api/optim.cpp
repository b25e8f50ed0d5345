#include "turnout/optim.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "api/step_guard.h"
#include "executor/allocator.h"
#include "lazy/batch.h"
#include "lazy/evaluation.h"
#include "lazy/questions.h"
#include "lazy/ranks.h"
#include "lazy/residence.h"
#include "lazy/scope.h"
#include "turnout/operations.h"

namespace turnout::optim {
namespace {

using Names = std::vector<std::string>;

void expect_in(std::string_view name, double value, double below = INFINITY) {
  require(value >= 0 && value < below, "{} must be in [0, {}), found {}", name, below, value);
}

template <typename Options>
Tensor with_decay(const Options& o, const Tensor& parameter, const Tensor& gradient) {
  return o.weight_decay == 0 ? gradient : gradient + parameter * o.weight_decay;
}

// The rate and the step are numbers for `Optimizer::step`, and tensors for `Rule::update`.

double at_first(double step, double first, double later) { return step == 1 ? first : later; }
Tensor at_first(const Tensor& step, double first, double later) {
  return where(step == 1, astype(first, step.dtype()), later);
}

double one_less_power(double base, double step) { return 1 - std::pow(base, step); }
Tensor one_less_power(double base, const Tensor& step) { return -expm1(step * std::log(base)); }

// For each optimizer: `slots_of` checks its options and names its state, and `next` makes one step.

Names slots_of(const SGDOptions& o) {
  expect_in("momentum", o.momentum);
  expect_in("dampening", o.dampening);
  require(!o.nesterov || (o.momentum != 0 && o.dampening == 0),
          "nesterov needs a momentum, and no dampening");
  return o.momentum == 0 ? Names{} : Names{"momentum_buffer"};
}

Tensor next(const SGDOptions& o, const auto& lr, const Tensor& p, Tensor g, Tensors& slots,
            const auto& step) {
  g = with_decay(o, p, g);
  if (o.momentum != 0) {
    slots[0] = slots[0] * o.momentum + g * at_first(step, 1, 1 - o.dampening);
    g = o.nesterov ? g + slots[0] * o.momentum : slots[0];
  }
  return p - g * lr;
}

template <typename Options>
  requires requires(Options o) { o.betas; }
Names slots_of(const Options& o) {
  expect_in("betas[0]", o.betas.first, 1);
  expect_in("betas[1]", o.betas.second, 1);
  expect_in("eps", o.eps);
  return {"exp_avg", "exp_avg_sq"};
}

template <typename Options>
Tensor adam_direction(const Options& o, const Tensor& g, Tensors& slots, const auto& step) {
  using std::sqrt;
  const auto [beta1, beta2] = o.betas;
  slots[0] = slots[0] + (g - slots[0]) * (1 - beta1);
  slots[1] = slots[1] * beta2 + g * g * (1 - beta2);
  return slots[0] * (1 / one_less_power(beta1, step)) /
         (sqrt(slots[1]) * (1 / sqrt(one_less_power(beta2, step))) + o.eps);
}

Tensor next(const AdamOptions& o, const auto& lr, const Tensor& p, const Tensor& g, Tensors& slots,
            const auto& step) {
  return p - adam_direction(o, with_decay(o, p, g), slots, step) * lr;
}

Tensor next(const AdamWOptions& o, const auto& lr, const Tensor& p, const Tensor& g, Tensors& slots,
            const auto& step) {
  return p * (1 - (lr * o.weight_decay)) - adam_direction(o, g, slots, step) * lr;
}

Tensor next(const LAMBOptions& o, const auto& lr, const Tensor& p, const Tensor& g, Tensors& slots,
            const auto& step) {
  const Tensor direction = with_decay(o, p, adam_direction(o, g, slots, step));
  const Tensor length = sqrt(sum(square(p)));
  const Tensor stride = sqrt(sum(square(direction)));
  return p - direction * (where(logical_or(length == 0, stride == 0), 1, length / stride) * lr);
}

Names slots_of(const RMSpropOptions& o) {
  expect_in("alpha", o.alpha);
  expect_in("eps", o.eps);
  expect_in("momentum", o.momentum);
  Names names = {"square_avg"};
  if (o.centered) names.emplace_back("grad_avg");
  if (o.momentum != 0) names.emplace_back("momentum_buffer");
  return names;
}

Tensor next(const RMSpropOptions& o, const auto& lr, const Tensor& p, Tensor g, Tensors& slots,
            const auto& /*step*/) {
  g = with_decay(o, p, g);
  slots[0] = slots[0] * o.alpha + g * g * (1 - o.alpha);
  if (o.centered) slots[1] = slots[1] + (g - slots[1]) * (1 - o.alpha);
  g = g / (sqrt(o.centered ? slots[0] - square(slots[1]) : slots[0]) + o.eps);
  if (o.momentum != 0) g = slots.back() = slots.back() * o.momentum + g;
  return p - g * lr;
}

Names slots_of(const AdagradOptions& o) {
  expect_in("lr_decay", o.lr_decay);
  expect_in("initial_accumulator_value", o.initial_accumulator_value);
  expect_in("eps", o.eps);
  return {"sum"};
}

Tensor next(const AdagradOptions& o, const auto& lr, const Tensor& p, Tensor g, Tensors& slots,
            const auto& step) {
  g = with_decay(o, p, g);
  slots[0] = slots[0] + g * g;
  return p - g / (sqrt(slots[0]) + o.eps) * (lr / (1 + ((step - 1) * o.lr_decay)));
}

template <typename Options>
double initial_value(const Options& o) {
  if constexpr (std::is_same_v<Options, AdagradOptions>) return o.initial_accumulator_value;
  return 0;
}

void expect_like(const Tensor& parameter, std::size_t i, const Tensor& other, DType dtype,
                 std::string_view what) {
  if (other.shape() == parameter.shape() && other.dtype() == dtype) return;
  fail(ErrorCode::invalid_argument, "the {} of parameter {} is {}, expected {}", what, i,
       to_string(TensorType{other.dtype(), to_shape(other.shape())}),
       to_string(TensorType{dtype, to_shape(parameter.shape())}));
}

/// The updates of all parameters, as one batch for each device. They work on vectors, since those
/// of any length get the same kernels.
class Updates {
 public:
  explicit Updates(Function update) : update_(std::move(update)) {}

  /// `own` is a parameter, its gradient and its slots, all evaluated.
  void add(const Tensors& own) {
    signature_.assign({static_cast<int64_t>(own[0].dtype()), own[0].size()});
    for (const Tensor& x : own) signature_.push_back(reinterpret_cast<int64_t>(x.state()->pin));
    auto kind = kinds_.find(signature_);
    if (kind == kinds_.end()) kind = kinds_.emplace(signature_, kind_of(own)).first;
    const auto& [function, pin] = kind->second;
    lazy::Batch& batch = batches_[pin];
    members_.push_back(
        {pin, batch.arguments.size(), own[0].state()->type, own.back().state()->type});
    for (const Tensor& x : own) batch.arguments.push_back(lazy::flat_value_of(x));
    batch.arguments[members_.back().first_argument + 1].verdict.reset();  // `step` has seen to it
    batch.follow(batch.arguments[members_.back().first_argument + 1]);    // the gradient
    batch.call(function, own.size());
  }

  /// For each parameter, its new slots and then its new value.
  std::vector<Tensors> run(std::size_t slots) {
    std::map<Allocator*, std::vector<DeviceArray>> results;
    // With a second device, a failure there must find the first one's state whole.
    for (auto& [pin, batch] : batches_) results[pin] = batch.run(pin, batches_.size() == 1);
    std::vector<Tensors> updated(members_.size());
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const auto& [pin, first, type, slot_type] = members_[i];
      const std::span own =
          std::span(results[pin]).subspan(first / (slots + 2) * (slots + 1), slots + 1);
      updated[i].reserve(own.size());
      for (const DeviceArray& value : own)
        updated[i].push_back(lazy::holding(value, pin, &value == &own.back() ? type : slot_type));
    }
    return updated;
  }

  /// One of the values that `add` was given for the parameter with this number.
  DeviceArray given(std::size_t number, std::size_t position, const Extents& shape) const {
    const Member& member = members_[number];
    const DeviceArray& value = batches_.at(member.pin).arguments[member.first_argument + position];
    return value.viewed_as(value.array.dtype(), shape);
  }

 private:
  /// Parameters of one kind share a trace.
  struct Kind {
    lazy::Batch::Function function;
    Allocator* pin;
  };
  struct Member {
    Allocator* pin;
    std::size_t first_argument;
    lazy::Type type, slot_type;
  };

  Kind kind_of(const Tensors& own) {
    Tensors vectors;
    for (const Tensor& x : own)
      vectors.push_back(lazy::holding(lazy::flat_value_of(x), x.state()->pin));
    lazy::Traced traced = lazy::trace(update_, vectors);
    Allocator* const pin =
        lazy::record_one(traced.recipe, lazy::joined(vectors, traced.hidden_operands()))
            .state()
            ->pin;
    return {batches_[pin].define(std::move(traced)), pin};
  }

  Function update_;
  Extents signature_;  // of the last parameter; it keeps its memory for the next
  std::map<Extents, Kind> kinds_;
  std::map<Allocator*, lazy::Batch> batches_;
  std::vector<Member> members_;
};

/// The GPU to which all of `parameters` are pinned, or null.
Allocator* common_gpu(const Tensors& parameters) {
  Allocator* const pin = parameters.empty() ? nullptr : parameters[0].state()->pin;
  const auto is_there = [&](const Tensor& x) { return x.state()->pin == pin; };
  return pin && lazy::holder_of(*pin) && std::ranges::all_of(parameters, is_there) ? pin : nullptr;
}

}  // namespace

Optimizer::Optimizer(double lr, std::vector<std::string> slots, double initial)
    : slot_names_(std::move(slots)), initial_(initial), guard_(std::make_unique<StepGuard>()) {
  set_lr(lr);
}

Optimizer::~Optimizer() = default;

void Optimizer::set_lr(double lr) {
  expect_in("lr", lr);
  lr_ = lr;
}

void Optimizer::set_slots(Names slots, double initial) {
  if (slots.empty()) slots_.clear();
  for (Tensors& own : slots_) {
    Tensors kept;
    for (const std::string& name : slots) {
      const auto found = std::ranges::find(slot_names_, name);
      kept.push_back(found == slot_names_.end() ? full_like(own[0], initial)
                                                : own[found - slot_names_.begin()]);
    }
    own = std::move(kept);
  }
  slot_names_ = std::move(slots);
  initial_ = initial;
}

std::vector<Tensors> Optimizer::slots_named(const Names& names) const {
  if (slots_.empty() || names_.empty() || names == names_) return slots_;
  if (names.empty())
    fail(ErrorCode::invalid_argument, "the state is for named parameters, such as {}", names_[0]);
  std::map<std::string_view, const Tensors*> by_name;
  for (std::size_t i = 0; i < names_.size(); ++i) by_name[names_[i]] = &slots_[i];
  std::vector<Tensors> slots;
  for (const std::string& name : names) {
    const auto found = by_name.extract(name);
    if (!found) fail(ErrorCode::invalid_argument, "there is no state for the parameter {}", name);
    slots.push_back(*found.mapped());
  }
  return slots;
}

std::vector<Tensors> Optimizer::slots_for(const Tensors& parameters, const Tensors& gradients,
                                          const Names& names) const {
  require(names.empty() || names == names_ ||
              std::set(names.begin(), names.end()).size() == parameters.size(),
          "expected a name of its own for each of {} parameters", parameters.size());
  require(gradients.size() == parameters.size() &&
              (slots_.empty() || slots_.size() == parameters.size()),
          "there are {} parameters, but {} gradients and state for {}", parameters.size(),
          gradients.size(), slots_.size());
  std::vector<Tensors> slots = slots_named(names);
  slots.resize(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    require(is_float(parameter.dtype()), "parameter {} is {}, not a float", i, parameter.dtype());
    expect_like(parameter, i, gradients[i], parameter.dtype(), "gradient");
    const DType wide = compute_type(parameter.dtype());  // half types keep f32 state
    while (slots[i].size() < slot_names_.size())
      slots[i].push_back(full_like(astype(parameter, wide), initial_));
    for (std::size_t slot = 0; slot < slot_names_.size(); ++slot) {
      Tensor& kept = slots[i][slot];
      expect_like(parameter, i, kept, wide, slot_names_[slot]);
      if (parameter.state()->pin != kept.state()->pin) kept = kept.to(parameter.device());
    }
  }
  return slots;
}

Tensors Optimizer::step(const Tensors& parameters, const Tensors& gradients, bool donate,
                        const Names& names) {
  for (const Tensor& x : lazy::joined(parameters, gradients))
    lazy::expect_readable(x, "an optimizer's step computes it, so use init and update instead");
  std::vector<Tensors> slots = slots_for(parameters, gradients, names);
  const auto any_sharded = [](const Tensors& all) {
    return std::ranges::any_of(all, lazy::is_sharded);
  };
  if (any_sharded(parameters) || any_sharded(gradients) || std::ranges::any_of(slots, any_sharded))
    return step_sharded(parameters, gradients, std::move(slots), names);
  // Whatever can fail half-way runs first, since the update overwrites the state.
  Tensors operands = parameters;
  operands.insert(operands.end(), gradients.begin(), gradients.end());
  lazy::evaluate(operands, lazy::Waiting::on_the_cpu);
  operands.clear();
  for (const Tensors& own : slots) operands.insert(operands.end(), own.begin(), own.end());
  lazy::evaluate(std::exchange(operands, {}), lazy::Waiting::on_the_cpu);
  raise_unread_failures();
  steps_ -= guard_->take_skipped_steps(false);
  Allocator* const gpu = common_gpu(parameters);
  const std::optional<Tensor> has_failed =
      gpu ? std::optional(guard_->has_failed(gradients, *gpu)) : std::nullopt;
  for (const Tensor& gradient : gpu ? std::span<const Tensor>() : gradients) {
    if (const Verdict::Pointer verdict = lazy::value_of(gradient).verdict) verdict->raise();
  }

  Updates updates([&](const Tensors& own) {
    const DType wide = compute_type(own[0].dtype());
    Tensors next(own.begin() + 2, own.end());
    const Tensor moved = update(astype(own[0], wide), astype(own[1], wide), next, steps_ + 1);
    const auto fits = [&](const Tensor& x) {
      return x.size() == own[0].size() && x.dtype() == wide;
    };
    require(moved.size() == own[0].size() && next.size() + 2 == own.size() &&
                std::ranges::all_of(next, fits),
            "an update must keep the size of the parameter, and the sizes and types of its state");
    next.push_back(astype(moved, own[0].dtype()));
    for (std::size_t i = 0; has_failed && i < next.size(); ++i)
      next[i] = where(*has_failed, own[i + 1 == next.size() ? 0 : i + 2], next[i]);
    return next;
  });
  std::vector<Allocator*> pins;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    operands.push_back(parameters[i]);
    operands.push_back(gradients[i]);
    for (Tensor& kept : std::exchange(slots[i], {})) {
      pins.push_back(kept.state()->pin);
      operands.push_back(std::move(kept));
    }
    updates.add(operands);
    operands.clear();
  }

  // What the updates alone hold from here on, they may overwrite.
  const bool had_state = !std::exchange(slots_, {}).empty();
  if (names_ != names) names_ = names;
  for (const Tensor& parameter : parameters) {
    if (donate && parameter.state()->readers == 0) parameter.state()->value.reset();
  }
  try {
    slots = updates.run(slot_names_.size());
  } catch (const Error&) {
    auto pin = pins.begin();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const Extents& shape = parameters[i].shape();
      if (donate) parameters[i].state()->value = updates.given(i, 0, shape);
      for (std::size_t slot = 0; slot < slot_names_.size(); ++slot)
        slots[i].push_back(lazy::holding(updates.given(i, 2 + slot, shape), *pin++));
    }
    if (had_state) slots_ = std::move(slots);
    throw;
  }
  Tensors results;
  for (Tensors& own : slots) {
    results.push_back(own.back());
    own.pop_back();
  }
  if (!slot_names_.empty()) slots_ = std::move(slots);
  ++steps_;
  if (gpu) guard_->count_step(*gpu);
  return results;
}

/// As ordinary operations, which keep parts where they are. Nothing is overwritten.
Tensors Optimizer::step_sharded(const Tensors& parameters, const Tensors& gradients,
                                std::vector<Tensors> slots, const Names& names) {
  steps_ -= guard_->take_skipped_steps(true);
  Tensors results;
  Tensors state;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const DType dtype = parameters[i].dtype();
    const DType wide = compute_type(dtype);
    results.push_back(astype(
        update(astype(parameters[i], wide), astype(gradients[i], wide), slots[i], steps_ + 1),
        dtype));
    state = lazy::joined(std::move(state), slots[i]);
  }
  eval(lazy::joined(std::move(state), results));
  if (!slot_names_.empty()) slots_ = std::move(slots);
  names_ = names;
  ++steps_;
  return results;
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  steps_ -= guard_->take_skipped_steps(true);
  std::map<std::string, Tensor> state = {
      {"step", Tensor(Array::of_integers(DType::i64, {}, {steps_}))}};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    for (std::size_t slot = 0; slot < slot_names_.size(); ++slot)
      state.emplace(
          fmt::format("{}.{}", names_.empty() ? std::to_string(i) : names_[i], slot_names_[slot]),
          slots_[i][slot]);
  }
  return state;
}

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& state) {
  const auto entry = [&](const std::string& name) {
    if (!state.contains(name)) fail(ErrorCode::invalid_argument, "the state has no '{}'", name);
    return state.at(name);
  };
  const double steps = entry("step").item();
  expect_in("step", steps, 0x1p53);
  std::set<std::string> found;
  for (const auto& [key, value] : state) {
    if (key == "step") continue;
    const std::size_t dot = key.rfind('.');
    require(dot != std::string::npos && std::ranges::count(slot_names_, key.substr(dot + 1)) != 0,
            "this optimizer does not keep '{}'", key);
    found.insert(key.substr(0, dot));
  }
  Names positions;
  while (positions.size() < found.size()) positions.push_back(std::to_string(positions.size()));
  Names names(found.begin(), found.end());
  if (found == std::set(positions.begin(), positions.end())) names.clear();
  std::vector<Tensors> slots;
  for (const std::string& parameter : names.empty() ? positions : names) {
    Tensors& own = slots.emplace_back();
    for (const std::string& slot : slot_names_)
      own.push_back(entry(fmt::format("{}.{}", parameter, slot)));
  }
  slots_ = std::move(slots);
  names_ = std::move(names);
  guard_ = std::make_unique<StepGuard>();
  steps_ = static_cast<int64_t>(steps);
}

template <typename Options>
Rule<Options>::Rule(const Options& options) : Optimizer(options.lr, {}) {
  set_options(options);
}

template <typename Options>
Options Rule<Options>::options() const {
  Options present = options_;
  present.lr = lr();
  return present;
}

template <typename Options>
void Rule<Options>::set_options(const Options& options) {
  expect_in("weight_decay", options.weight_decay);
  Names slots = slots_of(options);
  set_lr(options.lr);
  set_slots(std::move(slots), initial_value(options));
  options_ = options;
}

template <typename Options>
Tensor Rule<Options>::update(const Tensor& parameter, Tensor gradient, Tensors& slots,
                             int64_t step) const {
  return next(options_, lr(), parameter, gradient, slots, static_cast<double>(step));
}

template <typename Options>
State Rule<Options>::init(const Tensors& parameters) const {
  State state{zeros({}, DType::i64)};
  for (const std::string& name : slots_of(options_)) {
    Tensors& slot = state.slots[name];
    for (const Tensor& x : parameters)
      slot.push_back(full_like(astype(x, compute_type(x.dtype())), initial_value(options_)));
  }
  return state;
}

template <typename Options>
Updated Rule<Options>::update(const Tensors& parameters, const Tensors& gradients,
                              const State& state, const std::optional<Tensor>& rate) const {
  const Names names = slots_of(options_);
  const auto is_kept = [&](const std::string& name) {
    return state.slots.contains(name) && state.slots.at(name).size() == parameters.size();
  };
  require(gradients.size() == parameters.size(), "there are {} parameters, but {} gradients",
          parameters.size(), gradients.size());
  require(state.slots.size() == names.size() && std::ranges::all_of(names, is_kept) &&
              state.step.ndim() == 0 && is_integer(state.step.dtype()),
          "the state is not that of this optimizer for {} parameters; call init",
          parameters.size());
  require(!rate || rate->ndim() == 0, "the learning rate must be one number");
  Updated updated{{}, {state.step + 1, state.slots}};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    require(is_float(parameter.dtype()), "parameter {} is {}, not a float", i, parameter.dtype());
    expect_like(parameter, i, gradients[i], parameter.dtype(), "gradient");
    const DType wide = compute_type(parameter.dtype());
    Tensors slots;
    for (const std::string& name : names)
      expect_like(parameter, i, slots.emplace_back(state.slots.at(name)[i]), wide, name);
    const Tensor moved = next(options_, astype(rate.value_or(lr()), wide), astype(parameter, wide),
                              astype(gradients[i], wide), slots, astype(updated.state.step, wide));
    updated.parameters.push_back(astype(moved, parameter.dtype()));
    for (std::size_t slot = 0; slot < names.size(); ++slot)
      updated.state.slots.at(names[slot])[i] = slots[slot];
  }
  return updated;
}

template class Rule<SGDOptions>;
template class Rule<AdamOptions>;
template class Rule<AdamWOptions>;
template class Rule<LAMBOptions>;
template class Rule<RMSpropOptions>;
template class Rule<AdagradOptions>;

}  // namespace turnout::optim

#include "turnout/optim.h"

#include <cmath>

#include "api/lazy/function.h"
#include "api/lazy/state.h"
#include "turnout/operations.h"

namespace turnout::optim {
namespace {

using Names = std::vector<std::string>;

void expect_in(std::string_view name, double value, double below = INFINITY) {
  if (!(value >= 0 && value < below))
    fail(ErrorCode::invalid_argument, "{} must be in [0, {}), found {}", name, below, value);
}

template <typename Options>
Tensor with_decay(const Options& o, const Tensor& parameter, const Tensor& gradient) {
  return o.weight_decay == 0 ? gradient : gradient + parameter * o.weight_decay;
}

// For each optimizer: `slots_of` checks its options and names its state, and `next` makes one step.

Names slots_of(const SGDOptions& o) {
  expect_in("momentum", o.momentum);
  expect_in("dampening", o.dampening);
  if (o.nesterov && (o.momentum == 0 || o.dampening != 0)) {
    fail(ErrorCode::invalid_argument, "nesterov needs a momentum, and no dampening");
  }
  return o.momentum == 0 ? Names{} : Names{"momentum_buffer"};
}

Tensor next(const SGDOptions& o, double lr, const Tensor& p, Tensor g, Tensors& slots,
            double step) {
  g = with_decay(o, p, g);
  if (o.momentum != 0) {
    slots[0] = slots[0] * o.momentum + g * (step == 1 ? 1 : 1 - o.dampening);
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
Tensor adam_direction(const Options& o, const Tensor& g, Tensors& slots, double step) {
  const auto [beta1, beta2] = o.betas;
  slots[0] = slots[0] + (g - slots[0]) * (1 - beta1);
  slots[1] = slots[1] * beta2 + g * g * (1 - beta2);
  return slots[0] * (1 / (1 - std::pow(beta1, step))) /
         (sqrt(slots[1]) * (1 / std::sqrt(1 - std::pow(beta2, step))) + o.eps);
}

Tensor next(const AdamOptions& o, double lr, const Tensor& p, const Tensor& g, Tensors& slots,
            double step) {
  return p - adam_direction(o, with_decay(o, p, g), slots, step) * lr;
}

Tensor next(const AdamWOptions& o, double lr, const Tensor& p, const Tensor& g, Tensors& slots,
            double step) {
  return p * (1 - (lr * o.weight_decay)) - adam_direction(o, g, slots, step) * lr;
}

Tensor next(const LAMBOptions& o, double lr, const Tensor& p, const Tensor& g, Tensors& slots,
            double step) {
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

Tensor next(const RMSpropOptions& o, double lr, const Tensor& p, Tensor g, Tensors& slots,
            double /*step*/) {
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

Tensor next(const AdagradOptions& o, double lr, const Tensor& p, Tensor g, Tensors& slots,
            double step) {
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

/// The elements of an evaluated tensor in another shape, without a copy.
Tensor viewed_as(const Tensor& x, const Extents& shape) {
  return lazy::holding(lazy::value_of(x).viewed_as(x.dtype(), shape), x.state()->pin);
}

/// Vectors of any length get the same kernels, which then run as one batch.
Tensor flat(const Tensor& x) { return viewed_as(x, {x.size()}); }

}  // namespace

Optimizer::Optimizer(double lr, std::vector<std::string> slots, double initial)
    : slot_names_(std::move(slots)), initial_(initial) {
  set_lr(lr);
}

void Optimizer::set_lr(double lr) {
  expect_in("lr", lr);
  lr_ = lr;
}

std::vector<Tensors> Optimizer::slots_for(const Tensors& parameters,
                                          const Tensors& gradients) const {
  if (gradients.size() != parameters.size() ||
      (!slots_.empty() && slots_.size() != parameters.size())) {
    fail(ErrorCode::invalid_argument, "there are {} parameters, but {} gradients and state for {}",
         parameters.size(), gradients.size(), slots_.size());
  }
  std::vector<Tensors> slots = slots_;
  slots.resize(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    if (!is_float(parameter.dtype()))
      fail(ErrorCode::invalid_argument, "parameter {} is {}, not a float", i, parameter.dtype());
    expect_like(parameter, i, gradients[i], parameter.dtype(), "gradient");
    const DType wide = compute_type(parameter.dtype());  // half types keep f32 state
    while (slots[i].size() < slot_names_.size())
      slots[i].push_back(full_like(astype(parameter, wide), initial_));
    for (std::size_t slot = 0; slot < slot_names_.size(); ++slot) {
      Tensor& kept = slots[i][slot];
      expect_like(parameter, i, kept, wide, slot_names_[slot]);
      if (parameter.is_pinned() || kept.is_pinned()) kept = kept.to(parameter.device());
    }
  }
  return slots;
}

Tensors Optimizer::step(const Tensors& parameters, const Tensors& gradients, bool donate) {
  std::vector<Tensors> slots = slots_for(parameters, gradients);
  // Whatever can fail half-way runs first, since the update overwrites the state.
  Tensors operands = parameters;
  operands.insert(operands.end(), gradients.begin(), gradients.end());
  eval(operands);
  operands.clear();
  for (const Tensors& own : slots) operands.insert(operands.end(), own.begin(), own.end());
  eval(std::exchange(operands, {}));

  // Parameters of one kind share a trace, since recording each operation for each of them takes
  // longer than a GPU does to update them.
  std::map<std::tuple<DType, int64_t, const Allocator*>, lazy::Traced> traces;
  const Function update_one = [&](const Tensors& own) {
    const DType wide = compute_type(own[0].dtype());
    Tensors next(own.begin() + 2, own.end());
    const Tensor moved = update(astype(own[0], wide), astype(own[1], wide), next, steps_ + 1);
    return lazy::joined(std::move(next), {astype(moved, own[0].dtype())});
  };

  Tensors results;
  // The pending update alone keeps these alive, so it may overwrite them.
  std::vector<std::weak_ptr<lazy::State>> previous;
  std::vector<std::weak_ptr<lazy::State>> donors;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    for (Tensor& kept : slots[i]) previous.push_back((kept = flat(kept)).state());
    const Tensors own = lazy::joined({flat(parameters[i]), flat(gradients[i])}, slots[i]);
    donors.push_back(own[0].state());
    const auto kind = std::tuple(own[0].dtype(), own[0].size(), own[0].state()->pin);
    if (!traces.contains(kind)) traces.emplace(kind, lazy::trace(update_one, own));
    const lazy::Traced& traced = traces.at(kind);
    slots[i] = lazy::record(traced.recipe, lazy::joined(own, traced.hidden_operands()));
    results.push_back(slots[i].back());
    slots[i].pop_back();
  }
  for (const Tensor& parameter : parameters) {
    if (donate && parameter.state()->readers == 0) parameter.state()->value.reset();
  }
  const auto keep = [&] {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      for (Tensor& kept : slots[i]) kept = viewed_as(kept, parameters[i].shape());
    }
    if (!slot_names_.empty()) slots_ = slots;
  };
  const bool had_state = !std::exchange(slots_, {}).empty();
  try {
    eval(results);  // the new state is held, so it is computed too
  } catch (const Error&) {
    auto next = previous.begin();
    for (Tensors& own : slots) {
      for (Tensor& kept : own) kept = Tensor((next++)->lock());
    }
    if (had_state) keep();
    for (std::size_t i = 0; donate && i < parameters.size(); ++i) {
      parameters[i].state()->value =
          lazy::value_of(viewed_as(Tensor(donors[i].lock()), parameters[i].shape()));
    }
    throw;
  }
  keep();
  ++steps_;
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = viewed_as(results[i], parameters[i].shape());
  return results;
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  std::map<std::string, Tensor> state = {
      {"step", Tensor(Array::of_integers(DType::i64, {}, {steps_}))}};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    for (std::size_t slot = 0; slot < slot_names_.size(); ++slot)
      state.emplace(fmt::format("{}.{}", i, slot_names_[slot]), slots_[i][slot]);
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
  if (slot_names_.empty() && state.size() > 1)
    fail(ErrorCode::invalid_argument, "this optimizer keeps only 'step'");
  std::vector<Tensors> slots;
  while ((slots.size() * slot_names_.size()) + 1 < state.size()) {
    Tensors& own = slots.emplace_back();
    for (const std::string& name : slot_names_)
      own.push_back(entry(fmt::format("{}.{}", slots.size() - 1, name)));
  }
  slots_ = std::move(slots);
  steps_ = static_cast<int64_t>(steps);
}

template <typename Options>
Rule<Options>::Rule(const Options& options)
    : Optimizer(options.lr, slots_of(options), initial_value(options)), options_(options) {
  expect_in("weight_decay", options.weight_decay);
}

template <typename Options>
Tensor Rule<Options>::update(const Tensor& parameter, Tensor gradient, Tensors& slots,
                             int64_t step) const {
  return next(options_, lr(), parameter, gradient, slots, static_cast<double>(step));
}

template class Rule<SGDOptions>;
template class Rule<AdamOptions>;
template class Rule<AdamWOptions>;
template class Rule<LAMBOptions>;
template class Rule<RMSpropOptions>;
template class Rule<AdagradOptions>;

}  // namespace turnout::optim

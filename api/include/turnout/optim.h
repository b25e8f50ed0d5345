// The class and argument names, defaults and formulas of torch.optim; LAMB follows You et al.,
// "Large Batch Optimization for Deep Learning". A bad hyper-parameter is refused by name.
#pragma once

#include <functional>
#include <map>

#include "turnout/tensor.h"

namespace turnout::optim {

class StepGuard;

class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer();

  /// Computes and returns the new parameters. The state stays on their device. After an error it is
  /// as it was. With `donate` they overwrite the old ones, which cannot be used again.
  /// On a GPU it returns once the work is queued. If a gradient then fails, the step changes
  /// nothing, and the next read or step throws.
  /// The state follows `names`, which are distinct, or without them the parameters' positions.
  Tensors step(const Tensors& parameters, const Tensors& gradients, bool donate = false,
               const std::vector<std::string>& names = {});

  double lr() const { return lr_; }
  /// A new rate compiles nothing.
  void set_lr(double lr);

  /// How many steps it has taken or queued.
  int64_t steps() const { return steps_; }

  /// `step`, and each slot of each parameter under its name or position, as in `0.exp_avg`.
  std::map<std::string, Tensor> state_dict() const;
  /// The state moves to the parameters' device at the next step.
  void load_state_dict(const std::map<std::string, Tensor>& state);

 protected:
  /// `slots` names the tensors that are kept for each parameter; they start at `initial`.
  Optimizer(double lr, std::vector<std::string> slots, double initial = 0);
  /// Slots that keep their names keep their values.
  void set_slots(std::vector<std::string> slots, double initial);
  /// Returns the new parameter, and replaces its `slots`. `step` counts from 1. It is traced,
  /// so it cannot read their values.
  virtual Tensor update(const Tensor& parameter, Tensor gradient, Tensors& slots,
                        int64_t step) const = 0;

 private:
  /// Checks the arguments, and gives the state that suits them.
  std::vector<Tensors> slots_for(const Tensors& parameters, const Tensors& gradients,
                                 const std::vector<std::string>& names) const;
  Tensors step_sharded(const Tensors& parameters, const Tensors& gradients,
                       std::vector<Tensors> slots, const std::vector<std::string>& names);
  std::vector<Tensors> slots_named(const std::vector<std::string>& names) const;

  double lr_ = 0;
  std::vector<std::string> slot_names_;
  double initial_;
  std::vector<Tensors> slots_;      // by parameter
  std::vector<std::string> names_;  // of those parameters, if they have any
  mutable int64_t steps_ = 0;       // a queued one is taken off again if it does nothing
  std::unique_ptr<StepGuard> guard_;
};

struct SGDOptions {
  double lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0;
  bool nesterov = false;
};

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8, weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8, weight_decay = 1e-2;
};

struct LAMBOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-6, weight_decay = 0;
};

struct RMSpropOptions {
  double lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0;
  bool centered = false;
};

struct AdagradOptions {
  double lr = 1e-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0, eps = 1e-10;
};

/// All that `update` carries from one step to the next.
struct State {
  Tensor step;                           // how many have been taken
  std::map<std::string, Tensors> slots;  // each with a tensor for each parameter
};

struct Updated {
  Tensors parameters;
  State state;
};

/// The optimizer that `Options` configures.
template <typename Options>
class Rule : public Optimizer {
 public:
  explicit Rule(const Options& options = {});

  Options options() const;
  /// They count from the next step on.
  void set_options(const Options& options);

  /// The state before the first `update`.
  State init(const Tensors& parameters) const;
  /// One step as a pure function, so it works under `jit` and the other transforms. It gives the
  /// new parameters and state, and leaves the optimizer as it is.
  Updated update(const Tensors& parameters, const Tensors& gradients, const State& state,
                 const std::optional<Tensor>& rate = {}) const;

 protected:
  Tensor update(const Tensor& parameter, Tensor gradient, Tensors& slots,
                int64_t step) const override;

 private:
  Options options_;
};

using SGD = Rule<SGDOptions>;
using Adam = Rule<AdamOptions>;
using AdamW = Rule<AdamWOptions>;
using LAMB = Rule<LAMBOptions>;
using RMSprop = Rule<RMSpropOptions>;
using Adagrad = Rule<AdagradOptions>;

/// The 2-norm of all the elements of `tensors` together.
Tensor global_norm(const Tensors& tensors);
/// Scales all `gradients` by one factor, so that their `global_norm` is at most `max_norm`.
Tensors clip_by_global_norm(const Tensors& gradients, const Tensor& max_norm);

/// Gives a learning rate for the number of steps that have been taken. The names are Optax's.
using Schedule = std::function<Tensor(const Tensor& step)>;

/// A rate that goes from `init_value` to `end_value` in a straight line, and stays there.
Schedule linear_schedule(double init_value, double end_value, int64_t transition_steps,
                         int64_t transition_begin = 0);
/// A rate that falls along half a cosine to `alpha * init_value`, and stays there.
Schedule cosine_decay_schedule(double init_value, int64_t decay_steps, double alpha = 0);
/// A rate that rises in a straight line to `peak_value`, then falls along half a cosine.
/// `decay_steps` includes the warm-up.
Schedule warmup_cosine_decay_schedule(double init_value, double peak_value, int64_t warmup_steps,
                                      int64_t decay_steps, double end_value = 0);
/// A rate that is multiplied by `decay_rate` in each `transition_steps`: smoothly, or with
/// `staircase` at their end.
Schedule exponential_decay(double init_value, int64_t transition_steps, double decay_rate,
                           bool staircase = false);

}  // namespace turnout::optim

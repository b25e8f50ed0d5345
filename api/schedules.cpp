// Schedules of the learning rate.
#include <numbers>

#include "lazy/questions.h"
#include "ops/elementwise/promotion.h"
#include "turnout/optim.h"

namespace turnout::optim {
namespace {

void expect_steps(std::string_view name, int64_t steps) {
  require(steps > 0, "{} must be positive, found {}", name, steps);
}

/// From 0 to 1, in `steps` steps after `begin`.
Tensor progress(const Tensor& step, int64_t begin, int64_t steps) {
  return clip(to_compute_type(step - begin) / steps, 0, 1);
}

Tensor along_cosine(const Tensor& share, double first, double last) {
  return (cos(share * std::numbers::pi) + 1) * ((first - last) / 2) + last;
}

Tensor along_line(const Tensor& share, double first, double last) {
  return (1 - share) * first + share * last;
}

}  // namespace

Schedule linear_schedule(double init_value, double end_value, int64_t transition_steps,
                         int64_t transition_begin) {
  expect_steps("transition_steps", transition_steps);
  return [=](const Tensor& step) {
    return along_line(progress(step, transition_begin, transition_steps), init_value, end_value);
  };
}

Schedule cosine_decay_schedule(double init_value, int64_t decay_steps, double alpha) {
  expect_steps("decay_steps", decay_steps);
  return [=](const Tensor& step) {
    return along_cosine(progress(step, 0, decay_steps), init_value, alpha * init_value);
  };
}

Schedule warmup_cosine_decay_schedule(double init_value, double peak_value, int64_t warmup_steps,
                                      int64_t decay_steps, double end_value) {
  require(warmup_steps >= 0 && warmup_steps < decay_steps,
          "warmup_steps must be from 0 to below decay_steps, found {} and {}", warmup_steps,
          decay_steps);
  return [=](const Tensor& step) {
    return where(
        step < warmup_steps,
        along_line(progress(step, 0, std::max<int64_t>(warmup_steps, 1)), init_value, peak_value),
        along_cosine(progress(step, warmup_steps, decay_steps - warmup_steps), peak_value,
                     end_value));
  };
}

Schedule exponential_decay(double init_value, int64_t transition_steps, double decay_rate,
                           bool staircase) {
  expect_steps("transition_steps", transition_steps);
  require(decay_rate > 0, "decay_rate must be positive, found {}", decay_rate);
  return [=](const Tensor& step) {
    const Tensor power = staircase ? to_compute_type(floor_divide(step, transition_steps))
                                   : to_compute_type(step) / transition_steps;
    return exp(power * std::log(decay_rate)) * init_value;
  };
}

}  // namespace turnout::optim

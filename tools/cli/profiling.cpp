// Measures what `turnout profile` and the page report.
#include <algorithm>

#include "base/stopwatch.h"
#include "kernels/cache.h"
#include "planner/measure/calibration.h"
#include "tools/cli/profile.h"
#include "tools/cli/step_costs.h"

namespace turnout::tools {
namespace {

/// Calls `run` for `seconds`, and at least five times.
void repeat_for(double seconds, const std::function<void()>& run) {
  constexpr int most_runs = 1000;
  const Stopwatch clock;
  for (int i = 0; i < 5 || (i < most_runs && clock.milliseconds() < seconds * 1e3); ++i) run();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Profile profile_model(const ModelFlags& model, const InputFlags& inputs, double seconds) {
  const LoadedModel loaded = model.given(inputs).load();
  const Program& program = *loaded.program;
  const Plan& plan = program.plan();
  const std::vector<Array> arrays = inputs.read_or_draw(plan.inputs);
  program.warm_up(on_host(arrays));
  const Route& route = program.route_for(arrays);
  Profile profile{bind_symbols(plan, arrays), route.name};
  const Inspection inspection = inspect(model, inputs);
  StepCosts costs(inspection);
  for (const int device : route.devices) {
    const Device& used = *program.devices()[device];
    const Rates rates = calibrated_rates(used, kernels::Cache::default_folder());
    profile.roofs[plan.devices[device].name] = {rates.operations_per_second, rates.bytes_per_second,
                                                rates.operations_per_second * rates.wide_share};
    costs.add_device(plan.devices[device].name, used.target(), rates);
  }

  std::vector<double> whole;
  repeat_for(seconds / 2, [&] {
    const Stopwatch clock;
    program.run(arrays);
    whole.push_back(clock.milliseconds());
  });
  profile.median_ms = median(whole);

  Recorder& recorder = program.recorder();
  recorder.times_kernels = true;
  program.run(arrays);  // records the commands with their timers
  recorder.take_events();
  std::map<const Plan::Step*, std::vector<double>> times;
  std::vector<TimedStep> events;
  double began_us = 0;
  repeat_for(seconds / 2, [&] {
    began_us = recorder.now_us();
    program.run(arrays);
    events = recorder.take_events();
    std::map<const Plan::Step*, double> sums;
    for (const TimedStep& event : events) sums[event.step] += event.microseconds;
    for (const auto& [step, sum] : sums) times[step].push_back(sum);
  });

  std::ranges::sort(events, {},
                    [](const TimedStep& event) { return std::pair(event.start_us, event.step); });
  std::map<const Plan::Step*, std::size_t> positions;
  for (const TimedStep& event : events) {
    const Plan::Step& step = *event.step;
    ProfiledStep& launch = profile.timeline.emplace_back(
        costs.of(plan, step, event.predicted_nanoseconds, event.operations, event.bytes));
    launch.start_us = event.start_us - began_us;
    launch.microseconds = event.microseconds;
    const auto [position, is_first] = positions.try_emplace(&step, profile.steps.size());
    if (is_first) {
      profile.steps.emplace_back(launch).microseconds = median(times.at(&step));
      continue;
    }
    ProfiledStep& sum = profile.steps[position->second];
    ++sum.launches;
    sum.predicted_us += launch.predicted_us;
    sum.floor_us += launch.floor_us;
    sum.operations += launch.operations;
    sum.bytes += launch.bytes;
  }
  return profile;
}

}  // namespace turnout::tools

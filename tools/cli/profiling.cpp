// Measures what `turnout profile` and the page report.
#include <algorithm>

#include "base/stopwatch.h"
#include "kernels/cache.h"
#include "planner/measure/calibration.h"
#include "planner/selection/ranking.h"
#include "tools/cli/profile.h"
#include "tools/inspect/inspection.h"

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

/// By node and kernel, the rate of the unit that computes its types, as a multiple of that of f32.
using Units = std::map<std::pair<std::string, std::string>, double>;

void add_units(const Graph& graph, const std::string& device, const Target& target,
               const Rates& rates, Units& units) {
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::fused) {
      for (const auto& [role, inner] : node.subgraphs())
        add_units(inner, device, target, rates, units);
      continue;
    }
    const Planning& planned = node.planning();
    if (planned.device != device) continue;
    const Problem problem(node.body(), target);
    double share = byte_width(part_type(problem.types[0])) == 8 ? rates.wide_share : 1;
    if (const auto steps = problem.facts.find("dot_steps"); steps != problem.facts.end())
      share *= static_cast<double>(steps->second.value());
    if (const auto has = problem.facts.find("has_matrix_units");
        has != problem.facts.end() && has->second == 1)
      share = rates.matrix_share;
    // Of two groups with one name the faster unit counts, which keeps the floor a lower bound.
    double& known = units[{node.name, planned.kernel}];
    known = std::max(known, share);
  }
}

/// The least time for the step's arithmetic, or for its bytes at the rate of memory or the link.
double floor_us(const TimedStep& event, const Rates& rates, const Units& units) {
  const bool is_copy = event.step->kind == Plan::Kind::copy;
  const auto unit = units.find({event.step->node, event.step->contract});
  const double rate = rates.operations_per_second * (unit == units.end() ? 1 : unit->second);
  return 1e6 * std::max(static_cast<double>(event.operations) / rate,
                        static_cast<double>(event.bytes) /
                            (is_copy ? rates.link_bytes_per_second : rates.bytes_per_second));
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
  std::map<int, Rates> rates;
  std::map<int, Units> units;
  const Inspection inspection = inspect(model, inputs);
  for (const int device : route.devices) {
    const Rates& own = rates[device] =
        calibrated_rates(*program.devices()[device], kernels::Cache::default_folder());
    profile.roofs[plan.devices[device].name] = {own.operations_per_second, own.bytes_per_second,
                                                own.operations_per_second * own.wide_share};
    for (const Graph& graph : inspection.routes)
      add_units(graph, plan.devices[device].name, program.devices()[device]->target(), own,
                units[device]);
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
    const ProfiledStep& launch = profile.timeline.emplace_back(ProfiledStep{
        step.node, std::string(label_of(step)), plan.devices[step.device].name, 1,
        event.start_us - began_us, event.microseconds,
        static_cast<double>(event.predicted_nanoseconds) / 1e3,
        floor_us(event, rates.at(step.device), units[step.device]), event.operations, event.bytes});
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

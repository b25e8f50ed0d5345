#include "planner/measure/tune.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/cancellation.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "ir/collectives.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "kernels/routine.h"
#include "planner/measure/probe.h"
#include "planner/measure/records.h"
#include "planner/selection/composites.h"
#include "planner/selection/detours.h"
#include "planner/selection/ranking.h"

namespace turnout {
namespace {

/// A route that the formulas put further behind than this is not worth timing.
constexpr int64_t furthest_behind = 4;
/// Another schedule must beat the best so far by more than noise does.
constexpr double least_gain = 0.97;

/// The node alone, with the views and the constants that it reads.
Graph alone(const Graph& graph, const Node& node) {
  Graph result;
  GraphBuilder builder(result);
  const std::function<Value(Value)> bring = [&](Value value) {
    Node source = graph.node(value);
    if (source.op != Op::constant && !is_view(source.op))
      return builder.input(fmt::format("x{}", result.inputs().size()), graph.type(value));
    for (Value& input : source.inputs) input = bring(input);
    return result.add(std::move(source));
  };
  Values operands;
  for (const Value input : node.inputs) operands.push_back(bring(input));
  for (const Value output : inline_graph(result, node.body(), operands))
    result.add_output(fmt::format("y{}", result.outputs().size()), output);
  return result;
}

class Tuner {
 public:
  Tuner(Destination& destination, const CompileOptions& options)
      : destination_(destination), options_(options) {}

  /// Returns how many routes it has timed. The nodes that are predicted to take longest go first,
  /// and each gets its share of the time that is left.
  int tune(const Graph& graph) {
    collect(graph);
    std::vector<const Subject*> order;
    double weight = 0;
    for (const auto& [key, subject] : subjects_) {
      if (subject.routes.empty()) continue;
      order.push_back(&subject);
      weight += subject.nanoseconds;
    }
    std::ranges::sort(order, std::greater{}, &Subject::nanoseconds);
    Progress progress("tuning for " + destination_.name, std::ssize(order));
    const Stopwatch clock;
    for (const Subject* subject : order) {
      const double left = (1e3 * options_.tune_seconds) - clock.milliseconds();
      if (left <= 0) {
        log(LogLevel::info, "'{}' is not tuned, since the time is up", subject->name);
        continue;
      }
      with_context(subject->name, [&] { search(*subject, left * subject->nanoseconds / weight); });
      weight -= subject->nanoseconds;
      progress.advance();
    }
    return timed_routes_;
  }

 private:
  /// The nodes that have one key.
  struct Subject {
    std::string key, name;
    Graph graph;
    std::vector<const Contract*> routes;  // that are not measured yet
    bool has_rivals = false;
    double each = 0, nanoseconds = 0;  // as predicted, for one and for all
  };

  struct Trial {
    const Contract* contract;
    std::string schedule;
    std::size_t rank;              // among the contract's, by estimate
    std::unique_ptr<Probe> probe;  // null if the route turns out not to apply
  };

  void collect(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      if (node.op != Op::fused) {
        for (const auto& [role, inner] : node.subgraphs()) collect(inner);
        continue;
      }
      if (communicates(node)) continue;  // the other ranks would not join in
      const std::string key = Tunings::key_of(graph, node);
      const auto [entry, is_new] = subjects_.try_emplace(key, Subject{key, node.name});
      Subject& subject = entry->second;
      if (is_new) {
        subject.graph = alone(graph, node);
        find_routes(Problem(node.body(), destination_.target), subject);
      }
      subject.nanoseconds += subject.each;
      if (const Node* core = kernels::find_contraction(node.body()); !core || core->op != Op::conv)
        continue;
      for (const Detour& detour :
           find_detours(graph, node, destination_.target.backend, options_, {}, false)) {
        if (detour.cores.empty()) collect(detour.graph);
      }
    }
  }

  void find_routes(const Problem& problem, Subject& subject) const {
    const Backend backend = destination_.target.backend;
    if (std::ranges::any_of(problem.all_types, [&](DType dtype) {
          return options_.bindings.alternatives("map", {&dtype, 1}, backend).empty();
        }))
      return;
    Destination remaining = destination_;
    for (Choice next; (next = try_rank(problem, remaining, options_)).contract;) {
      const auto time =
          static_cast<double>(std::max<int64_t>(std::abs(typical_value(next.nanoseconds)), 1));
      if (subject.each != 0 && time > furthest_behind * subject.each) break;
      subject.has_rivals = subject.each != 0;
      if (subject.each == 0) subject.each = time;
      if (!destination_.tunings.find(subject.key, *next.contract))
        subject.routes.push_back(next.contract);
      remaining.barred[next.contract->name];
    }
  }

  Destination trying(const Contract& contract, const std::string& schedule) const {
    Destination forced = forcing(destination_, contract, options_.bindings);
    forced.tunings = {};
    forced.tunings.trial = schedule;
    return forced;
  }

  static void where_supported(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
    }
  }

  /// Each route's best estimate comes first, then each one's second best, and so on.
  std::vector<Trial> trials_for(const Subject& subject) const {
    std::vector<Trial> trials;
    for (const Contract* contract : subject.routes) {
      where_supported([&] {
        std::vector<std::string> schedules = candidate_schedules(
            subject.graph, *contract, trying(*contract, ""), favouring(*contract, options_));
        if (schedules.empty()) schedules.push_back(contract->entry);
        for (std::size_t i = 0; i < schedules.size(); ++i)
          trials.push_back({contract, schedules[i], i});
      });
    }
    std::ranges::sort(trials, {}, &Trial::rank);
    return trials;
  }

  void load(const Subject& subject, Trial& trial) const {
    const Contract& contract = *trial.contract;
    where_supported([&] {
      trial.probe = std::make_unique<Probe>(subject.graph, trying(contract, trial.schedule),
                                            favouring(contract, options_));
      if (!trial.probe->uses(contract.name)) trial.probe.reset();
    });
  }

  void search(const Subject& subject, double milliseconds) {
    const Stopwatch clock;
    std::vector<Trial> trials = trials_for(subject);
    if (trials.size() == 1 && !subject.has_rivals) return;
    const std::size_t at_once =
        std::max<std::size_t>(std::thread::hardware_concurrency(), 2 * subject.routes.size());
    std::vector<DeviceArray> inputs;
    for (std::span rest(trials);
         !rest.empty() && (rest.size() == trials.size() || clock.milliseconds() < milliseconds);) {
      const std::span batch = rest.first(std::min(at_once, rest.size()));
      rest = rest.subspan(batch.size());
      parallel_for(batch.size(), [&](std::size_t i) { load(subject, batch[i]); });
      for (Trial& trial : batch) {
        stop_if_cancelled();
        if (!trial.probe) continue;
        for (const auto& [name, type] :
             inputs.empty() ? subject.graph.input_ports() : std::vector<Port>{})
          inputs.push_back(trial.probe->filler(type.dtype, typical_extents(type.shape)));
        try {
          keep(subject, trial, std::exchange(trial.probe, nullptr)->step_seconds(inputs));
        } catch (const Error& error) {
          // A node alone may not show what its open sizes are, or need them to be related.
          if (error.code() != ErrorCode::invalid_argument) throw;
          return log(LogLevel::info, "'{}' is not tuned: {}", subject.name, error.what());
        }
      }
    }
  }

  void keep(const Subject& subject, const Trial& trial, double seconds) {
    const Tuning tuning{trial.schedule, std::llround(seconds * 1e9)};
    log(LogLevel::info, "'{}' by {} with the schedule {}: {} ns", subject.name,
        trial.contract->name, trial.schedule, tuning.nanoseconds);
    const std::optional<Tuning> best = destination_.tunings.find(subject.key, *trial.contract);
    timed_routes_ += best ? 0 : 1;
    if (!best || static_cast<double>(tuning.nanoseconds) <
                     least_gain * static_cast<double>(best->nanoseconds))
      destination_.tunings.add(subject.key, *trial.contract, tuning);
  }

  Destination& destination_;
  const CompileOptions& options_;
  std::map<std::string, Subject> subjects_;
  int timed_routes_ = 0;
};

int tune_on(const Graph& graph, Destination& destination, const CompileOptions& options) {
  if (!destination.device)
    fail(ErrorCode::invalid_argument, "tuning needs the device, and {} is only a target",
         destination.name);
  const int timed_routes =
      Tuner(destination, options).tune(optimize(graph, {&destination, 1}, options));
  if (timed_routes == 0) return 0;
  try {
    destination.tunings.write(Records(*destination.device, options.cache_folder),
                              destination.target.limits.units);
  } catch (const Error& error) {
    log(LogLevel::warning, "the tuned times are not kept: {}", error.what());
  }
  return timed_routes;
}

}  // namespace

int tune(const Graph& graph, std::span<Destination> destinations, const CompileOptions& options) {
  int timed_routes = 0;
  for (Destination& destination : destinations)
    timed_routes += tune_on(graph, destination, options);
  return timed_routes;
}

}  // namespace turnout

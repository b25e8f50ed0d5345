#include "planner/measure/tune.h"

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "kernels/routine.h"
#include "planner/measure/probe.h"
#include "planner/measure/records.h"
#include "planner/selection/composites.h"
#include "planner/selection/cost.h"
#include "planner/selection/ranking.h"

namespace turnout {
namespace {

/// A route that the formulas put further behind than this is not worth timing.
constexpr int64_t furthest_behind = 4;
/// Another tile shape must beat the generator's own by more than noise does.
constexpr double least_gain = 0.97;

bool has_fixed_sizes(const Graph& graph) {
  return std::ranges::all_of(graph.nodes(),
                             [](const Node& node) { return is_static(node.type().shape); });
}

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

  int timed_routes() const { return timed_routes_; }

  void tune_nodes(const Graph& graph) {
    Progress progress("tuning for " + destination_.name,
                      std::ranges::count(graph.nodes(), Op::fused, &Node::op));
    for (const Node& node : graph.nodes()) {
      if (node.op == Op::fused) {
        with_context(describe(node), [&] { tune_node(graph, node); });
        progress.advance();
        continue;
      }
      for (const auto& [role, inner] : node.subgraphs()) tune_nodes(inner);
    }
  }

 private:
  struct Trial {
    const Contract* contract;
    int tile;
    std::unique_ptr<Probe> probe;  // null if the route turns out not to apply
    double seconds = INFINITY;
  };

  std::vector<const Contract*> leading_routes(const Problem& problem) const {
    const Backend backend = destination_.target.backend;
    if (std::ranges::any_of(problem.all_types, [&](DType dtype) {
          return options_.bindings.alternatives("map", {&dtype, 1}, backend).empty();
        }))
      return {};
    Destination remaining = destination_;
    std::vector<const Contract*> routes;
    int64_t least = 0;
    for (Choice next; (next = try_rank(problem, remaining, options_)).contract;) {
      if (routes.empty()) least = next.nanoseconds.value();
      if (next.nanoseconds.value() > furthest_behind * std::abs(least)) break;
      routes.push_back(next.contract);
      remaining.barred[next.contract->name];
    }
    return routes;
  }

  std::vector<Trial> trials_for(const Graph& body, const std::string& key) const {
    const std::vector<const Contract*> routes = leading_routes(Problem(body, destination_.target));
    std::vector<Trial> trials;
    for (const Contract* contract : routes) {
      const int tiles = contract->user_kernel ? 1 : kernels::tile_shapes(contract->entry);
      if ((tiles == 1 && routes.size() == 1) || destination_.tunings.find(key, *contract)) continue;
      for (int tile = 0; tile < tiles; ++tile) trials.push_back({contract, tile});
    }
    return trials;
  }

  void load(const Graph& graph, Trial& trial) const {
    Destination forced = forcing(destination_, *trial.contract, options_.bindings);
    forced.tunings = {};
    forced.tunings.default_tile = trial.tile;
    try {
      trial.probe = std::make_unique<Probe>(graph, forced, favouring(*trial.contract, options_));
      if (!trial.probe->uses(trial.contract->name)) trial.probe.reset();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
    }
  }

  /// Shapes and routes often come to the same code, which is then timed once.
  static const Trial& first_alike(std::span<const Trial> trials, const Trial& trial) {
    const auto code_of = [](const Trial& one) {
      return std::span(one.probe->program().plan().code);
    };
    const auto text_of = [](const Plan::Code& code) {
      return std::pair(code.bytes.text(), code.traits);
    };
    const auto is_generated = [](const Trial& one) {
      return one.contract->fuses_epilogue && kernels::tile_shapes(one.contract->entry) > 1;
    };
    return *std::ranges::find_if(trials, [&](const Trial& other) {
      if (!is_generated(trial) || !is_generated(other))
        return &other == &trial;  // a library has no code
      return std::ranges::equal(code_of(other), code_of(trial), {}, text_of, text_of);
    });
  }

  static void time(const Graph& graph, std::vector<Trial>& trials) {
    std::vector<DeviceArray> inputs;
    for (const auto& [name, type] : graph.input_ports())
      inputs.push_back(trials[0].probe->filler(type.dtype, evaluate(type.shape)));
    // They take turns, so that a burst of other work does not fall on one alone.
    for (int round = 0; round < 3; ++round) {
      for (Trial& trial : trials) {
        stop_if_cancelled();
        const Trial& first = first_alike(trials, trial);
        trial.seconds = &first == &trial
                            ? std::min(trial.seconds, trial.probe->seconds(inputs, 0.002))
                            : first.seconds;
      }
    }
  }

  void tune_node(const Graph& graph, const Node& node) {
    const Graph& body = node.body();
    const std::string key = Tunings::key_of(graph, node);
    if (!seen_.insert(key).second) return;
    const Graph single = alone(graph, node);
    if (!has_fixed_sizes(single)) {
      log(LogLevel::info, "'{}' is not tuned, since its sizes are not fixed", node.name);
      return;
    }
    std::vector<Trial> trials = trials_for(body, key);
    parallel_for(trials.size(), [&](std::size_t i) { load(single, trials[i]); });
    std::erase_if(trials, [](const Trial& trial) { return !trial.probe; });
    if (trials.empty()) return;
    time(single, trials);

    const int64_t submission = price_submission(destination_).value();
    for (const Trial& trial : trials) {
      const int64_t whole = std::llround(trial.seconds * 1e9);
      const Tuning tuning{trial.tile, std::max(whole - submission, whole / 8)};
      log(LogLevel::info, "'{}' by {} with tile shape {}: {} ns", node.name, trial.contract->name,
          trial.tile, tuning.nanoseconds);
      const std::optional<Tuning> best = destination_.tunings.find(key, *trial.contract);
      timed_routes_ += best ? 0 : 1;
      if (!best ||
          static_cast<double>(tuning.nanoseconds) <
              static_cast<double>(best->nanoseconds) * (best->tile == 0 ? least_gain : 1)) {
        destination_.tunings.add(key, *trial.contract, tuning);
      }
    }
  }

  Destination& destination_;
  const CompileOptions& options_;
  std::set<std::string> seen_;
  int timed_routes_ = 0;
};

int tune_on(const Graph& graph, Destination& destination, const CompileOptions& options) {
  if (!destination.device)
    fail(ErrorCode::invalid_argument, "tuning needs the device, and {} is only a target",
         destination.name);
  Tuner tuner(destination, options);
  tuner.tune_nodes(optimize(graph, {&destination, 1}, options));
  if (tuner.timed_routes() == 0) return 0;
  try {
    destination.tunings.write(Records(*destination.device, options.cache_folder),
                              destination.target.limits.units);
  } catch (const Error& error) {
    log(LogLevel::warning, "the tuned times are not kept: {}", error.what());
  }
  return tuner.timed_routes();
}

}  // namespace

int tune(const Graph& graph, std::span<Destination> destinations, const CompileOptions& options) {
  int timed_routes = 0;
  for (Destination& destination : destinations)
    timed_routes += tune_on(graph, destination, options);
  return timed_routes;
}

}  // namespace turnout

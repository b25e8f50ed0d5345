#include "planner/compile.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "kernels/cache.h"
#include "kernels/lower.h"
#include "kernels/user/user_kernel.h"
#include "planner/memory/packing.h"
#include "planner/placement/routes.h"
#include "planner/plan/outline.h"
#include "planner/plan/plan_builder.h"
#include "planner/selection/composites.h"

namespace turnout {
namespace {

/// Returns how many kernels were not in the cache.
int compile_kernels(PlanDraft& draft, const kernels::Cache& cache) {
  std::atomic<int> compiled = 0;
  Progress progress("compiling kernels", std::ssize(draft.sources));
  parallel_for(draft.sources.size(), [&](std::size_t i) {
    const Plan::Code& wanted = draft.plan.code[i];
    const Target target = kernels::target_for(*draft.targets[wanted.device], wanted.traits);
    std::optional<Bytes> code = cache.find(draft.sources[i], target);
    if (!code) {
      code = Bytes::copy_of(kernels::build_kernel(draft.sources[i], target));
      cache.store(draft.sources[i], target, code->text());
      ++compiled;
    }
    draft.plan.code[i].bytes = *code;
    progress.advance();
  });
  return compiled;
}

}  // namespace

RoutedGraph optimize_and_route(Graph graph, std::span<const Destination> candidates,
                               const CompileOptions& options) {
  const Progress progress("optimizing and routing");
  RoutedGraph routed{Machine(candidates, options)};
  graph = optimize(std::move(graph), candidates, options);
  routed.routes = choose_routes(graph, routed.machine, options);
  return routed;
}

Compilation compile(Graph graph, std::span<const Destination> candidates,
                    const CompileOptions& options) {
  Stopwatch clock;
  const auto lap = [&](std::string_view stage) {
    log(LogLevel::info, "{}: {:.1f} ms", stage, std::exchange(clock, {}).milliseconds());
  };
  RoutedGraph routed = optimize_and_route(std::move(graph), candidates, options);

  lap("passes and routing");
  PlanDraft draft = draft_plan(routed.routes, routed.machine, options);
  lap("generating kernels");
  const int compiled = compile_kernels(draft, kernels::Cache(options.cache_folder));
  lap(fmt::format("compiling {} of {} kernels", compiled, draft.sources.size()));
  for (const Graph& route : routed.routes) {
    if (options.outlines) draft.plan.outlines.push_back(Bytes::copy_of(outline_of(route, draft)));
  }
  std::vector<Packing> packings;
  for (const auto& [source, value, panel] : draft.constants)
    packings.emplace_back(*source, value, panel);
  routed.routes.clear();  // they hold every weight
  draft.plan.constants = pack_constants(std::move(packings));
  lap("packing constants");
  validate(draft.plan);
  return {std::move(draft.plan), compiled};
}

}  // namespace turnout

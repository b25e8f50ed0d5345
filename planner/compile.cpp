#include "planner/compile.h"

#include "base/abandon.h"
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
  struct Kernel {
    std::size_t position;
    std::string source;
    Target target;
    Bytes code;
  };
  std::vector<std::optional<Bytes>> cached(draft.sources.size());
  const auto target_of = [&](std::size_t i) {
    const Plan::Code& wanted = draft.plan.code[i];
    return kernels::target_for(*draft.targets[wanted.device], wanted.traits);
  };
  parallel_for(cached.size(),
               [&](std::size_t i) { cached[i] = cache.find(draft.sources[i], target_of(i)); });
  const auto missing = std::make_shared<std::vector<Kernel>>();
  for (std::size_t i = 0; i < cached.size(); ++i) {
    if (const std::optional<Bytes>& code = cached[i]) {
      draft.plan.code[i].bytes = *code;
    } else {
      missing->push_back({i, draft.sources[i], target_of(i)});
    }
  }
  if (missing->empty()) return 0;
  // LLVM cannot be interrupted. A kernel that it has begun still reaches the cache.
  finish_or_abandon([missing, cache](const std::atomic<bool>& is_abandoned) {
    Progress progress("compiling kernels", std::ssize(*missing));
    parallel_for(missing->size(), [&](std::size_t i) {
      if (is_abandoned) return;
      auto& [position, source, target, code] = (*missing)[i];
      code = Bytes::copy_of(kernels::build_kernel(source, target));
      cache.store(source, target, code.text());
      progress.advance();
    });
  });
  for (const Kernel& kernel : *missing) draft.plan.code[kernel.position].bytes = kernel.code;
  return static_cast<int>(missing->size());
}

}  // namespace

RoutedGraph optimize_and_route(Graph graph, std::span<const Destination> candidates,
                               const CompileOptions& options, const AfterPass& after_pass) {
  const Progress progress("optimizing and routing");
  RoutedGraph routed{Machine(candidates, options)};
  graph = optimize(std::move(graph), candidates, options, after_pass);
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
  for (const auto& [source, value, panels] : draft.constants)
    packings.emplace_back(*source, value, panels);
  routed.routes.clear();  // they hold every weight
  draft.plan.constants = pack_constants(std::move(packings));
  lap("packing constants");
  validate(draft.plan);
  return {std::move(draft.plan), compiled};
}

}  // namespace turnout

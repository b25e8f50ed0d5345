#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace turnout {

std::span<const Pass> pipeline() {
  static constexpr auto passes = std::to_array<Pass>({
      {"unplan", unplan},
      {"fold", fold_constants},
      {"cse", eliminate_common_subexpressions},
      {"recognise", recognise_composites},
      {"simplify", simplify},
      {"fold-simplified", fold_constants},
      {"batch-norm", fold_batch_norm},
      {"decompose", decompose},
      {"split-reductions", split_reductions},
      {"simplify-primitives", simplify},
      {"fold-primitives", fold_constants},
      {"cse-primitives", eliminate_common_subexpressions},
      {"materialize", materialize_views},
      {"fuse", fuse},
  });
  return passes;
}

Graph run_pipeline(Graph graph, std::string_view last) {
  verify(graph);
  for (const Pass& pass : pipeline()) {
    const Stopwatch clock;
    graph = eliminate_dead_code(pass.run(graph));
    verify(graph);
    log(LogLevel::debug, "{}: {} nodes, {:.1f} ms", pass.name, graph.nodes().size(),
        clock.milliseconds());
    if (pass.name == last) break;
  }
  return graph;
}

}  // namespace turnout

#include <algorithm>
#include <array>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/picks.h"

namespace turnout {
namespace {

Graph run_throughout(const Pass& pass, const Graph& source) {
  Graph graph = eliminate_dead_code(pass.run(source));
  if (std::ranges::none_of(graph.nodes(), is_control)) return graph;
  return rewrite(graph, [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (!is_control(node)) return std::nullopt;
    bool is_unchanged = true;
    Node changed = with_subgraphs(node, [&](const Graph& inner) {
      Graph result = run_throughout(pass, inner);
      is_unchanged &= result.is_unchanged_from(inner);
      return result;
    });
    if (is_unchanged) return std::nullopt;
    return add_node(builder.graph(), std::move(changed));
  });
}

Graph run_passes(Graph graph, std::span<const Pass> passes) {
  for (const Pass& pass : passes) graph = run_pass(pass, graph);
  return graph;
}

/// How many passes there are up to and including the one called `name`; all, if none is.
std::size_t count_through(std::string_view name) {
  const std::span<const Pass> passes = pipeline();
  const std::size_t position = std::ranges::find(passes, name, &Pass::name) - passes.begin();
  return std::min(position + 1, passes.size());
}

}  // namespace

std::span<const Pass> pipeline() {
  static constexpr auto passes = std::to_array<Pass>({
      {"unplan", unplan},
      {"drop-rules", drop_rules},
      {"partition", partition},
      {"collectives", schedule_collectives},
      {"roll", roll_repeats},
      {"shorten-views", shorten_views},
      {"lower-loops", lower_loops},
      {"enter", enter_subgraphs},
      {"expand-weights", expand_weights},
      {"fold", fold_constants},
      {"uniform", shrink_uniform_constants},
      {"slices", slice_at_regular_indices},
      {"cse", eliminate_common_subexpressions},
      {"recognise", recognise_composites},
      {"attention", recognise_attention},
      {"widen-sums", widen_sums},
      {"simplify", simplify},
      {"fold-simplified", fold_constants},
      {"batch-norm", fold_batch_norm},
      {"upsampling", fold_upsampling},
      {"bands", recognise_bands},
      {"group-norms", spell_group_norms},
      {"decompose", decompose},
      {"cse-decomposed", eliminate_common_subexpressions},
      {"split-reductions", split_reductions},
      {"simplify-primitives", simplify},
      {"fold-primitives", fold_constants},
      {"cse-primitives", eliminate_common_subexpressions},
      {"enter-views", enter_subgraphs},
      {"materialize", materialize_views},
      {"fuse-loops", fuse_loops},
      {"pair-attention", pair_attention},
      {"picks", prepare_picks},
      {"fuse", fuse},
  });
  return passes;
}

Graph run_pass(const Pass& pass, const Graph& graph) {
  stop_if_cancelled();
  const Stopwatch clock;
  Graph result = run_throughout(pass, graph);
  if (!result.is_unchanged_from(graph)) verify(result);
  log(LogLevel::debug, "{}: {} nodes, {:.1f} ms", pass.name, result.nodes().size(),
      clock.milliseconds());
  return result;
}

Graph run_pipeline(Graph graph, std::string_view last) {
  verify(graph);
  return run_passes(std::move(graph), pipeline().first(count_through(last)));
}

Graph resume_pipeline(Graph graph, std::string_view done) {
  return run_passes(std::move(graph), pipeline().subspan(count_through(done)));
}

}  // namespace turnout

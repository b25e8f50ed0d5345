// Each pass takes a graph and returns one that computes the same. pipeline.cpp has their order.
#pragma once

#include <span>

#include "ir/graph.h"

namespace turnout {

/// Removes what an earlier compilation added, so that a dump of any stage compiles again.
Graph unplan(const Graph& graph);
/// Replaces each `derivative` by its results, since only the transforms need its rule.
Graph drop_rules(const Graph& graph);

/// Makes this rank's graph of one with sharded values. Its inputs and outputs are whole.
Graph partition(const Graph& graph);
/// Joins small all-reduces, and starts each collective as early as their order allows.
Graph schedule_collectives(const Graph& graph);

/// Makes a `for` of a long run of the same elementwise nodes, which then compiles as one pass does.
Graph roll_repeats(const Graph& graph);

/// Cuts a very long chain of views with a Contiguize, since each reader of a view walks its chain.
Graph shorten_views(const Graph& graph);
/// Spells each `for` as a counted `while` that reads and writes rows in place.
Graph lower_loops(const Graph& graph);

/// Moves constants and views into the subgraphs that use them, where they fold and fuse, and
/// replaces an `if` whose condition is known by its branch.
Graph enter_subgraphs(const Graph& graph);

/// Dequantizes constant 8-bit weights, for which `fold_constants` would take seconds.
Graph expand_weights(const Graph& graph);
/// Computes what depends only on constants and sizes.
Graph fold_constants(const Graph& graph);
Graph eliminate_common_subexpressions(const Graph& graph);
Graph eliminate_dead_code(Graph graph);
/// Makes one number of a constant operand that holds the same throughout.
Graph shrink_uniform_constants(const Graph& graph);
/// Makes a slice of a gather whose indices are evenly spaced, and a concat of such a scatter.
Graph slice_at_regular_indices(const Graph& graph);
/// Finds layer norm, softmax and GELU where an exporter spelled them in primitives.
Graph recognise_composites(const Graph& graph);
/// Finds attention in the same way.
Graph recognise_attention(const Graph& graph);
/// Turns an attention's constant or generated mask into a window, where it hides all but a band.
Graph recognise_bands(const Graph& graph);
/// Keeps in f32 the sums of half types that would pass through memory: those of a scatter, and a
/// statistic such as a variance until it is applied.
Graph widen_sums(const Graph& graph);
/// Removes operations that do nothing, and moves views past the operations that follow them, where
/// they cancel. That keeps a convolutional network channels-last from end to end.
Graph simplify(const Graph& graph);
/// Spells a group norm of an image with its channels last so that it reads them in that order.
Graph spell_group_norms(const Graph& graph);
/// Moves a constant scale for each channel into the weights before it, and joins the biases.
Graph fold_batch_norm(const Graph& graph);
/// Has a convolution read an image as it was before a Resize repeated its pixels, and makes a
/// view of any other such Resize.
Graph fold_upsampling(const Graph& graph);
/// Spells in primitives the composites that the general schedules run as fast as a special one.
Graph decompose(const Graph& graph);
/// The same, with every convolution in groups and every real or multi-axis `fft` too.
Graph decompose_fully(const Graph& graph);
/// Reduces or scans a few long rows in stages, so that the first has work for every thread. It
/// leaves a scan that `is_long_scan`.
Graph split_reductions(const Graph& graph);
/// Adds a Contiguize where no kernel could do without: before a reshape that strides cannot
/// express on its way into a contraction, on an output that has no buffer of its own, and
/// on the first state of a loop, which the loop overwrites. A transposed view that is read many
/// times gets one too.
Graph materialize_views(const Graph& graph);
/// Puts a result of attention right after its companion, so that one kernel computes both.
Graph pair_attention(const Graph& graph);
/// Gathers all computation into `fused` nodes, each of which becomes one routine.
Graph fuse(const Graph& graph);

/// Makes one kernel of a counted loop whose state is updated element by element.
Graph fuse_loops(const Graph& graph);

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
};

std::span<const Pass> pipeline();

/// One stage of `run_pipeline`.
Graph run_pass(const Pass& pass, const Graph& graph);

/// Runs the pipeline up to and including the pass called `last`, or all of it. Each pass also runs
/// on the subgraphs of control flow. The graph is verified, and cleared of dead code, after each.
Graph run_pipeline(Graph graph, std::string_view last = {});
/// Runs the passes that follow the one called `done`.
Graph resume_pipeline(Graph graph, std::string_view done);

}  // namespace turnout

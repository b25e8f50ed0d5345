// Moves the matrix work of an f32 graph to a half type. Unlike the passes, this changes results.
#pragma once

#include "ir/builder.h"

namespace turnout {

/// Throws unless `half` is f16 or bf16.
void check_compute_type(DType half);

/// Rounds the f32 operands of products, convolutions and attention to `half`. All else stays f32.
Graph round_products(const Graph& graph, DType half);

/// The same for a whole model, after the passes that need its weights in f32 or its operations as
/// they were written.
Graph with_compute_type(Graph graph, DType half);

/// Joins the products of one value with several constant matrices, and their biases.
Graph merge_sibling_products(const Graph& graph);

/// The convolution `node` with its channels made a multiple of 8, as matrix units read them.
Value widen_channels(GraphBuilder& builder, Node node);

}  // namespace turnout

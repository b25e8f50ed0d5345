// Which graphs need random numbers, and how the streams reach their nodes.
#pragma once

#include "formats/onnx/scope.h"

namespace turnout::onnx {

/// Whether a node of `graph`, of its subgraphs or of the functions that it calls may be random.
bool may_draw(const ModelProto& model, const GraphProto& graph);

// These make the `streams` and the `place` of a Context.
Value streams_in_run(GraphBuilder& builder, Value draws);
Value streams_in_pass(GraphBuilder& builder, Value streams, Value pass);
uint64_t random_place(uint64_t around, int64_t position);

}  // namespace turnout::onnx

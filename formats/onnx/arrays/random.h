#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// Whether a node of `graph`, of its subgraphs or of the functions that it calls may be random.
bool may_draw(const ModelProto& model, const GraphProto& graph);

// These make the `streams` and the `place` of a Context.
Value streams_in_run(const Term& draws);
Value streams_in_pass(const Term& streams, Value pass);
uint64_t random_place(uint64_t around, int64_t position);

/// A u64 for this node, run and pass. With a seed, it is the same whenever the model is loaded.
Term random_key(GraphBuilder& builder, const Call& call, std::optional<uint64_t> seed);
/// In [0, 1) and in the compute type, with no more bits than `type` has, so that none rounds to 1.
Term unit_uniform(const Term& key, const TensorType& type);

}  // namespace turnout::onnx

#pragma once

#include "formats/onnx/operators.h"
#include "ops/random/distributions.h"

namespace turnout::onnx {

/// Whether a node of `graph`, of its subgraphs or of the functions that it calls may be random.
bool may_draw(const ModelProto& model, const GraphProto& graph);

// These make the `streams` and the `place` of a Context.
Value streams_in_run(GraphBuilder& builder, Value draws);
Value streams_in_pass(GraphBuilder& builder, Value streams, Value pass);
uint64_t random_place(uint64_t around, int64_t position);

/// A u64 for this node, run and pass. With a seed, it is the same whenever the model is loaded.
Tensor random_key(const Call& call, std::optional<uint64_t> seed);
/// In [0, 1) and in the compute type.
Tensor unit_uniform(const Tensor& key, const TensorType& type);

}  // namespace turnout::onnx

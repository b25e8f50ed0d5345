// Calls that involve other ranks. Which tensors a program reads may differ from rank to rank, so a
// call that communicates cannot wait for a read. It is made when it is recorded, or else is kept
// among the effects of the function that is being traced.
//
// A traced function sees whole tensors. Only outside all transforms is a call with sharded operands
// replaced by this rank's share of it.
#pragma once

#include "lazy/state.h"

namespace turnout::lazy {

/// Whether this process has joined a job. No call involves other ranks until then.
bool has_ranks();
/// With nominal figures for the link under the option `deterministic`.
Ranks present_job();

bool is_sharded(const Tensor& x);
/// What this rank holds of it.
const Tensor& part_of(const Tensor& x);
/// A tensor of `type` that lies as `sharding` says.
Tensor sharded(Type type, Sharding sharding);
/// `x`, which is sharded, with another part of the same shape.
Tensor with_part(const Tensor& x, Tensor part);

/// The whole of `x`, with a value, even while a function is being traced.
Tensor gathered(const Tensor& x);
/// Records a `shard`.
Tensor reshard(const Tensor& x, op::Becomes becomes, int64_t axis = 0, int64_t length = 0,
               int64_t chunk = 1);

Tensors record_among_ranks(RecipePointer recipe, Tensors operands, Shape integers,
                           const Provenance* provenance);

}  // namespace turnout::lazy

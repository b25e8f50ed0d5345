// The operations that involve other processes. A collective is one call into MPI or NCCL, and works
// along a first axis with one entry a rank. `shard` only says how a value lies, and
// passes/distributed/partition.h replaces it.
#pragma once

#include "ir/graph.h"

namespace turnout {

/// Throws if the operand does not suit it.
TensorType infer_collective(const Node& node, TensorType operand, std::vector<Requirement>& needs);
TensorType infer_shard(const Node& node, TensorType operand, std::vector<Requirement>& needs);

/// Whether it is a collective or holds one. Other ranks then wait for it, so it is never dropped,
/// merged or repeated.
bool communicates(const Node& node);
/// Whether it is a `shard` or holds one.
bool shards(const Node& node);

/// The elements of an axis of `length` that `rank` holds, if each takes `chunk` of them in turn.
struct Share {
  Share(int64_t length, int64_t chunk, int64_t rank);

  int64_t start, count;
};

}  // namespace turnout

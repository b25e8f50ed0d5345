// Several processes that `mpirun` or `srun` has started, each of which is called a rank.
#pragma once

#include "turnout/tensor.h"

namespace turnout::distributed {

enum class Reduction : std::uint8_t { sum, mean, min, max };

/// The cost of a message between two ranks.
struct Link {
  double latency_seconds = 0;
  double bytes_per_second = 0;
};

/// All the ranks of the job. They must call its collectives in the same order, with the same shapes
/// and types. Outside a transform, a collective runs when it is called.
class World {
 public:
  int rank = 0;
  int size = 1;
  /// As `init` measured it. It is the same on all ranks.
  Link link;

  /// Combines the ranks' tensors element by element, and gives the result to all.
  Tensor all_reduce(const Tensor& x, Reduction reduction = Reduction::sum) const;
  /// Small tensors travel together. The last goes first, as gradients become ready in that order.
  Tensors all_reduce(const Tensors& tensors, Reduction reduction = Reduction::sum) const;
  /// Joins the ranks' tensors along `axis`. Scalars give a vector.
  Tensor all_gather(const Tensor& x, int64_t axis = 0) const;
  /// Sums the ranks' tensors, and gives each rank its part along `axis`, as `shard` would cut it.
  Tensor reduce_scatter(const Tensor& x, int64_t axis = 0) const;
  /// Cuts `x` evenly along `split_axis`, sends piece i to rank i, and joins what arrives along
  /// `concat_axis`.
  Tensor all_to_all(const Tensor& x, int64_t split_axis = 0, int64_t concat_axis = 0) const;
  /// Gives all ranks the tensor of `root`. Theirs only lend their shape, type and device.
  Tensor broadcast(const Tensor& x, int root = 0) const;
  /// Returns once all ranks have called it.
  void barrier() const;

  /// The same tensor, of which each rank keeps only its part along `axis`. Parts are as even as a
  /// `multiple` of elements allows, and the last ones may be short or empty. Operations on it add
  /// the collectives that they need. They take each unsharded operand to be the same on all ranks,
  /// as `x` must be.
  Tensor shard(const Tensor& x, int64_t axis = 0, int64_t multiple = 1) const;
  /// The same tensor, whole on each rank. Reading a sharded tensor does this too.
  Tensor gather(const Tensor& x) const;
  /// This rank's part along `axis`, as an ordinary tensor. Without an axis, what this rank holds.
  Tensor local(const Tensor& x, std::optional<int64_t> axis = {}) const;
  /// The sharded tensor of which this rank has `part`. Without its whole `length` along `axis`, the
  /// ranks tell each other their sizes, which a traced function cannot do.
  Tensor assemble(const Tensor& part, int64_t axis = 0, std::optional<int64_t> length = {}) const;
  /// The axis along which `x` is sharded, if it is.
  std::optional<int64_t> sharded_axis(const Tensor& x) const;
};

/// Joins the job, or gives the same world again. With no launcher the world has one rank, and needs
/// no MPI. A collective fails once it has waited `timeout` seconds for another rank, 600 at first.
World init(std::optional<double> timeout = {});

}  // namespace turnout::distributed

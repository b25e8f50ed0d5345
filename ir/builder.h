#pragma once

#include <optional>

#include "ir/graph.h"

namespace turnout {

/// Adds operations to a graph with NumPy's conventions: operands broadcast, and an axis may count
/// from the end. Arithmetic on small integer constants and sizes is folded at once, so that
/// `known_sizes` can read a shape that a model computes.
class GraphBuilder {
 public:
  explicit GraphBuilder(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  /// Names the nodes that are added from now on.
  void set_name(std::string name) { name_ = std::move(name); }
  const std::string& name() const { return name_; }

  // These return copies, since adding a node invalidates references into the graph.
  Shape shape(Value x) const { return graph_.type(x).shape; }
  DType dtype(Value x) const { return graph_.type(x).dtype; }
  int64_t rank(Value x) const { return graph_.type(x).rank(); }

  /// Any operation, exactly as the IR defines it.
  Value add(Op op, Values inputs, Attributes attributes = {},
            std::optional<TensorType> declared = {});

  Value input(std::string name, TensorType type);
  Value constant(Array array);
  Value scalar(DType dtype, double value);
  /// An i64 array that holds `values`.
  Value sizes(Shape values, Shape shape);
  /// 0, 1, ... `count` - 1 as i64.
  Value iota(const Size& count);
  /// The elements of a small integer array as Sizes. Where they depend on data, they are new
  /// symbols, and a run refuses a value below `least`.
  Shape read_sizes(Value x, int64_t least = Interval::unbounded_below);

  /// A scalar operation, with broadcasting.
  Value apply(Op op, Values operands);
  /// `x op number`.
  Value apply(Op op, Value x, double number);
  Value cast(Value x, DType to);
  /// `x` in the type that kernels compute it in.
  Value widen(Value x) { return cast(x, compute_type(dtype(x))); }
  /// Undoes `widen`. Unlike a cast, it rounds only if the result is stored.
  Value narrow(Value x, DType to);

  Value reshape(Value x, Shape to);
  Value permute(Value x, const Extents& axes);
  Value move_axis(Value x, int64_t from, int64_t to);
  Value broadcast_to(Value x, Shape to);
  /// `count` elements of one axis, the first at `start`. Nothing is clamped.
  Value slice(Value x, int64_t axis, const Size& start, const Size& count, const Size& step = 1);
  Value pad(Value x, Shape before, Shape after, Array value);
  Value concat(Values parts, int64_t axis);
  /// NumPy's `x[:, ..., indices[0], indices[1], ...]`, the first index at `axis`.
  Value gather(Value x, Values indices, int64_t axis);

  /// `x` with `updates` written where `gather` would read, in order, or combined with what is
  /// there.
  Value scatter(Value x, Value updates, Values indices, int64_t axis,
                std::optional<Op> combine = {});
  Value flip(Value x, int64_t axis);
  /// `value` throughout.
  Value full(const TensorType& type, double value);

  /// The running results of `combine` along `axis`.
  Value scan(Op combine, Value x, int64_t axis);
  /// `combine` is add, multiply, minimum or maximum. Reduced axes stay, with size 1.
  Value reduce(Op combine, Value x, Extents axes);
  Value mean(Value x, const Extents& axes);
  /// Removes `axes`, each of size 1.
  Value squeeze(Value x, Extents axes);
  Value matmul(Value a, Value b);

  /// `x` is [batch, space..., channels] and `weights` is [groups, window..., inputs, outputs], the
  /// last two counted within a group.
  Value conv(Value x, Value weights, const Sliding& sliding);
  /// `matmul` and `conv` of i16 or u8 by i8, with sums in i32. The depth is padded to whole words
  /// of the left operand, which kernels take at once.
  Value integer_matmul(Value a, Value b);
  Value integer_conv(Value x, Value weights, const Sliding& sliding);
  /// `x` is [batch, space..., channels]. `combine` is add or maximum; padding takes no part.
  Value pool(Op combine, Value x, Shape window, const Sliding& sliding);
  Value softmax(Value x, Extents axes);
  /// Without scale and bias.
  Value layer_norm(Value x, Extents axes, double epsilon);

 private:
  Values broadcast_together(Values operands);
  /// `x` as a value that `known_sizes` can read.
  Value as_sizes(Value x, int64_t least, int depth);
  /// With zeros up to a multiple on `axis`.
  Value rounded_up(Value x, int64_t axis, int64_t multiple);

  Graph& graph_;
  std::string name_;
};

/// Resolves a negative axis, and throws on one out of range.
int64_t normalize_axis(int64_t axis, int64_t rank);
/// The same for several, in ascending order.
Extents normalize_axes(Extents axes, int64_t rank);
Shape broadcast_shapes(Shape a, Shape b);
/// Whether a convolution with weights of this shape has one input and one output in each group.
inline bool is_depthwise(const Shape& weights) {
  return weights.back() == 1 && weights.end()[-2] == 1;
}
/// Whether each of many channels is convolved by itself, with at most a few filters.
bool convolves_channels_apart(const Shape& weights);
/// The value that leaves any other unchanged under `combine`.
Array identity_of(Op combine, DType dtype);

}  // namespace turnout

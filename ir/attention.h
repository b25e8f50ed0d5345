#pragma once

#include "ir/graph.h"

namespace turnout {

/// An `attention` or `attention_gradient` node by the names of its parts.
/// docs/reference/language-models.md gives their meaning.
struct Attention : op::Attention {
  /// The operands in their order. Only a gradient has the last three.
  enum Operand : std::uint8_t {
    query,      // [samples, queries, heads, width]
    key,        // [samples, keys, shared heads, width]
    value,      // [samples, keys, shared heads, value width]
    bias,       // [samples, heads, queries, keys]; floats are added, and false hides a key
    slopes,     // [samples, heads]
    offsets,    // [samples]: the position of the first query among the keys
    lengths,    // [samples]: how many keys exist
    cotangent,  // of the output
    logsumexp,  // [samples, queries, heads], or in two terms with a last axis of 2
    agreement,  // [samples, queries, heads]: the products of the output with its cotangent, summed
  };

  /// The gradients are in the order of their operands.
  enum class Result : std::uint8_t {
    query_gradient,
    key_gradient,
    value_gradient,
    output,
    logsumexp
  };

  /// The widest window, which leaves room to add positions.
  static constexpr int64_t farthest = int64_t{1} << 60;

  /// What a thread's registers and a group's memory hold.
  static constexpr int64_t widest_tile = 256;

  /// Throws if the operands or attributes are not of an attention.
  Attention(const Graph& graph, const Node& node);

  /// The shapes that suit these sizes.
  std::vector<Shape> operand_shapes() const;
  TensorType result_type() const;
  /// Whether kernels compute it in tiles. Any other is spelled in primitives.
  bool is_tiled() const;

  DType dtype;
  Size samples, queries, keys, shared_heads;
  int64_t group;  // the heads of queries for each shared one
  int64_t width, value_width;
  Result gives;
  /// Whether a logsumexp is the largest logit and the rest, which a large logit would swallow.
  bool has_two_terms;

  Size heads() const { return shared_heads * group; }
  bool is_gradient() const { return gives < Result::output; }
};

/// Whether `node` falls out of the work on `main`: the logsumexp of an output, or the gradients of
/// the values and the queries beside that of the keys.
bool is_companion(const Node& node, const Node& main);

}  // namespace turnout

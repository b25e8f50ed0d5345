// Gathers that are never carried out, since their reader follows the indices itself: the matrices
// of a product with experts, and the pages of an attention's keys and values.
#pragma once

#include "ir/graph.h"

namespace turnout {

/// Brings such gathers into the forms below. A kernel of its own checks their indices beforehand.
Graph prepare_picks(const Graph& graph);

/// A right operand that has, for each batch of a matmul, one of the matrices of `table`.
struct PickedMatrices {
  Value table, index;
  Values steps;  // that lead from the table to the operand: perhaps a cast, and the gather
};
/// Whether `prepare_picks` has made the operand of `product` one of those.
bool reads_picks_in_place(const Graph& graph, const Node& product);
/// For such a product, or for any in the body of a group. The table and the index are then the
/// body's second and third input.
std::optional<PickedMatrices> picked_matrices(const Graph& graph, const Node& product);

/// By node, whether attention computes it as it reads its keys or values.
std::vector<bool> find_paged_reads(const Graph& graph);

}  // namespace turnout

#pragma once

#include <span>

#include "contracts/binding_table.h"
#include "ir/graph.h"

namespace turnout {

/// Whether a user's kernel may compute `op`.
bool may_be_supplied(Op op);
/// Whether `op` works along rows, and is decomposed unless a user's kernel takes it whole.
inline bool is_row_composite(Op op) { return op == Op::softmax || op == Op::layer_norm; }

/// The types of `node` as a contract for its operation lists them.
std::vector<DType> contract_types(const Graph& graph, const Node& node);

/// The built-in contracts, then those of each folder. A user's kernel is checked against its
/// operation and its file; an error names the contract's file, the line and the field.
BindingTable load_bindings(std::span<const std::filesystem::path> folders);

}  // namespace turnout

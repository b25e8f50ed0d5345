// Runs a quantized model in integers. Unlike the passes, this may move a code by one where its
// number lies half way between two.
#pragma once

#include "ir/graph.h"

namespace turnout {

/// All of the steps below, with the passes that they need. A graph without a product of 8-bit codes
/// stays as it is. `as_bytes` is for processors that multiply u8 by i8.
Graph in_integers(Graph graph, bool as_bytes);

/// Multiplies the codes of dequantized operands, as i16 by i8, and scales the sums.
Graph multiply_codes(const Graph& graph);
/// Stores signed codes as unsigned ones, and looks up costly functions from one code to another.
Graph tabulate_codes(const Graph& graph);
/// Joins the scales between integers and the next codes, so that each takes one multiplication.
Graph join_scales(const Graph& graph);
/// Multiplies the left operand's codes themselves, and takes their zero point off the sums.
Graph multiply_bytes(const Graph& graph);

inline bool is_code(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }
bool is_integer_product(const Graph& graph, const Node& node);

}  // namespace turnout

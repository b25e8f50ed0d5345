// Weights of few bits with a scale for each block, as the block types that kernels read.
#pragma once

#include "formats/onnx/networks/quantization.h"

namespace turnout::onnx {

/// What `dequantized` gives, as a cast of blocks. There is none unless the codes are a constant
/// matrix of integers whose blocks the block types can hold.
std::optional<Tensor> dequantized_blocks(const Tensor& codes, ElementType type,
                                         const Quantization& quantization, DType result);

/// The blocks that the right operand of a product is a cast of, or else that operand.
Tensor stored_weights(const Tensor& weights);

/// The bytes of the last axis as codes of 2, 4 or 8 bits, the first in the lowest bits. Constants
/// give a constant.
Tensor codes_of(const Tensor& bytes, int bits);
/// The attribute `bits`.
int read_bits(Call& call);

}  // namespace turnout::onnx

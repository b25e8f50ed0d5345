#pragma once

#include "formats/onnx/operators.h"
#include "ops/random/distributions.h"

namespace turnout::onnx {

/// Whether it draws whatever its inputs are, as Dropout does not.
bool is_random_operator(std::string_view type);

/// A u64 for this node, run and pass. With a seed, it is the same whenever the model is loaded.
Tensor random_key(const Call& call, std::optional<uint64_t> seed);
/// In [0, 1) and in the compute type.
Tensor unit_uniform(const Tensor& key, const TensorType& type);

}  // namespace turnout::onnx

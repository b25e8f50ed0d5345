#pragma once

#include "formats/onnx/operators.h"
#include "turnout/transforms.h"

namespace turnout::onnx {

/// `scan`, but a single step needs no loop.
template <typename Step>
Scanned run_steps(const Step& step, const Tensors& carry, Tensors sequences, bool reverse = false) {
  if (!is_certain(sequences[0].extent(0) == 1))
    return scan(step, carry, sequences, {.reverse = reverse});
  for (Tensor& row : sequences) row = squeeze(row, {0});
  Scanned results = step(carry, sequences);
  for (Tensor& row : results.outputs) row = expand_dims(row, 0);
  return results;
}

}  // namespace turnout::onnx

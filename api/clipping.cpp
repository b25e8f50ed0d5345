#include "lazy/questions.h"
#include "ops/elementwise/promotion.h"
#include "turnout/linalg.h"
#include "turnout/optim.h"

namespace turnout::optim {

Tensor global_norm(const Tensors& tensors) {
  if (tensors.empty()) return zeros({});
  Tensors norms;
  for (const Tensor& x : tensors) norms.push_back(linalg::vector_norm(to_compute_type(x)));
  return linalg::vector_norm(stack(norms));
}

Tensors clip_by_global_norm(const Tensors& gradients, const Tensor& max_norm) {
  const std::optional<lazy::Number>& known = max_norm.state()->number;
  require(max_norm.ndim() == 0 && (!known || known->real > 0),
          "clip_by_global_norm: max_norm must be one positive number");
  const Tensor norm = global_norm(gradients);
  const Tensor is_within = norm <= max_norm;
  const Tensor factor = where(is_within, 1, max_norm / where(is_within, 1, norm));
  Tensors clipped;
  for (const Tensor& x : gradients) clipped.push_back(astype(x * factor, as_float(x.dtype())));
  return clipped;
}

}  // namespace turnout::optim

#include "turnout/complex.h"

#include "ops/elementwise/promotion.h"

namespace turnout {

Tensor complex(const Tensor& real, const Tensor& imag) {
  const DType part = compute_type(as_float(result_type({real, imag})));
  return elementwise(Op::complex, {astype(real, part), astype(imag, part)});
}

Tensor real(const Tensor& x) { return is_pair(x.dtype()) ? elementwise(Op::real, {x}) : x; }

Tensor imag(const Tensor& x) {
  return is_pair(x.dtype()) ? elementwise(Op::imag, {x}) : zeros_like(x);
}

Tensor conj(const Tensor& x) {
  return is_pair(x.dtype()) ? elementwise(Op::complex, {real(x), -imag(x)}) : x;
}

Tensor angle(const Tensor& x) { return atan2(imag(x), real(x)); }

}  // namespace turnout

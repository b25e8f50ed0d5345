#include "api/promotion.h"

namespace turnout {

Tensor real(const Tensor& x) { return x; }
Tensor imag(const Tensor& x) { return zeros_like(x); }
Tensor conj(const Tensor& x) { return x; }
Tensor angle(const Tensor& x) { return atan2(imag(x), real(x)); }

}  // namespace turnout

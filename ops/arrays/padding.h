#pragma once

#include "turnout/tensor.h"

namespace turnout {

Tensor pad_axis(const Tensor& x, int64_t axis, const Integer& before, const Integer& after,
                const Tensor& value = 0);
/// `pad` on one axis by a gather, for amounts of either sign and any size. A negative one crops.
Tensor pad_or_crop(const Tensor& x, int64_t axis, const Integer& before, const Integer& after,
                   std::string_view mode, const Tensor& value = 0);
/// Cut off, or continued with zeros, after `before` zeros, to have `count` elements on `axis`.
Tensor fitted(const Tensor& x, int64_t axis, const Integer& count, const Integer& before = 0);
/// With one zero if `axis` is empty, for indices whose picks will be discarded.
Tensor never_empty(const Tensor& x, int64_t axis = 0);

}  // namespace turnout

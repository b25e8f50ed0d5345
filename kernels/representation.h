#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

/// The same formula in the types that registers hold. Each complex term and store becomes its two
/// parts, so that no schedule or target knows such types. An f16 that is only moved becomes a u16,
/// since the way through f32 would change a signalling NaN.
Formula in_register_types(Formula formula);

}  // namespace turnout::kernels

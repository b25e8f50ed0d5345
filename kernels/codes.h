#pragma once

#include "kernels/evaluator.h"

namespace turnout::kernels {

/// Fewer instructions for the scalar `term`, where it leads to or from 8-bit codes. After a product
/// of bytes, these take as long as the product does.
std::optional<Register> code_shortcut(Evaluator& evaluator, const Formula& formula,
                                      const Term& term);

}  // namespace turnout::kernels

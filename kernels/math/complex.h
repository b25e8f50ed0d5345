// Complex functions as terms of a Formula. They are spelled out after fusion, so a complex
// operation fuses as one node however many real ones it takes.
#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

/// A real term of a formula that is being written.
struct Part {
  Formula* formula = nullptr;
  int term = -1;

  DType dtype() const { return formula->terms[term].dtype; }
  /// Appends `next` to the same formula.
  Part then(Term next) const;
  Part number(double value) const;
  Part cast(DType to) const;
  Part operator()(Op op) const;
  Part operator()(Op op, Part other) const;
};

struct Pair {
  Part real, imaginary;
};

Part select(Part condition, Part a, Part b);

/// A scalar operation with a complex result. One with a single operand ignores `w`.
Pair apply_complex(Op op, Pair z, Pair w);

}  // namespace turnout::kernels

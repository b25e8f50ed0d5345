// Stockham's FFT: each launch is one pass from a buffer to another, and no pass reorders. A
// butterfly reads `radix` elements that lie `length / radix` apart, and writes them `done` apart.
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/routine.h"

namespace turnout::kernels {

struct FourierPass {
  /// A real and an imaginary part for each element that the butterfly reads or writes.
  Registers butterfly(const Registers& parts, const Register& position) const;

  int64_t butterflies() const { return length / radix; }
  Size operations() const { return 24 * rows * length; }

  DType part;
  Size rows;
  int64_t length;
  int radix;
  int64_t done;  // the product of the earlier radices; `position` is below it
  bool inverse;
  int from, to;  // buffers
};

/// No radix is above `widest`, unless it is a prime.
std::vector<FourierPass> plan_fourier(const Request& request, int widest, Routine& routine);

}  // namespace turnout::kernels

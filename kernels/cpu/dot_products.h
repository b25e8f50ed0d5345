#pragma once

#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {

/// An instruction that adds to each 32-bit lane the products of neighbouring steps of the depth.
/// A *word* is as many elements of the left operand as fill such a lane.
struct DotProduct {
  /// Gets the sums and two vectors of words.
  using Spelling = Register (*)(CpuBuilder&, const DotProduct&, const Register&, const Register&,
                                const Register&);

  DType left, right;
  std::string_view feature;  // empty for what any processor has
  std::string_view intrinsic;
  Spelling spelling;
  int temporaries = 0;  // the vector registers that it takes beside its operands

  int steps() const { return 4 / byte_width(left); }
  /// The words of `lanes` columns, from a panel.
  Register load_columns(CpuBuilder& builder, const Pointer& panel, int lanes) const;
  /// A scalar word is repeated in each lane.
  Register add(CpuBuilder& builder, const Register& sums, const Register& left_words,
               const Register& right_words) const;
};

/// The best that `target` has for these types, or null.
const DotProduct* find_dot_product(const Target& target, DType left, DType right);

/// Adds to each lane of `sums` the products of its four unsigned bytes of `codes[i]` with the four
/// signed bytes of the scalar `words[i]`, for every i. A code has `bits` bits. No byte of a word is
/// -128.
Register add_code_products(CpuBuilder& builder, Register sums, const Registers& codes,
                           const Registers& words, int bits);
/// Whether `add_code_products` takes 128 off each code of 8 bits.
bool centres_codes(const Target& target);

}  // namespace turnout::kernels

#pragma once

#include "kernels/builder.h"

// The block formats. An element is the level of its code times a scale, plus a bias, where a run of
// elements shares its scale and bias. A block is read as 32-bit words, so that four codes come at
// once.

namespace turnout::kernels {

struct BlockFormat {
  DType dtype;
  int bits;  // of a code
  int zero;  // 0 in the formats that have a bias, a codebook or a zero in each block
  int run;
  int lone;         // the offset of an f16 or a byte that is in no word, or -1
  int single = -1;  // the offset of an f32 scale, or -1
  int halves = 0;   // else that of the word which holds the f16 scale, if that is not lone

  int lone_bytes() const { return info(dtype).bytes % 4; }
};

/// The columns in a panel of blocks for a GPU.
constexpr int gpu_panel = 16;

const BlockFormat& block_format(DType dtype);

/// Reads one block, or in each lane another. A quad is four neighbouring elements.
class BlockDecoder {
 public:
  /// Gives the bits at an offset in the block as a u32: four bytes, or else the lone ones.
  using Read = std::function<Register(const Size& offset, bool is_lone)>;

  /// `variables` are those in the numbers of quads. It belongs to one scope of the kernel.
  BlockDecoder(Builder& builder, DType dtype, Variables variables, Read read)
      : builder_(builder),
        format_(block_format(dtype)),
        variables_(std::move(variables)),
        read_(std::move(read)) {}

  /// A code in each byte.
  Register codes(const Size& quad);

  struct Scaling {
    Register scale;
    std::optional<Register> bias, zero;
  };
  Scaling scaling(const Size& quad);

  /// The f32 that the scale multiplies: a code less its zero, or its entry of the codebook.
  Register level(const Register& code, const Scaling& scaling) const;
  /// Those of a quad's `codes`, without the conversions from integers that a GPU is slow at.
  Registers levels(const Register& codes, const Scaling& scaling) const;

 private:
  Register read(const Size& offset, bool is_lone = false);
  /// The bits of the word at `offset` from `shift` on, under `mask`.
  Register field(const Size& offset, const Size& shift, uint32_t mask);
  /// `count` bits of those that are numbered from the word at `offset` on. They lie in one word.
  Register bits(int offset, const Size& first, int count);
  Register six_bits(const Size& run, int which);
  /// The codes that are the `whole_levels` of these four, from the format's zero.
  Register as_levels(const Register& nibbles) const;

  Builder& builder_;
  const BlockFormat& format_;
  Variables variables_;
  Read read_;
  std::map<std::string, Register> known_;
};

/// The f32 values of `count` elements from `first` on, which is a scalar and a multiple of `count`.
/// `count` is 1, or a power of two from 4 to 32.
Registers load_elements(int buffer, DType dtype, const Register& first, int count);

}  // namespace turnout::kernels

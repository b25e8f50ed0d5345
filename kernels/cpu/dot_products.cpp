#include "kernels/cpu/dot_products.h"

#include <algorithm>
#include <array>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

Register elements_of(CpuBuilder& builder, const Register& words, DType dtype) {
  return builder.same_bits(words, {dtype, words.lanes() * 4 / byte_width(dtype)});
}

Register accumulating(CpuBuilder& builder, const DotProduct& dot, const Register& sums,
                      const Register& left, const Register& right) {
  return builder.intrinsic(
      dot.intrinsic, sums.type,
      {sums, elements_of(builder, left, dot.left), elements_of(builder, right, dot.left)},
      dot.feature);
}

Register then_adding(CpuBuilder& builder, const DotProduct& dot, const Register& sums,
                     const Register& left, const Register& right) {
  return sums + builder.intrinsic(
                    dot.intrinsic, sums.type,
                    {elements_of(builder, left, dot.left), elements_of(builder, right, dot.left)});
}

/// The instruction takes signed bytes, so 128 comes off the left and is made up for. That product
/// is the same for all rows of a tile.
Register recentring(CpuBuilder& builder, const DotProduct& dot, const Register& sums,
                    const Register& left, const Register& right) {
  const Register top_bits = splat(like(left, -0x7f7f7f80), sums.lanes());
  const Register none = splat(like(sums, 0), sums.lanes());
  return accumulating(builder, dot, sums, left ^ top_bits, right) -
         accumulating(builder, dot, none, top_bits, right);
}

Register step_by_step(CpuBuilder& /*builder*/, const DotProduct& dot, const Register& sums,
                      const Register& left, const Register& right) {
  const int bits = 8 * byte_width(dot.left);
  Register total = sums;
  for (int low = 0; low < 32; low += bits) {
    const auto field = [&](const Register& words) {
      return (words << (32 - bits - low)) >> (32 - bits);
    };
    const Register factor =
        is_signed(dot.left) ? field(left) : (left >> low) & like(left, (1 << bits) - 1);
    total = total + factor * field(right);
  }
  return total;
}

using enum DType;

/// The first row that a target has is taken. No partial sum saturates, which rules out the
/// `pmaddubsw` of AVX2.
constexpr auto dot_products = std::to_array<DotProduct>({
    {u8, i8, "vnni", "x86.avx512.vpdpbusd.512", accumulating},
    {u8, i8, "avxvnni", "x86.avx512.vpdpbusd.256", accumulating},
    {u8, i8, "i8mm", "aarch64.neon.usdot", accumulating},
    {u8, i8, "dotprod", "aarch64.neon.sdot", recentring, 5},
    {u8, i8, "", "", step_by_step, 3},
    {i16, i8, "vnni", "x86.avx512.vpdpwssd.512", accumulating},
    {i16, i8, "avx512", "x86.avx512.pmaddw.d.512", then_adding, 1},
    {i16, i8, "avxvnni", "x86.avx512.vpdpwssd.256", accumulating},
    {i16, i8, "avx2", "x86.avx2.pmadd.wd", then_adding, 1},
    {i16, i8, "", "", step_by_step, 1},
    {bf16, bf16, "bf16", "x86.avx512bf16.dpbf16ps.512", accumulating},
});

}  // namespace

Register DotProduct::load_columns(CpuBuilder& builder, const Pointer& panel, int lanes) const {
  if (byte_width(left) == byte_width(right)) return builder.load({panel.address, i32}, lanes);
  return builder.same_bits(convert(builder.load(panel, lanes * steps()), left), {i32, lanes});
}

Register DotProduct::add(CpuBuilder& builder, const Register& sums, const Register& left_words,
                         const Register& right_words) const {
  return spelling(builder, *this, sums, splat(left_words, sums.lanes()),
                  splat(right_words, sums.lanes()));
}

const DotProduct* find_dot_product(const Target& target, DType left, DType right) {
  const auto* found = std::ranges::find_if(dot_products, [&](const DotProduct& row) {
    const bool is_too_narrow = row.feature == "avxvnni" && target.has("avx512");
    return row.left == left && row.right == right && !is_too_narrow &&
           (row.feature.empty() || target.has(row.feature));
  });
  return found == dot_products.end() ? nullptr : found;
}

int dot_steps(const Target& target, DType left, DType right) {
  const DotProduct* dot = find_dot_product(target, left, right);
  return dot && target.backend == Backend::cpu ? dot->steps() : 1;
}

bool multiplies_bytes(const Target& target) {
  return !find_dot_product(target, u8, i8)->feature.empty();
}

bool centres_codes(const Target& target) {
  return !multiplies_bytes(target) && !target.has("avx512");
}

Register add_code_products(CpuBuilder& builder, Register sums, const Registers& codes,
                           const Registers& words, int bits) {
  const Target& target = builder.target();
  if (multiplies_bytes(target)) {
    for (std::size_t i = 0; i < codes.size(); ++i)
      sums = find_dot_product(target, u8, i8)->add(builder, sums, codes[i], words[i]);
    return sums;
  }
  const int lanes = sums.lanes();
  const auto bytes = [&](const Register& x) { return elements_of(builder, splat(x, lanes), i8); };
  const auto with_sign_of = [&](const Register& x, const Register& sign) {
    return builder.intrinsic("x86.avx2.psign.b", x.type, {x, sign});
  };
  std::vector<std::pair<Register, Register>> factors;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    // The sums of two products must fit 16 bits, which those of whole bytes do not.
    const Register top_bits = like(codes[i], 0x80808080);
    if (bits < 8) {
      factors.emplace_back(bytes(codes[i]), bytes(words[i]));
    } else if (centres_codes(target)) {
      const Register centred = bytes(codes[i] ^ top_bits);
      const Register magnitudes = with_sign_of(centred, centred);
      factors.emplace_back(magnitudes, with_sign_of(bytes(words[i]), centred));
    } else {
      for (const Register& mask : {top_bits, ~top_bits})
        factors.emplace_back(bytes(codes[i] & mask), bytes(words[i]));
    }
  }
  const std::size_t chain = std::size_t{1} << (7 - std::min(bits, 7));
  const char* name = target.has("avx512") ? "x86.avx512.pmaddubs.w.512" : "x86.avx2.pmadd.ub.sw";
  Register pairs;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const Register product =
        builder.intrinsic(name, {i16, 2 * lanes}, {factors[i].first, factors[i].second});
    pairs = i % chain == 0 ? product : pairs + product;
    if ((i + 1) % chain == 0 || i + 1 == factors.size()) {
      sums = find_dot_product(target, i16, i8)
                 ->add(builder, sums, builder.integer(i32, 0x10001),
                       builder.same_bits(pairs, sums.type));
    }
  }
  return sums;
}

}  // namespace turnout::kernels

#include "base/blocks.h"

#include <array>
#include <cmath>
#include <cstring>
#include <string_view>

namespace turnout {
namespace {

class Block {
 public:
  explicit Block(const std::byte* start) : start_(start) {}

  int byte(int offset) const { return static_cast<int>(start_[offset]); }
  int signed_byte(int offset) const { return (byte(offset) ^ 128) - 128; }
  int bits(int offset, int first, int count) const {
    return (byte(offset) >> first) & ((1 << count) - 1);
  }

  float half(int offset) const {
    const int exponent = bits(offset + 1, 2, 5);
    const int fraction = byte(offset) + (256 * bits(offset + 1, 0, 2));
    float magnitude = exponent == 0
                          ? std::ldexp(static_cast<float>(fraction), -24)
                          : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
    if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
    return byte(offset + 1) < 128 ? magnitude : -magnitude;
  }

  float single(int offset) const {
    float value = 0;
    std::memcpy(&value, start_ + offset, sizeof value);
    return value;
  }

  /// Each `run` bytes hold that many elements in their low halves, and the next in their high ones.
  int nibble(int offset, int run, int i) const {
    return bits(offset + (i / (2 * run) * run) + (i % run), 4 * (i / run % 2), 4);
  }

  int five_bits(int offset, int i) const {
    return nibble(offset + 4, 16, i) + (16 * bits(offset + (i / 8), i % 8, 1));
  }

  /// Each 32 bytes hold 128 elements: the first 32 in their lowest two bits, and so on.
  int two_bits(int offset, int i) const {
    return bits(offset + (i / 128 * 32) + (i % 32), 2 * (i / 32 % 4), 2);
  }

  /// Twelve bytes hold a scale and a minimum of six bits for each 32 elements.
  float in_part(int i, int code) const {
    const int part = i / 32;
    const auto factor = [&](int which) {
      const int own = 4 + (4 * which) + (part % 4);
      const int six_bits =
          part < 4 ? bits(own, 0, 6) : bits(8 + part, 4 * which, 4) + (16 * bits(own, 6, 2));
      return half(2 * which) * static_cast<float>(six_bits);
    };
    return (factor(0) * static_cast<float>(code)) - factor(1);
  }

 private:
  const std::byte* start_;
};

}  // namespace

std::span<const float> codebook(DType dtype) {
  // Quantiles of the normal distribution, and floats with two bits of exponent, as bitsandbytes
  // defines them.
  static constexpr auto normal = std::to_array<float>(
      {-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
       -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
       0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
       0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F});
  static constexpr auto floats = [] {
    std::array<float, 16> values = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
    for (std::size_t i = 0; i < 8; ++i) values.at(i + 8) = -(values.at(i) /= 12);
    return values;
  }();
  if (dtype == DType::nf4_32) return normal;
  return dtype == DType::fp4_32 ? floats : std::span<const float>();
}

std::span<const int8_t> whole_levels(DType dtype) {
  static constexpr auto uneven = std::to_array<int8_t>(
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  // Twice the floats with two bits of exponent and one of fraction.
  static constexpr auto floats =
      std::to_array<int8_t>({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
  if (dtype == DType::iq4_nl || dtype == DType::iq4_xs) return uneven;
  return dtype == DType::mxfp4 ? floats : std::span<const int8_t>();
}

std::span<const uint32_t> magnitude_grid() {
  // The format defines them. A digit d stands for 2 d + 1.
  static constexpr std::string_view digits =
      "0000 1000 2000 5000 7000 0100 1100 2100 4100 6100 0200 1200 5200 3300 0400 2400 "
      "5400 7400 1500 3500 0600 2600 1700 4700 7700 0010 1010 2010 4010 0110 1110 5110 "
      "0210 3210 7210 1310 5310 4410 1610 5610 2710 0020 1020 5020 7020 0120 3120 6120 "
      "1220 5220 0320 4320 2420 5420 7420 1520 3520 0720 3720 3030 1130 5130 0230 2230 "
      "1330 3330 6330 4430 0530 2530 7630 1730 5730 0040 3140 7140 1240 4240 2340 0440 "
      "3440 1540 0740 2050 4050 0250 2250 6250 3350 1450 5450 7450 6650 3750 6060 1160 "
      "3160 1360 2560 1760 0070 2070 4070 0270 2270 6270 3370 0570 4570 0001 1001 2001 "
      "4001 0101 1101 3101 5101 7101 0201 2201 1301 4301 6301 4501 6501 1601 2701 0011 "
      "1011 3011 6011 0111 4111 1211 0311 3311 1411 0511 2511 0711 6711 0021 2121 5121 "
      "7121 0221 4221 2321 0421 3421 5521 0621 2721 1031 4031 7031 0131 3131 1231 7231 "
      "0331 4331 1431 2631 0731 3041 5041 2141 4141 1341 3341 2441 6441 0541 4541 1051 "
      "0151 3151 1251 0351 2351 1551 0261 4261 7261 4461 6461 1071 3071 0171 2171 1271 "
      "5371 1471 2671 0771 0002 1002 3002 5002 7002 0102 2102 4102 6102 1202 3202 7202 "
      "0302 2302 1402 3402 5402 0502 2502 7602 0702 3702 5702 0012 2012 0112 3112 7112 "
      "2212 5212 1312 4312 2412 1512 1022 4022 7022 1222 3222 0322 7322 1422 3522 7522 "
      "1722 4722 0032 2032 5032 1132 2232 4232 1332 3332 2432 0532 6632 1042 7042 0242 "
      "3242 2342 5342 1442 2742 5742 4052 1152 2252 7352 0452 3552 0752 0062 2062 7062 "
      "1262 5562 1662 5072 1172 6272 0372 3472 0572 2003 1103 3103 5103 7103 2203 1303 "
      "3303 5303 2403 4403 7403 1503 3603 1703 1013 3013 5013 4113 1213 3213 0413 0613 "
      "2713 6713 0023 2123 0223 2323 4323 0523 1033 0133 4133 1233 3233 7233 0333 1433 "
      "3433 7433 5533 3733 3043 1143 6143 2243 1343 2543 0643 4643 1053 0153 2153 5253 "
      "2353 4453 6553 3753 6163 1463 1073 3073 0273 2273 5373 0004 4004 2104 0204 4204 "
      "7204 2304 1404 0504 0704 2014 7014 1114 3114 2214 0314 5314 3414 1514 5514 1024 "
      "3024 0124 5124 1224 3324 0424 7524 2624 0724 4034 1134 3134 0234 2234 1334 5334 "
      "0044 2044 4244 7344 0444 1744 5054 7054 1254 2654 3164 4364 0664 0174 5174 0374 "
      "3474 1574 2005 0105 4105 2205 0405 4405 7405 2505 6605 4705 1015 3015 5015 2115 "
      "1215 2315 2715 0025 1125 3225 0325 6325 3525 2035 7035 0135 7235 4435 1535 5635 "
      "3735 1045 4045 0245 2345 6445 2155 6255 1555 3555 2465 2075 4075 2275 1106 3106 "
      "5106 1306 3306 0606 0016 0216 7216 4616 2126 4326 2426 5526 2626 0726 0036 4136 "
      "1236 0436 5246 3446 2646 0056 3056 4356 0656 5066 0466 1176 3176 0007 4007 7007 "
      "0207 2207 6307 0407 4507 2607 2017 1117 4217 3417 5417 1027 4027 0127 6127 1227 "
      "0327 1527 2037 2337 5337 3537 1047 5047 3147 0247 0547 2257 2457 2067 1367 0077 ";
  static constexpr auto rows = [] {
    std::array<uint32_t, 512> words{};
    for (std::size_t i = 0; i < 4 * words.size(); ++i)
      words.at(i / 4) |= ((2 * (digits[i + (i / 4)] - '0')) + 1) << (8 * (i % 4));
    return words;
  }();
  return rows;
}

float decode_element(DType dtype, const std::byte* blocks, int64_t position) {
  const DTypeInfo& type = info(dtype);
  const Block block(blocks + (position / type.block_elements * type.bytes));
  const auto i = static_cast<int>(position % type.block_elements);
  const auto scaled = [&](int code) { return block.half(0) * static_cast<float>(code); };
  const auto from_zero = [&](int code) {
    return (static_cast<float>(code) - block.half(0)) * block.single(2);
  };
  switch (dtype) {
    case DType::q4_32:
    case DType::q4_64: return from_zero(block.nibble(6, 16, i));
    case DType::q8_32: return from_zero(block.byte(6 + i));
    case DType::nf4_32:
    case DType::fp4_32: return codebook(dtype)[block.nibble(4, 16, i)] * block.single(0);
    case DType::q4_0: return scaled(block.nibble(2, 16, i) - 8);
    case DType::q4_1: return scaled(block.nibble(4, 16, i)) + block.half(2);
    case DType::q5_0: return scaled(block.five_bits(2, i) - 16);
    case DType::q5_1: return scaled(block.five_bits(4, i)) + block.half(2);
    case DType::q8_0: return scaled(block.signed_byte(2 + i));
    case DType::q4_k: return block.in_part(i, block.nibble(16, 32, i));
    case DType::q5_k:
      return block.in_part(i,
                           block.nibble(48, 32, i) + (16 * block.bits(16 + (i % 32), i / 32, 1)));
    case DType::q2_k: {
      const auto factor = [&](int which) {
        return block.half(80 + (2 * which)) * static_cast<float>(block.bits(i / 16, 4 * which, 4));
      };
      return (factor(0) * static_cast<float>(block.two_bits(16, i))) - factor(1);
    }
    case DType::q3_k: {
      const int run = i / 16;
      const int six_bits =
          block.nibble(96, 8, run) + (16 * block.bits(104 + (run % 4), 2 * (run / 4), 2));
      const int code = block.two_bits(32, i) + (4 * block.bits(i % 32, i / 32, 1));
      return block.half(108) * static_cast<float>(six_bits - 32) * static_cast<float>(code - 4);
    }
    case DType::iq4_nl: return scaled(whole_levels(dtype)[block.nibble(2, 16, i)]);
    case DType::iq4_xs: {
      const int run = i / 32;
      const int six_bits =
          block.nibble(4, 1, run) + (16 * block.bits(2 + (run / 4), 2 * (run % 4), 2));
      return scaled(six_bits - 32) *
             static_cast<float>(whole_levels(dtype)[block.nibble(8, 16, i)]);
    }
    case DType::iq3_s: {
      const int row = block.byte(2 + (i / 4)) + (256 * block.bits(66 + (i / 32), i / 4 % 8, 1));
      const float magnitude = scaled(1 + (2 * block.nibble(106, 1, i / 32))) *
                              static_cast<float>((magnitude_grid()[row] >> (8 * (i % 4))) & 255);
      return block.bits(74 + (i / 8), i % 8, 1) == 0 ? magnitude : -magnitude;
    }
    case DType::mxfp4:
      return std::ldexp(static_cast<float>(whole_levels(dtype)[block.nibble(1, 16, i)]),
                        block.byte(0) - 128);
    default: {
      const int high = block.two_bits(128, i);
      const float scale = block.half(208) * static_cast<float>(block.signed_byte(192 + (i / 16)));
      return scale * static_cast<float>(block.nibble(0, 64, i) + (16 * high) - 32);
    }
  }
}

}  // namespace turnout

#include "planner/audit/values.h"

#include <array>
#include <cmath>
#include <random>

#include "kernels/blocks.h"
#include "planner/audit/errors.h"

namespace turnout::audit {
namespace {

class Source {
 public:
  Source(const Case& c, Pattern pattern) : case_(c), pattern_(pattern) {}

  Array next_array(const TensorType& type, std::size_t operand) {
    if (is_quantized(type.dtype)) return random_blocks(type.dtype, evaluate(type.shape));
    Array array(type.dtype, evaluate(type.shape));
    Array parts = array.parts();
    const bool indexes = case_.index_extent != 0 && operand + 1 == case_.operands.size();
    for (int64_t i = 0, count = parts.size(); i < count; ++i) {
      if (indexes) {
        parts.set_integer(i, below(2 * case_.index_extent) - case_.index_extent);
      } else if (is_float(parts.dtype()) || is_float8(parts.dtype())) {
        parts.set_real(i, real(type.dtype, i, operand));
      } else {
        parts.set_integer(i, integer(parts.dtype()));
      }
    }
    return array;
  }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(generator_() >> 1) % end; }
  /// From -1 to 1.
  double unit() { return std::ldexp(static_cast<double>(generator_() >> 11), -52) - 1; }

  int64_t integer(DType dtype) {
    if (dtype == DType::boolean) return below(2);
    if (pattern_ == Pattern::positive) return 1 + below(9);
    if (pattern_ == Pattern::random) return static_cast<int64_t>(generator_());
    const uint64_t sign_bit = uint64_t{1} << ((8 * byte_width(dtype)) - 1);
    return static_cast<int64_t>((below(2) * sign_bit) + below(3) - 1);
  }

  double real(DType dtype, int64_t position, std::size_t operand) {
    if (pattern_ == Pattern::edges && is_float(dtype)) {
      if (!case_.combine) return anywhere(dtype, position, operand);
      // Few enough to leave most results finite. None is huge, or the order of a sum would matter.
      constexpr auto specials = std::to_array<double>({0.0, -0.0, INFINITY, -INFINITY, NAN});
      if (below(std::max<int64_t>(2 * case_.terms, 16)) == 0) return specials[below(5)];
    }
    const double sign = pattern_ == Pattern::positive || below(2) == 0 ? 1 : -1;
    if (case_.combine == Op::multiply) {
      // A long product stays in range. So does a complex one, whose odd positions are imaginary.
      const double small = unit() / 16;
      return is_complex(dtype) && position % 2 == 1 ? small : sign * std::exp2(small);
    }
    if (pattern_ == Pattern::positive) return 1.5 + (unit() / 2);
    return 2 * (unit() + unit() + unit());
  }

  /// Each pair of special values, then numbers of every magnitude.
  double anywhere(DType dtype, int64_t position, std::size_t operand) {
    const FloatFormat format = format_of(dtype);
    const auto specials = std::to_array<double>(
        {0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, format.largest(), -format.largest(),
         std::ldexp(1, format.least_exponent), INFINITY, -INFINITY, NAN});
    constexpr int64_t count = specials.size();
    if (position < count * count)
      return specials[operand == 0 ? position % count : position / count];
    const double exponents = -format.least_exponent - 1;
    if (position % 3 == 0) return unit() * exponents * 0.8;  // where exp leaves the range
    const double sign = below(2) == 0 ? 1 : -1;
    if (position % 3 == 1) return sign * std::exp2(unit() * exponents);
    return sign * (1 + std::ldexp(unit(), -static_cast<int>(below(format.fraction_bits))));
  }

  const Case& case_;
  Pattern pattern_;
  std::mt19937_64 generator_{1};  // NOLINT(bugprone-random-generator-seed): findings must repeat
};

}  // namespace

std::string_view name_of(Pattern pattern) {
  constexpr std::array names = {"random", "positive", "edge"};
  return names[static_cast<std::size_t>(pattern)];
}

Array random_blocks(DType dtype, const Extents& extents) {
  const kernels::BlockFormat& format = kernels::block_format(dtype);
  const int run_scale_bits = info(dtype).block_elements == 256 ? 6 : 0;
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): findings must repeat
  std::normal_distribution<double> scale(0, std::ldexp(2, -format.bits - run_scale_bits));
  Array blocks(dtype, extents);
  const Bytes& bytes = blocks.bytes();
  std::generate_n(bytes.data(), bytes.size(), [&] { return static_cast<std::byte>(generator()); });
  const int64_t halves = format.zero == 0 ? 2 : 1;
  std::uniform_real_distribution<double> zero(0, 1 << format.bits);
  for (std::size_t block = 0; block < bytes.size(); block += info(dtype).bytes) {
    const auto put = [&](DType type, int64_t offset, double value) {
      const Array number = Array::of_reals(type, {}, {value});
      std::copy_n(number.bytes().data(), byte_width(type), bytes.data() + block + offset);
    };
    if (format.single >= 0) {
      put(DType::f32, format.single, scale(generator));
      if (format.lone >= 0) put(DType::f16, format.lone, zero(generator));
      continue;
    }
    if (format.lone_bytes() == 1) {  // an exponent
      put(DType::u8, format.lone, 122 + static_cast<int>(generator() % 4));
      continue;
    }
    for (int64_t i = 0; i < halves; ++i)
      put(DType::f16, std::max(format.lone, format.halves) + (2 * i), scale(generator));
  }
  return blocks;
}

std::vector<Array> inputs_for(const Case& c, Pattern pattern) {
  Source source(c, pattern);
  std::vector<Array> inputs;
  for (const Port& port : c.graph().input_ports())
    inputs.push_back(source.next_array(port.type, inputs.size()));
  return inputs;
}

}  // namespace turnout::audit

#include "kernels/fourier.h"

#include <bit>
#include <numbers>

#include "base/error.h"
#include "ir/fourier.h"
#include "kernels/math/functions.h"
#include "passes/fourier.h"

namespace turnout::kernels {
namespace {

struct Complex {
  Register real, imaginary;

  Complex operator+(const Complex& w) const { return {real + w.real, imaginary + w.imaginary}; }
  Complex operator-(const Complex& w) const { return {real - w.real, imaginary - w.imaginary}; }
  Complex operator*(const Complex& w) const {
    return {fma(real, w.real, -(imaginary * w.imaginary)),
            fma(real, w.imaginary, imaginary * w.real)};
  }
};

/// `z` times e^(-2 pi i turns / whole). A quarter turn only moves its parts.
Complex turned(const Complex& z, int turns, int whole) {
  turns %= whole;
  if (turns == 0) return z;
  if (4 * turns == whole) return {z.imaginary, -z.real};
  if (2 * turns == whole) return {-z.real, -z.imaginary};
  if (4 * turns == 3 * whole) return {-z.imaginary, z.real};
  const long double angle = -2 * std::numbers::pi_v<long double> * turns / whole;
  return z * Complex{like(z.real, static_cast<double>(std::cos(angle))),
                     like(z.real, static_cast<double>(std::sin(angle)))};
}

std::vector<Complex> transform(const std::vector<Complex>& x) {
  const auto size = static_cast<int>(x.size());
  std::vector<Complex> y(size, x[0]);
  if (size % 2 == 1) {
    for (int k = 0; k < size; ++k) {
      for (int j = 1; j < size; ++j) y[k] = y[k] + turned(x[j], j * k, size);
    }
    return y;
  }
  std::array<std::vector<Complex>, 2> halves;
  for (int j = 0; j < size; ++j) halves[j % 2].push_back(x[j]);
  const std::vector<Complex> even = transform(halves[0]);
  const std::vector<Complex> odd = transform(halves[1]);
  for (int k = 0; k < size / 2; ++k) {
    const Complex other = turned(odd[k], k, size);
    y[k] = even[k] + other;
    y[k + (size / 2)] = even[k] - other;
  }
  return y;
}

}  // namespace

// With the parts exchanged on the way in and out, the forward transform is the inverse one.
Registers FourierPass::butterfly(const Registers& parts, const Register& position) const {
  const int real = inverse ? 1 : 0;
  std::vector<Complex> x;
  for (int i = 0; i < radix; ++i) x.push_back({parts[(2 * i) + real], parts[(2 * i) + 1 - real]});
  std::vector<Complex> twiddles(radix);
  for (int i = 1; done > 1 && i < radix; ++i) {
    // A power magnifies the error of its base, so the fourth is computed afresh.
    if (i == 1 || i == 4) {
      const Register angle =
          convert(position, part) * (-2 * std::numbers::pi * i / static_cast<double>(done * radix));
      twiddles[i] = {cos(angle), sin(angle)};
    } else {
      const int step = i > 4 ? 4 : 1;
      twiddles[i] = twiddles[i - step] * twiddles[step];
    }
    x[i] = x[i] * twiddles[i];
  }
  Registers results;
  for (const auto& [first, second] : transform(x))
    results.insert(results.end(), {inverse ? second : first, inverse ? first : second});
  return results;
}

std::vector<FourierPass> plan_fourier(const Request& request, int widest, Routine& routine) {
  const Node& node = *find_opaque(request.body);
  const auto& [dtype, shape] = node.type();
  const int64_t length = shape.back().value();
  // Powers of two go first, since the later passes then have whole vectors.
  if (!is_plain_transform(node))
    fail(ErrorCode::invalid_file, "the contract promises more than a generated transform can do");
  std::vector<int> radices;
  int64_t rest = std::max<int64_t>(length, 1);
  for (; rest % 2 == 0; rest /= radices.back())
    radices.push_back(static_cast<int>(std::min<int64_t>(rest & -rest, widest)));
  for (int factor = largest_radix; factor > 1; factor -= 2) {
    for (; factor != 9 && rest % factor == 0; rest /= factor) radices.push_back(factor);
  }
  if (rest != 1) fail(ErrorCode::unsupported, "no kernel transforms a length of {}", length);
  if (radices.empty()) radices.push_back(1);

  std::vector<FourierPass> passes;
  FourierPass pass{part_type(dtype),
                   element_count(std::span(shape).first(shape.size() - 1)),
                   length,
                   1,
                   1,
                   node.as<op::Fourier>().inverse,
                   0,
                   0};
  for (const int radix : radices) {
    pass.done *= std::exchange(pass.radix, radix);
    pass.from =
        std::exchange(pass.to, (radices.size() - passes.size()) % 2 == 1 ? 1 : Argument::scratch);
    passes.push_back(pass);
  }
  if (passes.size() > 1) routine.scratch_bytes = node.type().bytes();
  return passes;
}

}  // namespace turnout::kernels

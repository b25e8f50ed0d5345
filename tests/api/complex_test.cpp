// Complex values where they meet control flow and donation.
#include <turnout/turnout.h>

#include <complex>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

using namespace std::complex_literals;

Tensor spiral(int64_t count) {
  const Tensor steps = linspace(0.5, 2, count, DType::f64);
  return steps * exp(steps * 2i);
}

TEST(ComplexTensors, DifferentiateThroughControlFlowAsWithoutIt) {
  const auto step = [](const Tensor& state, const Tensor& row) { return sin(state * row) + 0.5i; };
  const Function unrolled = [&](const Tensors& z) -> Tensors {
    return {exp(step(step(step(z[0][0], z[0][0]), z[0][1]), z[0][2])) * 1i};
  };
  const Function looped = [&](const Tensors& z) -> Tensors {
    const auto body = [&](const Tensors& carry, const Tensors& rows) {
      return Scanned{{step(carry[0], rows[0])}, {}};
    };
    const Tensors last = scan(body, {z[0][0]}, z).carry;
    const Function grown = [](const Tensors& x) -> Tensors { return {exp(x[0])}; };
    return {cond(isfinite(last[0]), grown, std::identity(), last)[0] * 1i};
  };
  const Tensor z = spiral(3);
  expect_close(jvp(looped, {z}, {conj(z)}).derivatives[0].array(),
               jvp(unrolled, {z}, {conj(z)}).derivatives[0].array());
  expect_close(vjp(looped, {z}, {z[1]}).derivatives[0].array(),
               vjp(unrolled, {z}, {z[1]}).derivatives[0].array());
}

TEST(ComplexTensors, UpdateInPlace) {
  const Function update = [](const Tensors& x) -> Tensors {
    const Tensor turned = x[0] * x[0] * x[1];
    return {turned, abs(turned) + x[1]};
  };
  const auto fresh = [] {
    const Tensors values = {spiral(1001), real(spiral(1001))};
    eval(values);
    return values;
  };
  const Tensors expected = update(fresh());
  const Tensors given = fresh();
  const std::byte* const memory = given[0].array().bytes().data();
  const Tensors found = jit(update, {.donate = {0, 1}})(given);
  eval(found);
  EXPECT_EQ(found[0].array().bytes().data(), memory);
  for (const int i : {0, 1}) expect_close(found[i].array(), expected[i].array());
}

}  // namespace
}  // namespace turnout::test

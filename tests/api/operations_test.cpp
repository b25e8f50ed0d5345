// The Python tests cover the functions. These are the overloads that only C++ has.
#include <gtest/gtest.h>

#include <vector>

#include "turnout/turnout.h"

namespace turnout {
namespace {

using Reals = std::vector<double>;

Reals elements(const Tensor& x) {
  const Array array = x.array();
  Reals all;
  for (int64_t i = 0; i < array.size(); ++i) all.push_back(array.real(i));
  return all;
}

TEST(Functions, ArangeIsOfFloatsIfAnyArgumentIs) {
  EXPECT_EQ(arange(0, 3).dtype(), DType::i64);
  EXPECT_EQ(arange(0, 2.5).dtype(), DType::f32);
  EXPECT_EQ(elements(arange(0, 1, 0.5)), (Reals{0, 0.5}));
}

TEST(Functions, LiteralsFindTheirOverloads) {
  const Tensor x = arange(1, 3);
  EXPECT_EQ(elements(repeat(x, 2)), (Reals{1, 1, 2, 2}));
  EXPECT_EQ(elements(repeat(x, x)), (Reals{1, 2, 2}));
  EXPECT_EQ(elements(pad(x, {1}, {0}, 0)), (Reals{0, 1, 2}));
  EXPECT_EQ(elements(pad(x, {1}, {0}, "wrap")), (Reals{2, 1, 2}));
  constexpr int64_t beyond_doubles = (int64_t{1} << 53) + 1;
  const Tensor padding = pad(astype(x, DType::i64), {1}, {0}, beyond_doubles)[0];
  EXPECT_EQ(padding.integer_item(), beyond_doubles);
  EXPECT_THROW(padding.item(), Error);
  EXPECT_EQ(elements(assign(x, {-1}, 7)), (Reals{1, 7}));
  EXPECT_EQ(elements(cumsum(x, 0, {.reverse = true})), (Reals{3, 2}));
  EXPECT_EQ(random::permutation(3).shape(), Extents{3});
  EXPECT_EQ(random::uniform(0, 1, Extents{2, 3}, {.dtype = DType::f64}).dtype(), DType::f64);
  EXPECT_EQ(elements(histogram(x, 2).counts), (Reals{1, 1}));
  EXPECT_EQ(elements(histogram(x, x).counts), (Reals{2}));
  EXPECT_EQ(elements(random::choice(1, {2})), (Reals{0, 0}));
  EXPECT_EQ(elements(sort(random::choice(x, {2}, false))), (Reals{1, 2}));
  EXPECT_EQ(nn::cross_entropy(zeros({2, 2}), x, 2).item(), std::log(2.0F));
}

TEST(Functions, ARuleACheckpointAndAnUpdateMakeOneStep) {
  const Function rounded =
      custom_vjp([](const Tensors& x) { return Tensors{round(x[0])}; },
                 [](const Tensors& x) { return Saved{{round(x[0])}, {}}; },
                 [](const Tensors&, const Tensors& cotangents) { return cotangents; });
  const Function loss =
      checkpoint([&](const Tensors& x) { return Tensors{sum(square(rounded(x)[0]))}; });
  const Tensors start = {arange(0.75, 2)};
  EXPECT_EQ(elements(jacobian(loss, start).derivatives[0]), (Reals{2, 4}));
  const optim::SGD sgd({.momentum = 0.5});
  const optim::State state = sgd.init(start);
  const Tensor rate = optim::linear_schedule(0.25, 0, 4)(state.step);
  EXPECT_EQ(elements(sgd.update(start, grad(loss)(start), state, rate).parameters[0]),
            (Reals{0.25, 0.75}));
}

}  // namespace
}  // namespace turnout

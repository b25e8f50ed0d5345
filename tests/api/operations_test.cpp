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
}

}  // namespace
}  // namespace turnout

#include <cmath>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

double stored(DType dtype, double value) { return Array::of_reals(dtype, {}, {value}).real(0); }

TEST(Array, HalfTypesRoundToNearestEven) {
  EXPECT_EQ(stored(DType::f16, 1 + 0x1p-11), 1);
  EXPECT_EQ(stored(DType::f16, 1 + 0x3p-11), 1 + 0x1p-9);
  EXPECT_EQ(stored(DType::f16, 65519), 65504);
  EXPECT_EQ(stored(DType::f16, 65520), INFINITY);
  EXPECT_EQ(stored(DType::f16, -0x3p-25), -0x1p-23);
  EXPECT_EQ(stored(DType::bf16, 1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_TRUE(std::isnan(stored(DType::bf16, NAN)));
}

TEST(Array, IntegersTruncateAndSaturate) {
  EXPECT_EQ(stored(DType::i8, -1.7), -1);
  EXPECT_EQ(stored(DType::i8, -300), -128);
  EXPECT_EQ(stored(DType::u8, -3), 0);
  EXPECT_EQ(stored(DType::i32, NAN), 0);
  EXPECT_EQ(Array::of_reals(DType::i64, {}, {1e30}).integer(0), INT64_MAX);
}

TEST(Array, RefusesSizesThatCannotExist) {
  EXPECT_THAT(error_of([] { Array(DType::f32, {-1}); }), HasSubstr("negative"));
  EXPECT_THAT(error_of([] { Array(DType::f32, {int64_t{1} << 58}); }),
              HasSubstr("cannot allocate"));
  EXPECT_THAT(error_of([] { Array(DType::f32, {3}, Bytes::allocate(8)); }),
              HasSubstr("needs 12 bytes"));
}

}  // namespace
}  // namespace turnout::test

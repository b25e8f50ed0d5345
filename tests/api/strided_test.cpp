#include "ops/arrays/strided.h"

#include <random>

#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

using StridedViews = Lazy;

TEST_P(StridedViews, ReadWhatTheirStridesName) {
  std::vector<double> counted_up(4000);
  std::iota(counted_up.begin(), counted_up.end(), 0);
  const Tensor span = here(counted_up);
  const Array on_host = span.array();
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): the same cases each time
  const auto between = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int round = 0; round < 24; ++round) {
    StridedArray array{lazy::value_of(span), between(1900, 2100)};
    for (int axis = 0; axis < round % 4; ++axis) {
      array.extents.push_back(between(1, 9));
      array.strides.push_back(between(0, 4) == 0 ? 0 : between(-70, 70));
    }
    const Array expected(DType::f32, array.extents);
    copy_strided(expected.bytes().data(), on_host, array.extents, array.strides, array.offset);
    EXPECT_EQ(view_of(array, span.state()->pin).array(), expected)
        << fmt::format("{} by {}", array.extents, array.strides);
  }
}

TEST_P(StridedViews, AreFusedIntoTheirReaders) {
  const Tensor span = here(std::vector<double>(5000, 0.5));
  for (const int64_t rows : {30, 31, 40, 45}) {
    const Tensor view = view_of({lazy::value_of(span), 3, {rows, 20}, {1, 100}}, span.state()->pin);
    EXPECT_EQ(counted(&Statistics::launches, [&] { eval({view + 1}); }), 1);
    EXPECT_EQ(sum(matmul(view, matrix_transpose(view))).item(), rows * rows * 5);
    EXPECT_FALSE(view.is_evaluated());
  }
}

INSTANTIATE_TEST_SUITE_P(, StridedViews, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace turnout::test

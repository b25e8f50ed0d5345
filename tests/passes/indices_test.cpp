// Gathers and scatters whose indices are evenly spaced.
#include "tests/passes/outlines.h"

namespace turnout::test {
namespace {

using B = CaseBuilder;
using testing::HasSubstr;

Value numbers(B& b, const Extents& shape, const Extents& values) {
  return b.constant(Array::of_integers(DType::i64, shape, values));
}

std::string gathering(const Extents& shape, const Extents& indices) {
  return after("slices", [=](B& b) {
    return Values{b.gather(b.in({b.n, 7, b.m}), {numbers(b, shape, indices)}, 1)};
  });
}

/// `x[:, rows, columns] = y`, with a tuple for each element as ONNX has it.
std::string assigning(std::string_view last, const Extents& rows, const Extents& columns,
                      std::optional<Op> combine = {}) {
  return after(last, [=](B& b) {
    const Shape block = {3, std::ssize(rows), std::ssize(columns)};
    const Value tuples = b.concat(
        {b.broadcast_to(b.reshape(b.iota(3), {3, 1, 1, 1}), {3, block[1], block[2], 1}),
         b.broadcast_to(numbers(b, {std::ssize(rows), 1, 1}, rows), {3, block[1], block[2], 1}),
         b.broadcast_to(numbers(b, {std::ssize(columns), 1}, columns), {3, block[1], block[2], 1})},
        3);
    Values indices;
    for (int i = 0; i < 3; ++i) indices.push_back(b.reshape(b.slice(tuples, 3, i, 1), block));
    const Value updates = b.in({3, block[1], block[2], b.n});
    return Values{b.scatter(b.in({3, 5, 4, b.n}), updates, indices, 0, combine)};
  });
}

TEST(RegularIndices, MakeASliceOfAGather) {
  EXPECT_EQ(gathering({}, {2}), "");
  EXPECT_EQ(gathering({}, {-7}), "");
  EXPECT_EQ(gathering({3}, {1, 3, 5}), "");
  EXPECT_EQ(gathering({1, 3}, {-3, -2, -1}), "");
  EXPECT_EQ(gathering({2, 2}, {4, 4, 4, 4}), "");
}

TEST(RegularIndices, LeaveOtherGathers) {
  EXPECT_EQ(gathering({3}, {0, 1, 3}), "gather");
  EXPECT_EQ(gathering({3}, {-1, 0, 1}), "gather");
  EXPECT_EQ(gathering({2, 2}, {0, 1, 2, 3}), "gather");
  const auto of_two = [](const Extents& first, const Extents& second) {
    return after("slices", [=](B& b) {
      return Values{
          b.gather(b.in({4, 4}), {numbers(b, first, {0, 1}), numbers(b, second, {1, 3})}, 0)};
    });
  };
  EXPECT_EQ(of_two({2, 1}, {2}), "");
  EXPECT_EQ(of_two({2}, {2}), "gather");     // a diagonal
  EXPECT_EQ(of_two({2}, {2, 1}), "gather");  // transposed
}

TEST(RegularIndices, StayWhereTheyMayBeOutOfRange) {
  for (const int64_t last : {7, -8}) {
    const auto build = [=](B& b) {
      return Values{b.gather(b.in({7}), {numbers(b, {2}, {last - 3, last})}, 0),
                    b.gather(b.in({b.n}), {numbers(b, {}, {2})}, 0)};
    };
    EXPECT_EQ(outline(slice_at_regular_indices(Case{"", build}.symbolic_graph())), "gather gather");
  }
}

TEST(RegularIndices, MakeConcatsOfAScatterThatWritesMost) {
  EXPECT_EQ(assigning("slices", {0, 1, 2, 3, 4}, {0, 1, 2, 3}), "");
  EXPECT_EQ(assigning("slices", {1, 2, 3}, {0, 1, 2, 3}), "concat");
  EXPECT_EQ(assigning("slices", {1, 2, 3, 4}, {0, 1, 2}), "concat concat");
}

TEST(RegularIndices, LeaveOtherScatters) {
  EXPECT_THAT(assigning("slices", {1, 2}, {0, 1, 2}), HasSubstr("scatter"));
  EXPECT_THAT(assigning("slices", {0, 2, 4}, {0, 1, 2, 3}), HasSubstr("scatter"));
  EXPECT_THAT(assigning("slices", {1, 1, 1, 1}, {0, 1, 2, 3}), HasSubstr("scatter"));
  EXPECT_THAT(assigning("slices", {1, 2, 3}, {0, 1, 2, 3}, Op::add), HasSubstr("scatter"));
}

TEST(RegularIndices, AreNotStoredAsTuples) {
  const auto build = [](B& b) {
    const Value tuples = b.concat({b.broadcast_to(b.in({b.n, 1, 1}), {b.n, b.m, 1}),
                                   b.broadcast_to(b.in({b.m, 1}), {b.n, b.m, 1})},
                                  2);
    return Values{b.slice(tuples, 2, 1, 1)};
  };
  EXPECT_EQ(after("simplify", build), "");
}

}  // namespace
}  // namespace turnout::test

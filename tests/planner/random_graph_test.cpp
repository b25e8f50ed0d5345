// Random graphs reach combinations of views, reductions and fusion that nobody would write down.
// They are in i32, so that any difference from the reference is a fault.
#include <numeric>
#include <random>

#include "ir/text.h"
#include "tests/kernels/cases.h"
#include "tests/planner/choices.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

class RandomGraph {
 public:
  RandomGraph(CaseBuilder& builder, int seed) : b_(builder), generator_(seed) {}

  Values build() {
    Shape shape;
    for (int64_t rank = pick(1, 3); rank > 0; --rank) shape.push_back(extent());
    values_ = {b_.in(shape, DType::i32)};
    for (int64_t steps = pick(3, 12); steps > 0; --steps) {
      const Value next = step(pick(0, 3) == 0 ? any_value() : values_.back());
      if (b_.rank(next) >= 1 && b_.rank(next) <= 4 &&
          typical_value(element_count(b_.shape(next))) < 200000)
        values_.push_back(next);
    }
    return {values_.back(), any_value()};
  }

 private:
  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(generator_);
  }
  Size extent() { return Shape{1, 2, 4, 5, 20, b_.n, b_.m}[pick(0, 6)]; }
  Value any_value() { return values_[pick(0, std::ssize(values_) - 1)]; }

  /// An earlier value that broadcasts to the shape of `x`, or else a new input.
  Value partner(Value x) {
    Shape shape = b_.shape(x);
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Value other = any_value();
      const Shape own = b_.shape(other);
      const auto fits = [](const Size& a, const Size& b) { return a == 1 || b == 1 || a == b; };
      const std::size_t common = std::min(own.size(), shape.size());
      if (std::equal(own.rbegin(), own.rbegin() + static_cast<std::ptrdiff_t>(common),
                     shape.rbegin(), fits))
        return other;
    }
    for (Size& size : shape) size = pick(0, 2) == 0 ? 1 : size;
    return b_.in(shape, DType::i32);
  }

  Value reshape(Value x, int64_t axis) {
    Shape shape = b_.shape(x);
    if (axis > 0 && pick(0, 1) == 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      const int64_t factor = shape[axis].divisible_by(2) ? 2 : 1;
      shape[axis] = floor_divide(shape[axis], factor);
      shape.insert(shape.begin() + axis + pick(0, 1), factor);
    }
    return b_.reshape(x, shape);
  }

  Value step(Value x) {
    const int64_t rank = b_.rank(x);
    const int64_t axis = pick(0, rank - 1);
    const Size size = b_.shape(x)[axis];
    const Op combine = std::array{Op::add, Op::maximum}[pick(0, 1)];
    Shape padding(rank, 0);
    padding[axis] = pick(1, 2);
    switch (pick(0, 16)) {
      case 0: return b_.move_axis(x, axis, pick(0, rank - 1));
      case 1: return reshape(x, axis);
      case 2: return b_.slice(x, axis, 0, ceil_divide(size, 2), pick(1, 2));
      case 3: return b_.slice(x, axis, size - 1, size, -1);
      case 4: return b_.pad(x, padding, padding, Array::of_integers(DType::i32, {}, {7}));
      case 5: return b_.concat({x, b_.apply(Op::negative, {x})}, axis);
      case 6: return b_.reduce(combine, x, {axis});
      case 7: return b_.squeeze(b_.reduce(combine, x, {axis}), {axis});
      case 8:
        return b_.apply(
            Op::subtract,
            {x, b_.reduce(combine, x, axis == 0 ? Extents{0} : Extents{pick(0, axis - 1), axis})});
      case 9: return b_.matmul(x, b_.in({b_.shape(x).back(), extent()}, DType::i32));
      case 10: return rank < 2 ? x : b_.matmul(x, b_.move_axis(x, -1, -2));
      case 11:
        return provably_at_most(2, size) ? b_.gather(x, {b_.indices({extent()}, 2)}, axis) : x;
      case 12: return b_.scan(combine, x, axis);
      case 13: {
        if (!provably_at_most(2, size)) return x;
        const Value picks = b_.indices({extent()}, 2);
        return b_.scatter(x, b_.gather(x, {b_.flip(picks, 0)}, axis), {picks}, axis, combine);
      }
      default:
        return b_.apply(std::array{Op::add, Op::multiply, Op::minimum}[pick(0, 2)],
                        {x, partner(x)});
    }
  }

  CaseBuilder& b_;
  std::mt19937 generator_;
  Values values_;
};

using RandomGraphs = OnEachDevice;

TEST_P(RandomGraphs, MatchTheReference) {
  // --gtest_random_seed=N tries other graphs.
  constexpr int count = 100;
  const int first = GTEST_FLAG_GET(random_seed) * count;
  for (int seed = first; seed < first + count && !HasFailure(); ++seed) {
    const Graph graph =
        Case{"", [&](CaseBuilder& b) { return RandomGraph(b, seed).build(); }}.symbolic_graph();
    SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, print_graph(graph)));
    EXPECT_NO_THROW(check(graph, {{{"n", 3}, {"m", 17}, {"k", 0}},
                                  {{"n", 1}, {"m", 4}, {"k", 0}},
                                  {{"n", 0}, {"m", 2}, {"k", 0}}}));
  }
}

using SplitGroups = DeviceTest;

TEST_F(SplitGroups, MatchTheReference) {
  open({"cpu", "cpu"});
  options_.bindings.add(parse_contracts(cpu_contracts(), beside_the_tests("mine.toml")));
  favour(options_, "my.multiply");
  constexpr int count = 40;
  const int first = GTEST_FLAG_GET(random_seed) * count;
  for (int seed = first; seed < first + count && !HasFailure(); ++seed) {
    const Graph graph =
        Case{"", [&](CaseBuilder& b) { return RandomGraph(b, seed).build(); }}.symbolic_graph();
    if (std::ranges::count(graph.nodes(), Op::multiply, &Node::op) == 0) continue;
    SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, print_graph(graph)));
    EXPECT_NO_THROW(
        check(graph, {{{"n", 3}, {"m", 17}, {"k", 0}}, {{"n", 0}, {"m", 2}, {"k", 0}}}));
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphs, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test

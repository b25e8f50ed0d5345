// Random graphs reach combinations of views, reductions and fusion that nobody would write down.
// In i32 any difference from the reference is a fault. In f64, rounding stays far below what a
// wrong rewrite does, and the graphs also tempt the passes with NaN, casts and near-patterns.
#include <gtest/gtest-spi.h>

#include <numeric>
#include <random>

#include "ir/reference.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "tests/kernels/cases.h"
#include "tests/planner/choices.h"
#include "tests/support/shrink.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

class RandomGraph {
 public:
  RandomGraph(CaseBuilder& builder, int seed, DType dtype = DType::i32)
      : b_(builder), generator_(seed), dtype_(dtype) {}

  Values build() {
    Shape shape;
    for (int64_t rank = pick(1, 3); rank > 0; --rank) shape.push_back(extent());
    values_ = {b_.in(shape, dtype_)};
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
    return b_.in(shape, dtype_);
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

  /// Steps that a rewrite might take for something simpler than they are.
  Value temptation(Value x, int64_t axis) {
    const auto number = [&] {
      return std::array<double, 7>{0, 1, -1, 2, 0.5, 3, -INFINITY}[pick(0, 6)];
    };
    const Value positive = b_.apply(Op::less, {b_.scalar(dtype_, 0), partner(x)});
    switch (pick(0, 9)) {
      case 0:
        return b_.apply(std::array{Op::multiply, Op::add, Op::divide, Op::maximum}[pick(0, 3)], x,
                        number());
      case 1: return b_.apply(Op::pow, x, std::array<double, 6>{0, 1, 2, 3, -1, 0.5}[pick(0, 5)]);
      case 2: return b_.apply(std::array{Op::subtract, Op::divide}[pick(0, 1)], {x, x});
      case 3:
        return b_.cast(
            b_.cast(b_.apply(Op::multiply, b_.in(b_.shape(x), dtype_), 100),
                    std::array{DType::i8, DType::f16, DType::f32, DType::boolean}[pick(0, 3)]),
            dtype_);
      case 4: return b_.apply(Op::select, {positive, x, b_.scalar(dtype_, number())});
      case 5: return b_.softmax(x, {axis});
      case 6: return b_.apply(std::array{Op::tanh, Op::sqrt, Op::abs, Op::gelu}[pick(0, 3)], {x});
      case 7: {  // a layer norm, unless the two means run along different axes
        const Value centred = b_.apply(Op::subtract, {x, b_.mean(x, {axis})});
        const Value variance = b_.mean(b_.apply(Op::pow, centred, 2), {pick(0, b_.rank(x) - 1)});
        return b_.apply(Op::divide,
                        {centred, b_.apply(Op::sqrt, {b_.apply(Op::add, variance, 0.5)})});
      }
      case 8: {  // a softmax, likewise
        const Value powers =
            b_.apply(Op::exp, {b_.apply(Op::subtract, {x, b_.reduce(Op::maximum, x, {axis})})});
        return b_.apply(Op::divide,
                        {powers, b_.reduce(Op::add, powers, {pick(0, b_.rank(x) - 1)})});
      }
      default: {  // a size that depends on data
        Extents all(b_.rank(positive));
        std::iota(all.begin(), all.end(), 0);
        const Value count = b_.reduce(
            Op::add, b_.cast(b_.apply(Op::less, b_.in(b_.shape(positive), dtype_), 0), DType::i64),
            all);
        const Size kept = min(b_.read_sizes(count, 0)[0], b_.shape(x)[axis]);
        // It is padded again, since later steps make inputs of the same shape.
        const Shape none(b_.rank(x), 0);
        Shape rest = none;
        rest[axis] = b_.shape(x)[axis] - kept;
        const Value sums = b_.scan(Op::add, b_.slice(x, axis, 0, kept), axis);
        return b_.pad(sums, none, rest, identity_of(Op::add, dtype_));
      }
    }
  }

  Value step(Value x) {
    const int64_t rank = b_.rank(x);
    const int64_t axis = pick(0, rank - 1);
    if (is_float(dtype_) && pick(0, 1) == 0) return temptation(x, axis);
    const Size size = b_.shape(x)[axis];
    const Op combine = std::array{Op::add, Op::maximum}[pick(0, 1)];
    Shape padding(rank, 0);
    padding[axis] = pick(1, 2);
    switch (pick(0, 16)) {
      case 0: return b_.move_axis(x, axis, pick(0, rank - 1));
      case 1: return reshape(x, axis);
      case 2: return b_.slice(x, axis, 0, ceil_divide(size, 2), pick(1, 2));
      case 3: return b_.slice(x, axis, size - 1, size, -1);
      case 4: return b_.pad(x, padding, padding, Array::of_reals(dtype_, {}, {7}));
      case 5: return b_.concat({x, b_.apply(Op::negative, {x})}, axis);
      case 6: return b_.reduce(combine, x, {axis});
      case 7: return b_.squeeze(b_.reduce(combine, x, {axis}), {axis});
      case 8:
        return b_.apply(
            Op::subtract,
            {x, b_.reduce(combine, x, axis == 0 ? Extents{0} : Extents{pick(0, axis - 1), axis})});
      case 9: return b_.matmul(x, b_.in({b_.shape(x).back(), extent()}, dtype_));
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
  DType dtype_;
  Values values_;
};

class RandomGraphs : public OnEachDevice {
 protected:
  /// Empty if the graph matches the reference.
  std::string fault_in(const Graph& graph) const {
    constexpr double roundings = 1e7;  // 2e-9, as sums cancel and the next step magnifies that
    testing::TestPartResultArray faults;
    try {
      const testing::ScopedFakeTestPartResultReporter quiet(&faults);
      const std::unique_ptr<Program> program = load(graph);
      for (const auto& [n, m] : {std::pair(3, 17), {1, 4}, {0, 2}}) {
        const std::vector<Array> inputs = random_inputs(graph, {{"n", n}, {"m", m}, {"k", 0}});
        const std::vector<Array> expected = evaluate_graph(graph, inputs);
        const std::vector<Array> found = program->run(inputs);
        for (std::size_t i = 0; i < found.size(); ++i)
          expect_close(found[i], expected[i], roundings);
      }
    } catch (const Error& error) {
      return error.what();
    }
    return faults.size() == 0 ? "" : faults.GetTestPartResult(0).summary();
  }

  /// --gtest_random_seed=N tries other graphs.
  void try_graphs(int count, DType dtype) const {
    const int first = GTEST_FLAG_GET(random_seed) * count;
    for (int seed = first; seed < first + count; ++seed) {
      const Graph graph = Case{
          "", [&](CaseBuilder& b) {
            return RandomGraph(b, seed, dtype).build();
          }}.symbolic_graph();
      if (fault_in(graph).empty()) continue;
      // A step that only makes the graph invalid would hide the fault.
      const Graph small = shrink(graph, [&](const Graph& candidate) {
        return error_of([&] { verify(candidate); }) == error_of([] {}) &&
               !fault_in(candidate).empty();
      });
      FAIL() << fmt::format("seed {}: {}\n{}", seed, fault_in(small), print_graph(small));
    }
  }
};

TEST_P(RandomGraphs, MatchTheReference) { try_graphs(100, DType::i32); }
TEST_P(RandomGraphs, MatchTheReferenceInFloats) { try_graphs(60, DType::f64); }

TEST(Shrinking, LeavesOnlyWhatTheFaultNeeds) {
  const Graph graph =
      graph_of(R"(%a = input() : f32[n]  %b = input() : f32[n]  %c = add(%a, %b)  %d = exp(%c)
      %e = negative(%d)  %f = multiply(%e, %a)  %g = tanh(%f)  %h = abs(%g)  output %h  output %c)");
  const Graph small = shrink(graph, [](const Graph& candidate) {
    return std::ranges::count(candidate.nodes(), Op::exp, &Node::op) == 1 &&
           std::ranges::count(candidate.nodes(), Op::tanh, &Node::op) == 1;
  });
  EXPECT_EQ(small.nodes().size(), 3) << print_graph(small);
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

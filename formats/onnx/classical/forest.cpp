#include "formats/onnx/classical/forest.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/limits.h"

namespace turnout::onnx {
namespace {

constexpr int64_t deepest = 512;

}  // namespace

Forest::Forest(const std::vector<Branch>& branches, const std::vector<Child>& roots, int64_t leaves)
    : comparisons_(branches.size()), trees_(std::ssize(roots)), leaves_(leaves) {
  const auto exists = [&](Child child) { return child >= -leaves && child < std::ssize(branches); };
  expect(!roots.empty() && std::ranges::all_of(roots, exists), "it has no tree, or a missing root");
  for (std::size_t i = 0; i < branches.size(); ++i) {
    Branch branch = branches[i];
    expect(exists(branch.yes) && exists(branch.no), "a node has a child that does not exist");
    expect(branch.feature >= 0 && branch.feature < INT32_MAX, "there is no feature {}",
           branch.feature);
    if (branch.test == Test::unequal) {
      std::swap(branch.yes, branch.no);
      branch.missing_is_true = false;  // since NaN is unequal to all
    }
    if (branch.test >= Test::equal) {
      std::erase_if(branch.values, [](double value) { return std::isnan(value); });
      std::ranges::sort(branch.values);
    }
    const Comparison own =
        branch.test >= Test::equal
            ? searched(branch, branch.values)
            : compared(branch.test, branch, branch.values[0], branch.yes, branch.no);
    comparisons_[i] = own;
  }
  lay_out(roots);
}

Forest::Comparison Forest::compared(Test test, const Branch& branch, double bound, Child yes,
                                    Child no) {
  bool negates = test == Test::at_most || test == Test::below;
  bool includes = test == Test::at_most || test == Test::at_least;
  if (branch.missing_is_true) {
    // A NaN fails the opposite test too.
    negates = !negates;
    includes = !includes;
    std::swap(yes, no);
    if (std::isnan(bound)) return {branch.feature, false, true, -INFINITY, yes, no};
  }
  return {branch.feature, negates, includes, negates ? -bound : bound, yes, no};
}

/// A binary search. A NaN takes every `yes` on its way, or every `no`.
Forest::Comparison Forest::searched(const Branch& branch, std::span<const double> sorted) {
  if (sorted.empty()) return compared(Test::at_least, branch, NAN, branch.yes, branch.no);
  const std::size_t half = sorted.size() / 2;
  if (half == 0) {
    const Child exact = added(compared(Test::at_most, branch, sorted[0], branch.yes, branch.no));
    return compared(Test::at_least, branch, sorted[0], exact, branch.no);
  }
  const Child upper = added(searched(branch, sorted.subspan(half)));
  const Child lower = added(searched(branch, sorted.first(half)));
  return compared(Test::at_least, branch, sorted[half], upper, lower);
}

Forest::Child Forest::added(const Comparison& comparison) {
  comparisons_.push_back(comparison);
  return std::ssize(comparisons_) - 1;
}

void Forest::lay_out(const std::vector<Child>& roots) {
  slots_ = roots;
  for (const Comparison& each : comparisons_) slots_.insert(slots_.end(), {each.no, each.yes});
  std::vector<int64_t> last_level(comparisons_.size(), -1);
  for (std::vector<Child> level = roots;; ++depth_) {
    std::vector<Child> next;
    for (const Child child : level) {
      if (child >= 0 && std::exchange(last_level[child], depth_) != depth_)
        next.insert(next.end(), {comparisons_[child].no, comparisons_[child].yes});
    }
    if (next.empty()) return;
    expect(depth_ < deepest, "a tree has a cycle, or more than {} levels", deepest);
    level = std::move(next);
  }
}

Tensor Forest::walked(const Tensor& x) const {
  int64_t features = 1;
  for (const Comparison& each : comparisons_) features = std::max(features, each.feature + 1);
  require(x.extent(1) >= features, "the trees read {} features, found {}", features, x.extent(1));
  // One word has the slot of a node's first child, its column of the samples, and `includes`.
  const int shift = std::bit_width(static_cast<uint64_t>(2 * features)) + 1;
  Extents words;
  std::vector<double> bounds;
  for (const Child child : slots_) {
    // A leaf fails its test, and is its own first child.
    const Comparison own = child < 0 ? Comparison{.bound = NAN} : comparisons_[child];
    const int64_t first = child < 0 ? std::ssize(words) : trees_ + (2 * child);
    const int64_t column = own.feature + (own.negates ? features : 0);
    words.push_back((first << shift) + (column * 2) + (own.includes ? 1 : 0));
    bounds.push_back(own.bound);
  }
  const bool are_floats = std::ranges::all_of(
      bounds, [](double bound) { return std::isnan(bound) || static_cast<float>(bound) == bound; });
  const DType real = are_floats ? x.dtype() : DType::f64;
  const DType index = std::ranges::max(words) <= INT32_MAX ? DType::i32 : DType::i64;
  const Tensor word_of(Array::of_integers(index, {std::ssize(words)}, words));
  const Tensor bound_of(Array::of_reals(real, {std::ssize(bounds)}, bounds));
  // Where both fit into 64 bits, one lookup gets them.
  std::optional<Tensor> pair_of;
  if (index == DType::i32 && real == DType::f32) {
    for (std::size_t i = 0; i < words.size(); ++i)
      words[i] +=
          int64_t{std::bit_cast<int32_t>(static_cast<float>(bounds[i]))} * (int64_t{1} << 32);
    pair_of = Tensor(Array::of_integers(DType::i64, {std::ssize(words)}, words));
  }
  const Tensor used = astype(narrow(x, 1, 0, features), real);
  const Tensor columns = concat({used, -used}, 1);

  const bool always_includes = std::ranges::all_of(comparisons_, &Comparison::includes);
  const bool never_includes = std::ranges::none_of(comparisons_, &Comparison::includes);
  // The clamps change no index, but show the kernels that none needs a check.
  const auto clamped = [](const Tensor& position, int64_t count) {
    return minimum(position, count - 1);
  };
  const auto test = [&](const Tensor& word, const Tensor& bound) {
    const Tensor column = clamped((word >> 1) & ((int64_t{1} << (shift - 1)) - 1), 2 * features);
    const Tensor value = take_along_axis(columns, column, 1);
    if (never_includes) return value > bound;
    if (always_includes) return value >= bound;
    return (value > bound) | (equal(value, bound) & equal(word & 1, 1));
  };
  const Integers shape = {x.extent(0), trees_};
  Tensor slot = broadcast_to(astype(count_to(trees_), index), shape);
  for (int64_t level = 0; level < depth_; ++level) {
    const auto look_up = [&](const Tensor& table) {
      return level == 0 ? broadcast_to(narrow(table, 0, 0, trees_), shape) : take(table, slot);
    };
    const auto node = [&]() -> std::pair<Tensor, Tensor> {
      if (!pair_of) return {look_up(word_of), look_up(bound_of)};
      const Tensor pair = look_up(*pair_of);
      return {astype(pair, index), bitcast(astype(pair >> 32, index), real)};
    };
    const auto [word, bound] = node();
    const Tensor next = (word >> shift) + astype(test(word, bound), index);
    slot = clamped(maximum(next, 0), std::ssize(slots_));
  }
  return slot;
}

Tensor Forest::scores(const Tensor& x, const std::vector<Vote>& votes, int64_t targets,
                      Aggregate aggregate) const {
  expect(targets > 0 && targets <= limits::sparse_elements / std::ssize(slots_) &&
             targets <= limits::sparse_elements / std::max<int64_t>(leaves_, 1),
         "it cannot have {} targets", targets);
  const bool sums = aggregate == Aggregate::mean || aggregate == Aggregate::sum;
  // A minimum is the negated maximum of the negated votes.
  const double sign = aggregate == Aggregate::minimum ? -1 : 1;
  std::vector<double> by_leaf(leaves_ * targets, sums ? 0 : -INFINITY);
  for (const auto [leaf, target, weight] : votes) {
    expect(target >= 0 && target < targets, "there is no target {} among {}", target, targets);
    double& cell = by_leaf[(leaf * targets) + target];
    cell = sums ? cell + weight : std::max(cell, sign * weight);
  }
  std::vector<double> by_slot(slots_.size() * targets);
  for (int64_t i = 0; i < std::ssize(slots_); ++i) {
    for (int64_t target = 0; slots_[i] < 0 && target < targets; ++target)
      by_slot[(i * targets) + target] = by_leaf[(~slots_[i] * targets) + target];
  }
  const Tensor table(Array::of_reals(x.dtype(), {std::ssize(slots_), targets}, by_slot));
  Tensor total = reduce(sums ? Op::add : Op::maximum, take(table, walked(x)), {1});
  if (aggregate == Aggregate::mean) return total / static_cast<double>(trees_);
  return sums ? total : where(equal(total, -INFINITY), 0, total * sign);
}

}  // namespace turnout::onnx

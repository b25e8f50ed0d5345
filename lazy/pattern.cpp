#include "lazy/pattern.h"

#include "base/error.h"

namespace turnout::lazy {
namespace {

/// Each candidate starts with a symbol of its own. What the graph then requires of them tells which
/// are the same, and which cannot change.
class Unifier {
 public:
  Unifier(const Extents& sizes, const Pattern& pattern)
      : sizes_(sizes), leaders_(sizes.size() + 1), fixed_(sizes.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (pattern[i] < 0) positions_.emplace(size_for(pattern[i], sizes[i]).as_symbol()->name, i);
    }
  }

  void learn_from(const Graph& graph) {
    for (const Requirement& requirement : graph.requirements()) learn_from(requirement.zero);
    for (const Node& node : graph.nodes()) {
      if (is_contraction(node.op)) {
        for (const std::size_t i : positions_in(node.type().shape.back())) columns_.push_back(i);
      }
      for (const auto& [role, inner] : node.subgraphs()) learn_from(inner);
    }
  }

  Pattern finish(const std::vector<Guess>& guesses) {
    std::set<std::size_t> promised;
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      if (guesses[i] == Guess::will_vary) promised.insert(leader(i));
    }
    // The columns of a product come from weights, which seldom change, and shape its tiles.
    for (const std::size_t i : columns_) {
      if (!promised.contains(leader(i))) unite(i, fixed_);
    }
    Pattern pattern = sizes_;
    for (const auto& [name, i] : positions_) {
      if (leader(i) != leader(fixed_)) pattern[i] = ~static_cast<int64_t>(leader(i));
    }
    return pattern;
  }

 private:
  std::set<std::size_t> positions_in(const Size& size) const {
    std::set<std::size_t> found;
    size.for_each_symbol([&](const Symbol& symbol) { found.insert(positions_.at(symbol.name)); });
    return found;
  }

  void learn_from(const Size& zero) {
    const auto holds_with_doubled = [&](const std::set<std::size_t>& chosen) {
      return zero.substitute([&](const Symbol& symbol) {
        return symbol.typical * (chosen.contains(positions_.at(symbol.name)) ? 2 : 1);
      }) == 0;
    };
    const std::set<std::size_t> all = positions_in(zero);
    for (const std::size_t i : all) {
      if (holds_with_doubled({i})) continue;
      std::set<std::size_t> equal = all;
      std::erase_if(equal, [&](std::size_t other) { return sizes_[other] != sizes_[i]; });
      if (holds_with_doubled(equal)) {
        for (const std::size_t other : equal) unite(i, other);
      } else if (!holds_with_doubled(all)) {
        unite(i, fixed_);
      }
    }
  }

  std::size_t leader(std::size_t i) {
    while (leaders_[i] != i) i = leaders_[i] = leaders_[leaders_[i]];
    return i;
  }

  void unite(std::size_t a, std::size_t b) {
    const std::size_t second = leader(b);
    leaders_[leader(a)] = second;
  }

  const Extents& sizes_;
  std::vector<std::size_t> leaders_;
  std::size_t fixed_;  // what is united with it stays a number
  std::map<std::string, std::size_t> positions_;
  std::vector<std::size_t> columns_;
};

}  // namespace

Size size_for(int64_t entry, int64_t size) {
  if (entry >= 0) return size;
  return Size(
      Symbol{.name = fmt::format("size{}", ~entry), .bounds = {smallest_symbol}, .typical = size});
}

bool fits(const Pattern& pattern, const Extents& sizes) {
  Extents values(sizes.size());
  return std::ranges::equal(pattern, sizes, [&](int64_t wanted, int64_t size) {
    if (wanted >= 0) return wanted == size;
    const int64_t earlier = std::exchange(values[~wanted], size);
    return size >= smallest_symbol && (earlier == 0 || earlier == size);
  });
}

Pattern generalize(const Pattern& before, Extents sizes) {
  std::map<std::pair<int64_t, int64_t>, int64_t> symbols;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (before[i] == sizes[i] || sizes[i] < smallest_symbol) continue;
    sizes[i] = symbols.try_emplace({before[i], sizes[i]}, ~std::ssize(symbols)).first->second;
  }
  return sizes;
}

Pattern find_free_sizes(const Extents& sizes, const std::vector<Guess>& guesses,
                        const std::function<Graph(const Pattern&)>& build) {
  // A size that equals a promised one may be that size again, as a mask's length is.
  std::set<int64_t> promised;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (guesses[i] == Guess::will_vary) promised.insert(sizes[i]);
  }
  Pattern pattern = sizes;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (guesses[i] == Guess::integer_argument) continue;
    if (sizes[i] >= smallest_symbol && (guesses[i] != Guess::fixed || promised.contains(sizes[i])))
      pattern[i] = ~static_cast<int64_t>(i);
  }
  if (pattern == sizes) return sizes;
  Unifier unifier(sizes, pattern);
  unifier.learn_from(build(pattern));
  return unifier.finish(guesses);
}

}  // namespace turnout::lazy

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/linalg/contractions.h"

namespace turnout {
namespace {

/// One for each axis. A letter stands for itself, and the axes of an ellipsis are ... -2, -1.
using Labels = Extents;

struct Term {
  Tensor tensor;
  Labels labels;
};

bool contains(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

int64_t place_of(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// One operand's subscripts, or the result's.
struct Subscripts {
  Labels letters;
  std::optional<int64_t> ellipsis;  // how many letters come before it

  explicit Subscripts(std::string_view text) {
    while (!text.empty()) {
      const char next = text.front();
      if (text.starts_with("...") && !ellipsis) {
        ellipsis = std::ssize(letters);
        text.remove_prefix(2);
      } else if ((next >= 'a' && next <= 'z') || (next >= 'A' && next <= 'Z')) {
        letters.push_back(next);
      } else {
        fail(ErrorCode::invalid_argument, "expected a letter or one '...', found '{}'", text);
      }
      text.remove_prefix(1);
    }
  }

  Labels labels(int64_t unnamed_axes) const {
    Labels all = letters;
    const Labels unnamed = axis_range(-unnamed_axes, 0);
    all.insert(all.begin() + ellipsis.value_or(0), unnamed.begin(), unnamed.end());
    return all;
  }
};

class Einsum {
 public:
  Einsum(std::string text, const Tensors& operands) {
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    read_inputs(std::string_view(text).substr(0, arrow), operands);
    if (arrow == std::string::npos) {
      imply_output();
    } else {
      read_output(std::string_view(text).substr(arrow + 2));
    }
  }

  Tensor run() {
    for (Term& term : terms_) take_diagonals(term);
    for (Term& term : terms_) agree_on_sizes(term);
    for (Term& term : terms_) sum_own_axes(term);
    while (terms_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      terms_[i] = product_of(terms_[i], terms_[j]);
      terms_.erase(terms_.begin() + j);
    }
    return arranged(terms_[0], output_);
  }

 private:
  void read_inputs(std::string_view text, const Tensors& operands) {
    if (const int64_t count = std::ranges::count(text, ',') + 1; count != std::ssize(operands))
      fail(ErrorCode::invalid_argument, "expected {} operands, found {}", count, operands.size());
    for (const Tensor& x : promote(operands)) {
      const std::string_view own = text.substr(0, text.find(','));
      text.remove_prefix(std::min(own.size() + 1, text.size()));
      const Subscripts subscripts(own);
      const int64_t unnamed = x.ndim() - std::ssize(subscripts.letters);
      require(unnamed >= 0 && (unnamed <= 0 || subscripts.ellipsis), "'{}' does not suit {}", own,
              x.shape());
      unnamed_axes_ = std::max(unnamed_axes_, unnamed);
      terms_.push_back({x, subscripts.labels(unnamed)});
      for (int64_t axis = 0; axis < x.ndim(); ++axis)
        note_size(terms_.back().labels[axis], x.shape()[axis]);
    }
  }

  void note_size(int64_t label, const Integer& size) {
    Integer& known = sizes_.try_emplace(label, 1).first->second;
    require_of_sizes(either(either(size == 1, known == 1), size == known), label, known, size);
    known = broadcast(known, size);
  }

  static void require_of_sizes(const Truth& agree, int64_t label, const Integer& a,
                               const Integer& b) {
    require(agree, "the sizes of '{}' differ: {} and {}",
            label < 0 ? "..." : std::string(1, static_cast<char>(label)), a, b);
  }

  /// The ellipsis, then the letters that occur once, in alphabetical order.
  void imply_output() {
    for (const auto& [label, size] : sizes_) {
      int64_t count = 0;
      for (const Term& term : terms_) count += std::ranges::count(term.labels, label);
      if (label < 0 || count == 1) output_.push_back(label);
    }
  }

  void read_output(std::string_view text) {
    const Subscripts subscripts(text);
    require(unnamed_axes_ <= 0 || subscripts.ellipsis,
            "the result needs a '...' for the operands' unnamed axes");
    for (const int64_t letter : subscripts.letters) {
      if (sizes_.contains(letter) && std::ranges::count(subscripts.letters, letter) == 1) continue;
      fail(ErrorCode::invalid_argument, "the result's '{}' is repeated, or is in no operand",
           static_cast<char>(letter));
    }
    output_ = subscripts.labels(unnamed_axes_);
  }

  static void take_diagonals(Term& term) {
    auto& [x, labels] = term;
    for (int64_t axis = 0; axis < x.ndim(); ++axis) {
      const int64_t label = labels[axis];
      const int64_t first = place_of(labels, label);
      if (first == axis) continue;
      require_of_sizes(x.shape()[first] == x.shape()[axis], label, x.shape()[first],
                       x.shape()[axis]);
      x = moveaxis(diagonal(x, 0, first, axis), -1, first);
      labels.erase(labels.begin() + axis--);
    }
  }

  /// Drops the axes that are broadcast. An open size may be 1 too, but only a run can tell.
  void agree_on_sizes(Term& term) const {
    auto& [x, labels] = term;
    for (int64_t axis = x.ndim(); axis-- > 0;) {
      Integers shape = x.shape();
      shape[axis] = sizes_.at(labels[axis]);
      if (is_certain(shape == x.shape())) continue;
      if (is_certain(x.shape()[axis] == 1)) {
        x = squeeze(x, {axis});
        labels.erase(labels.begin() + axis);
      } else {
        x = broadcast_to(x, shape);
      }
    }
  }

  /// Whether the result, or a term other than `a` and `b`, has the label.
  bool is_needed(int64_t label, const Term& a, const Term& b) const {
    return contains(output_, label) || std::ranges::any_of(terms_, [&](const Term& other) {
             return &other != &a && &other != &b && contains(other.labels, label);
           });
  }

  void sum_own_axes(Term& term) const {
    Extents axes;
    Labels kept;
    for (int64_t axis = 0; axis < term.tensor.ndim(); ++axis) {
      if (is_needed(term.labels[axis], term, term)) {
        kept.push_back(term.labels[axis]);
      } else {
        axes.push_back(axis);
      }
    }
    if (!axes.empty()) term = {astype(sum(term.tensor, axes), term.tensor.dtype()), kept};
  }

  /// The part that each label plays in the product of two terms.
  struct Roles {
    Labels batch, left, summed, right;
  };

  Roles roles_in(const Term& a, const Term& b) const {
    Roles roles;
    for (const int64_t label : a.labels) {
      Labels& if_shared = is_needed(label, a, b) ? roles.batch : roles.summed;
      (contains(b.labels, label) ? if_shared : roles.left).push_back(label);
    }
    for (const int64_t label : b.labels) {
      if (!contains(a.labels, label)) roles.right.push_back(label);
    }
    return roles;
  }

  double volume(const Labels& labels) const {
    double product = 1;
    for (const int64_t label : labels)
      product *= static_cast<double>(typical_value(sizes_.at(label)));
    return product;
  }

  /// Greedily: the pair whose product frees the most elements. Outer products come last.
  std::pair<int64_t, int64_t> cheapest_pair() const {
    std::pair<int64_t, int64_t> best = {0, 1};
    std::pair<bool, double> least = {true, INFINITY};
    for (int64_t j = 1; j < std::ssize(terms_); ++j) {
      for (int64_t i = 0; i < j; ++i) {
        const auto [batch, left, summed, right] = roles_in(terms_[i], terms_[j]);
        const std::pair cost = {batch.empty() && summed.empty(),
                                volume(joined({batch, left, right})) - volume(terms_[i].labels) -
                                    volume(terms_[j].labels)};
        if (cost >= least) continue;
        least = cost;
        best = {i, j};
      }
    }
    return best;
  }

  static Tensor arranged(const Term& term, const Labels& order) {
    Extents axes;
    for (const int64_t label : order) axes.push_back(place_of(term.labels, label));
    return std::ranges::is_sorted(axes) ? term.tensor : permute_dims(term.tensor, axes);
  }

  Term product_of(const Term& a, const Term& b) const {
    const auto [batch, left, summed, right] = roles_in(a, b);
    return {contract(arranged(a, joined({batch, left, summed})),
                     arranged(b, joined({batch, summed, right})), std::ssize(batch),
                     std::ssize(summed)),
            joined({batch, left, right})};
  }

  std::vector<Term> terms_;
  Labels output_;
  std::map<int64_t, Integer> sizes_;  // by label
  int64_t unnamed_axes_ = 0;
};

}  // namespace

Tensor einsum(std::string_view subscripts, const Tensors& operands) {
  return with_context(fmt::format("einsum '{}'", subscripts),
                      [&] { return Einsum(std::string(subscripts), operands).run(); });
}

}  // namespace turnout

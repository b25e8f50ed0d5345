#include "ir/reference_attention.h"

namespace turnout::reference {
namespace {

using enum Attention::Operand;
using Result = Attention::Result;

/// One head of one query, with the keys that it sees.
class Row {
 public:
  Row(const Attention& a, bool has_mask, const ReadOperand& read, const Extents& index,
      int64_t keys)
      : a_(a), read_(read), index_(index), has_keys_(keys > 0) {
    const int64_t sample = index[0];
    const int64_t position = read(offsets, {sample}).integer + index[1];
    for (int64_t j = 0; j < std::min(keys, read(lengths, {sample}).integer); ++j) {
      if ((a.left >= 0 && j < position - a.left) || (a.right >= 0 && j > position + a.right))
        continue;
      Seen seen{{sample, j, index[2] / a.group}};
      seen.logit = a.scale * product(query, key, seen, a.width);
      if (a.softcap > 0) {
        const double share = std::tanh(seen.logit / a.softcap);
        seen.logit = a.softcap * share;
        seen.steepness = 1 - (share * share);
      }
      seen.logit -=
          read(slopes, {sample, index[2]}).real * static_cast<double>(std::abs(j - position));
      const Cell added = read(bias, {sample, index[2], index[1], j});
      if (has_mask ? added.integer == 0 : added.real == -INFINITY && !a.strict) continue;
      if (!has_mask) seen.logit += added.real;
      if (seen.logit != -INFINITY) seen_.push_back(seen);
    }
  }

  void add_to(std::vector<double>& result, const Extents& extents) const {
    const auto place = [&](const Extents& i) {
      return result.data() + (((((i[0] * extents[1]) + i[1]) * extents[2]) + i[2]) *
                              (extents.size() > 3 ? extents[3] : 1));
    };
    const auto add = [&](const Extents& to, double factor, Attention::Operand operand,
                         const Extents& from) {
      for (int64_t i = 0; i < extents[3]; ++i) place(to)[i] += factor * element(operand, from, i);
    };
    double top = -INFINITY;
    double total = 0;
    for (const Seen& seen : seen_) top = std::max(top, seen.logit);
    for (const Seen& seen : seen_) total += std::exp(seen.logit - top);
    if (a_.gives == Result::output && a_.strict && has_keys_ && seen_.empty())
      std::fill_n(place(index_), extents[3], NAN);
    if (a_.gives == Result::logsumexp) {
      *place(index_) = top;
      place(index_)[a_.has_two_terms ? 1 : 0] += std::log(total);
      return;
    }
    for (const Seen& seen : seen_) {
      const double weight =
          a_.is_gradient() ? given_weight(seen.logit) : std::exp(seen.logit - top) / total;
      if ((a_.dtype == DType::f64 ? weight : static_cast<float>(weight)) == 0) continue;
      if (a_.gives == Result::output) {
        add(index_, weight, value, seen.index);
        continue;
      }
      const double change =
          weight * seen.steepness * a_.scale *
          (product(cotangent, value, seen, a_.value_width) - read_(agreement, index_).real);
      if (a_.gives == Result::query_gradient) add(index_, change, key, seen.index);
      if (a_.gives == Result::key_gradient) add(seen.index, change, query, index_);
      if (a_.gives == Result::value_gradient) add(seen.index, weight, cotangent, index_);
    }
  }

 private:
  struct Seen {
    Extents index;
    double logit = 0;
    double steepness = 1;  // of the cap
  };

  double element(Attention::Operand operand, const Extents& vector, int64_t i) const {
    scratch_.assign({vector[0], vector[1], vector[2], i});
    return read_(operand, scratch_).real;
  }

  double given_weight(double logit) const {
    if (!a_.has_two_terms) return std::exp(logit - read_(logsumexp, index_).real);
    return std::exp(logit - element(logsumexp, index_, 0) - element(logsumexp, index_, 1));
  }

  double product(Attention::Operand own, Attention::Operand other, const Seen& seen,
                 int64_t width) const {
    double sum = 0;
    for (int64_t i = 0; i < width; ++i)
      sum += element(own, index_, i) * element(other, seen.index, i);
    return sum;
  }

  const Attention& a_;
  const ReadOperand& read_;
  const Extents& index_;
  bool has_keys_;
  std::vector<Seen> seen_;
  mutable Extents scratch_;
};

}  // namespace

std::vector<double> attend(const Attention& attention, bool has_mask, const ReadOperand& read) {
  const Extents extents = evaluate(attention.result_type().shape);
  const Extents rows = evaluate(attention.operand_shapes()[agreement]);
  std::vector<double> result(element_count(extents));
  if (element_count(rows) == 0) return result;
  Extents index(rows.size());
  do {
    Row(attention, has_mask, read, index, attention.keys.value()).add_to(result, extents);
  } while (advance(index, rows));
  return result;
}

}  // namespace turnout::reference

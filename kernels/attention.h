#pragma once

#include "ir/attention.h"
#include "kernels/evaluator.h"
#include "kernels/routine.h"

namespace turnout::kernels {

/// Attention and each of its gradients in one form:
///
///     result[row] = the sum over the visible columns of weight(row, column) * mixed[column]
///
/// where a weight comes from one or two products of a row's vector with a column's. The heads that
/// share their keys count as further queries, so that a tile of keys is read once for all of them.
/// Queries are the rows, except for the gradients of keys and values, where they are the columns.
class AttentionForm {
 public:
  /// Where a group has all three gradients, this is that of the queries.
  static constexpr int query_output = 2;

  /// For the first two outputs, or for the one that `only` numbers.
  explicit AttentionForm(const Request& request, std::optional<int> only = {});

  /// One for each row, or for each column, with an element for each `feature`.
  struct Vectors {
    Element element;
    int64_t width;
  };
  struct Product {
    Vectors of_row, of_column;
  };
  struct Range {
    Register begin, end;

    Register holds(const Register& column) const;
  };
  /// What a query's weights depend on.
  struct Query {
    Register position, slope;
    Registers statistics;
  };
  /// What is the same along a row, or in each lane along another.
  struct Row {
    Point point;
    Range visible;
    Query query;
    std::optional<Register> bias;  // at the column that is scored, if the schedule has read it
  };

  Point at_row(const Register& at_batch, const Register& at_row) const;
  /// It also looks up the pages in which that column lies.
  Point at_column(const Point& point, const Register& at) const;
  bool is_paged() const { return !pages_.empty(); }
  Point at_feature(const Point& point, const Register& at) const {
    return point.with(name_of(feature), at);
  }
  Row describe(Builder& builder, const Point& point) const;
  /// The columns that any row from `first` to `last` sees, and those that all of them see.
  Range seen_by_any(const Register& at_batch, const Register& first, const Register& last) const;
  Range seen_by_all(const Register& at_batch, const Register& first, const Register& last) const;
  /// The `part`th of `parts` shares of `range`, which are whole multiples of `step` long.
  static Range share(const Range& range, const Register& part, const Register& parts, int step);

  /// What a gradient needs of the query at `point`: the two terms of its logsumexp, and with a
  /// second product its agreement.
  Registers statistics(Builder& builder, const Point& point) const;
  /// The logit, or for a gradient the weight, that `sums` of the products give at `point`. Where
  /// `is_visible` fails, that is -infinity or 0.
  Register score(const Row& own, const Point& point, const Registers& sums,
                 const std::optional<Register>& is_visible) const {
    return scores(own, point, sums, is_visible, 1, {})[0];
  }
  /// The same, and then the companion's weight. A logit counts in `unit`s. The column's
  /// `statistics` are read unless they are `given`.
  Registers scores(const Row& own, const Point& point, const Registers& sums,
                   const std::optional<Register>& is_visible, double unit,
                   const Registers& given) const;
  /// The unit in which the products are the logits as they stand, or else 1.
  double natural_unit() const;

  /// What a query gives that sees nothing.
  Register blind_result(Builder& builder) const;
  /// 1 / total, or that result where nothing was seen.
  Register normalizer(const Register& total) const;

  /// Writes one of the row's results.
  void store(const Point& point, const Register& value, int result = 0) const;
  /// Writes its logsumexp, if that is among the results.
  void store_logsumexp(const Point& point, const Register& top, const Register& total) const;
  /// What `store` has written for the first result.
  Element stored() const;
  using Write = std::function<void(const Point&, const Register&)>;
  /// With the columns in several `parts`, each writes its own `top`, `total` and `sums`, and
  /// `join_parts` weighs those. With one part, the sums become the result at once.
  void store_by_parts(const Point& point, const Register& at_part, const Size& parts,
                      const Register& top, const Register& total,
                      const std::function<void(const Write&)>& sums) const;
  Formula join_parts(const Size& parts) const;
  /// Stores the result as the sum along `part` of the f32 at `address` in scratch memory.
  Formula sum_parts(const Axis& part, const Size& address) const;
  Size scratch_bytes(const Size& parts) const {
    return is_positive(parts - 1) * parts * batches * rows * (mixed.width + 2) * 4;
  }

  const Element& added() const { return operands_.at(Attention::bias); }
  bool mixes() const { return sizes.gives != Attention::Result::logsumexp; }
  bool has_companion() const { return results_.size() > 1; }
  /// Whether a mask or a window can hide a column that a tile reads.
  bool may_hide() const { return has_bias() || sizes.left >= 0 || sizes.right >= 0; }
  /// How many results are sums of vectors, and of which.
  int mixtures() const { return sizes.is_gradient() && has_companion() ? 2 : int{mixes()}; }
  const Vectors& mixed_for(int result) const { return result == 0 ? mixed : products[1].of_column; }
  bool rows_are_queries() const;
  /// What a block of columns needs: those of each product, then the mixed ones if they are others.
  std::vector<const Vectors*> by_column() const;

  const Attention sizes;
  Size batches, rows, columns;
  Size batch, row, column, feature;
  std::vector<Product> products;
  Vectors mixed;

 private:
  Query query_at(Builder& builder, const Point& point, const Registers& given = {}) const;
  bool has_bias() const;
  void name_pages(Formula& formula);
  Range visible(Builder& builder, const Point& point) const;
  Register existing_keys(Builder& builder, const Point& point) const;
  enum class PartHolds : std::uint8_t { top, total, sums };
  Size part_address(const Size& part, const Size& parts, PartHolds what) const;

  std::map<Attention::Operand, Element> operands_;
  std::map<std::string, Term> pages_;  // by variable, the load that gives it
  Element query_number_, key_number_;
  std::vector<Store> results_;
  bool stores_two_terms_ = false;  // if the last result is a logsumexp
};

/// Of the products and the mixing, over the pairs that the window may leave.
Size attention_operations(const Attention& attention, std::size_t results = 1);

/// It may also hold where infinities cancel.
Register has_nan(Registers values);

/// A softmax that sees its logits a few at a time. It keeps their largest, and the sum of their
/// powers relative to that. A row that sees nothing keeps -infinity and 0.
namespace running {

/// A NaN may get lost here, as it still reaches the sum.
Register larger(const Register& a, const Register& b);
/// e^(logit - top), where both count in `unit`s.
Register power(const Register& logit, const Register& top, double unit = 1);
/// `sum + weight * x`, where a weight of 0 also hides a NaN or an infinity.
Register add_weighted(const Register& sum, const Register& weight, const Register& x);
/// `sum * fade`, likewise.
Register faded(const Register& sum, const Register& fade);

}  // namespace running

}  // namespace turnout::kernels

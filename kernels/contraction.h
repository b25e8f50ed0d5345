#pragma once

#include "kernels/evaluator.h"

namespace turnout::kernels {

/// The extents of a matmul or convolution, seen as a batch of matrix products. A convolution's
/// groups are the batches, its output pixels the rows, and the places in its window the taps. With
/// `Rows::samples`, the places in its result are the batches instead, and its samples the rows.
struct ContractionSizes {
  enum class Rows : std::uint8_t { pixels, samples };

  Size batches = 1, rows, columns, taps = 1, depth;
  int64_t epilogue_cost = 0;  // in operations for each result

  ContractionSizes() = default;
  ContractionSizes(const Graph& body, const Node& node, Rows rows_are = Rows::pixels);
  Size operations() const { return 2 * batches * rows * columns * taps * depth; }
  ContractionSizes typical() const {
    ContractionSizes sizes = *this;
    for (Size* size : {&sizes.batches, &sizes.rows, &sizes.columns, &sizes.taps, &sizes.depth})
      *size = typical_value(*size);
    return sizes;
  }
};

/// result[batch, row, column] = epilogue(sum over tap and step of left * right), with the addresses
/// as polynomials in those variables. One schedule a kind of device serves both operations.
struct Contraction : ContractionSizes {
  explicit Contraction(const Request& request, Rows rows_are = Rows::pixels);

  /// A point with the variables that the epilogue uses.
  Point point(const Register& at_batch, const Register& at_row, const Register& at_column) const;
  Evaluator epilogue_at(const Point& point, const Register& product) const;
  /// The variable that tells the `parts` of a split depth apart.
  static Size part(const Size& parts);
  /// A formula that writes its first term, the product of one part, to the scratch buffer.
  Formula write_part(const Size& parts) const;
  /// A formula that applies the epilogue to the sum of `parts` dense products in the scratch
  /// buffer.
  Formula finish_from_scratch(const Size& parts) const;
  /// The whole group as a sum along the depth for each element, which suits a few rows.
  Formula as_reduction() const;
  bool has_epilogue() const;
  /// The same work with rows and columns exchanged, if that makes it store along the columns.
  Contraction along_its_stores() const;
  /// The same work with the last axis of a convolution's window as part of the depth, if its
  /// elements lie in one run. The weights must be in panels.
  Contraction with_taps_joined(const Request& request) const;
  /// Whether each column of a matmul's right operand lies together.
  bool has_whole_columns() const;
  /// Where an element lies in a dense product.
  Size dense_address() const { return (batch * rows + row) * columns + column; }

  DType dtype;  // of the product
  DType left_dtype, right_dtype;
  Size batch, row, column, tap, step;
  int left_buffer = 0, right_buffer = 1;
  Size left_address;
  Shape left_guards;   // the left operand is zero where they fail
  Size right_address;  // unless it is packed in panels
  /// Where each batch picks its right operand from a table: the variable for that, which `point`
  /// sets.
  Size pick;
  Formula epilogue;
  int product_term = 0;

 private:
  /// The epilogue, with the product as the sum of the last of `summands` over `axis`.
  Formula summing(const std::vector<Term>& summands, const Size& variable,
                  const Size& extent) const;
};

}  // namespace turnout::kernels

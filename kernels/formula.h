#pragma once

#include "kernels/routine.h"

namespace turnout::kernels {

/// One scalar step of a Formula.
struct Term {
  enum class Kind : std::uint8_t {
    literal,   // `literal`
    size,      // the value of `size`
    inside,    // whether the guards hold
    load,      // element `size` of buffer `slot`; anything where the guards fail.
               // With an operand, that element of a table of 256 bytes
    position,  // an index, checked against `size` in check `slot`; it defines `variable`
    scalar,    // `op` on the operands
    narrowed,  // the f32 operand as a half type, which is rounded only if it is stored
    reduce,    // the operand, combined with `op` over the reduced axes
    scan,      // the same, up to this point of the reduced axis; a second operand scales the rest
    carried,   // a loop's state: the operand at first, and then what Formula::next_values names
    product,   // an element of the contraction, which the schedule provides
  };

  Kind kind;
  DType dtype;
  Op op = Op::add;
  std::vector<int> operands;
  Size size;
  Shape guards;  // each holds where it is not negative
  int slot = 0;
  Array literal;
  std::string variable;
  bool invariant = false;  // a load that is safe to make once, before any loop
};

struct Store {
  int buffer;
  int term;
  Size address;
  DType dtype;
  Shape guards;
};

struct Axis {
  std::string variable;
  Size extent;
  bool reduced = false;
};

/// A fused group as what happens at one point of its loop nest. The views have dissolved into
/// address polynomials over the axes' variables. It knows no target and no schedule.
struct Formula {
  std::vector<Axis> axes;
  std::vector<Term> terms;  // each after its operands
  std::vector<Store> stores;
  std::vector<IndexCheck> checks;
  std::map<std::string, int> positions;  // the term that defines each such variable
  std::vector<std::pair<int, int>>
      next_values;          // for each carried term, the one that replaces it after a pass
  Shape product_index;      // the element of the contraction that a point uses
  bool quantizes = false;   // whether a term ends a quantization
  bool sequential = false;  // whether one thread must take the reduced axes, in order
  Size operations;
  /// Symbols in the addresses of a concat's part that stand for sums too long to compute with.
  std::map<std::string, Size> abbreviations;

  void substitute(const std::function<Size(const Symbol&)>& replace);
  /// Joins neighbouring axes through which every access runs as through one, up to `longest`.
  void merge_axes(int64_t longest = Interval::unbounded);
  /// Makes two of each axis that may exceed `longest`. Throws where no power of two divides it.
  void split_axes(int64_t longest);
  /// If some access divides the variable of `axis` by a factor of its extent, makes two axes of it,
  /// and returns them.
  std::optional<std::pair<Axis, Axis>> split_at_quotient(const Axis& axis);

  std::vector<Axis> axes_of(bool reduced) const;
  bool is_reduced(const Size& size) const;
  /// Whether `size` changes with the axis `variable`, directly or through a position.
  bool varies(const Size& size, const std::string& variable) const;
  bool varies(const Term& term, const std::string& variable) const;
  /// Whether `address` grows by one with each step of the axis `variable`.
  bool is_contiguous(const Size& address, const std::string& variable) const;
  /// Whether `size` changes along `variable` in equal steps, and depends on no position.
  bool is_linear(const Size& size, const std::string& variable) const;
  /// Whether `guard` changes along `variable` only between multiples of `alignment`.
  bool is_uniform(const Size& guard, const std::string& variable, int alignment) const;
  /// Whether each access is contiguous or uniform along `variable`, with uniform guards, and starts
  /// at a multiple of `alignment`.
  bool is_regular(const std::string& variable, int alignment) const;
  /// Whether it only moves each element of one buffer to the same place in another.
  bool is_copy() const;

  /// The axis along which vectors serve best; a nameless one of size 1 if none can take them.
  Axis lane_axis() const;
};

/// One element of a value, as a term of a formula that stores nothing.
struct Element {
  Formula formula;
  int term = 0;

  static Element loaded(int buffer, DType dtype, const Size& address);
  /// The load that is all there is to it, or null.
  const Term* plain_load() const;
  /// Whether it is this number everywhere.
  bool is_always(double number) const;
};

/// Element `index` of `value`, which only moves what the body's inputs hold.
Element lower_element(const Graph& body, Value value, const Shape& index);

Formula lower_to_formula(const Graph& body);
/// The formulas to run in turn for a group without a contraction. A scatter takes two, and a wide
/// concat one for each part.
std::vector<Formula> lower_to_formulas(const Graph& body);

/// The name of an index variable; empty where its extent of 1 has made it the number 0.
std::string name_of(const Size& variable);
Shape extents_of(const std::vector<Axis>& axes);

}  // namespace turnout::kernels

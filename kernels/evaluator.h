#pragma once

#include "kernels/builder.h"
#include "kernels/formula.h"

namespace turnout::kernels {

/// The scalar `value`, in the type that it is computed in.
Register literal(Builder& builder, const Array& value);

/// A place in a loop nest: one element, or `lanes` neighbours along the axis `lane`.
struct Point {
  Variables variables;  // of the first lane
  std::string lane;
  int lanes = 1;
  std::optional<Register> mask;  // which lanes exist, if not all
  bool is_interior = false;      // each guard that is linear in `lane` is the same in all lanes

  Point with(const std::string& variable, const Register& value) const;
  /// Sets the variables of `axes` to the element at row-major position `flat`.
  Point at(const std::vector<Axis>& axes, const Register& flat) const;
};

/// Writes the code for the terms of a Formula at one Point, each at most once. It belongs to one
/// scope of the kernel. Vectors that are not regular need a CpuBuilder.
class Evaluator {
 public:
  using Known = std::map<int, Register>;

  /// `known` has the terms that the schedule provides: reductions and products.
  Evaluator(Builder& builder, const Formula& formula, Point point, Known known = {});

  Builder& builder() const { return builder_; }
  /// A scalar where all lanes agree.
  Register value(int term);
  /// Zero where a guard fails.
  Register load(int buffer, DType dtype, const Size& address, const Shape& guards);
  /// What `store` writes.
  Register stored_value(const Store& store);
  void store(const Store& store);
  std::optional<Register> holds(const Shape& guards);

 private:
  Register compute(const Term& term);
  Register invariant(const Term& term);
  Register position(const Term& term);
  Register decode(int buffer, DType dtype, const Size& address, const Shape& guards);
  Register first_lane(const Size& size, std::optional<DType> as = {});
  Register every_lane(const Size& size, std::optional<DType> as = {});
  bool varies(const Size& size) const;

  Builder& builder_;
  const Formula& formula_;
  Point point_;
  Known known_;
};

inline Register value_at(Builder& builder, const Element& element, const Point& point) {
  return Evaluator(builder, element.formula, point).value(element.term);
}

/// Work that a schedule spreads over the reduced axes of one row.
struct Fold {
  Registers identity;
  std::function<Registers(const Point&, const Registers& so_far)> step;
  /// Absent where the steps cannot be regrouped, or carry nothing.
  std::function<Registers(const Registers&, const Registers&)> merge;
  /// Present where the steps only store. It takes several, and makes all their loads first.
  std::function<void(std::span<const Point>)> steps_together;

  /// A loop that starts from the identity. A long one sums in blocks, which keeps its rounding
  /// error from growing with its length.
  Registers loop(const Register& begin, const Register& end, int64_t stride, const Size& passes,
                 const Builder::LoopBody& body) const;
};

/// How a schedule covers one row, that is, one point of the axes that are not reduced.
struct RowSchedule {
  int lanes = 1;  // of the partial results
  std::function<Registers(const Fold&)> sweep;
  /// Turns a partial result into the row's.
  std::function<Register(Op, const Register&)> finish;
};

/// How many sweeps of a row its reductions take, as some need the results of others.
int count_reducing_sweeps(const Formula& formula);

/// Writes all of `formula` for the row at `row`. Returns the number of sweeps that it takes.
int emit_row(Builder& builder, const Formula& formula, const Point& row,
             const RowSchedule& schedule);

/// Writes `stores` at each of `points`, all loads first, since they cannot move past a store.
void emit_stores(std::span<Evaluator> points, std::span<const Store> stores);

/// Visits each point of `axes` in straight-line code.
Registers unroll(Builder& builder, const Point& row, const std::vector<Axis>& axes,
                 const Fold& fold);
bool is_worth_unrolling(const std::vector<Axis>& axes);

}  // namespace turnout::kernels

#include "kernels/representation.h"

#include <algorithm>
#include <utility>

#include "kernels/math/complex.h"

namespace turnout::kernels {
namespace {

using Kind = Term::Kind;

class Splitter {
 public:
  explicit Splitter(Formula formula) : formula_(std::move(formula)) {}

  Formula run() {
    for (const Term& term : std::exchange(formula_.terms, {})) parts_.push_back(split(term));
    for (auto& position : formula_.positions) position.second = parts_[position.second].real.term;
    for (const Store& store : std::exchange(formula_.stores, {})) {
      const auto [real, imaginary] = parts_[store.term];
      const Size address = store.address * (is_pair(store.dtype) ? 2 : 1);
      const DType dtype = part_type(store.dtype);
      formula_.stores.push_back({store.buffer, real.term, address, dtype, store.guards});
      if (is_pair(store.dtype))
        formula_.stores.push_back({store.buffer, imaginary.term, address + 1, dtype, store.guards});
    }
    return std::move(formula_);
  }

 private:
  static bool has_two(Pair value) { return value.imaginary.formula != nullptr; }

  Pair split(const Term& term) {
    const bool computes = term.kind == Kind::scalar && term.op != Op::select;
    if (computes && (is_pair(term.dtype) || has_two(parts_[term.operands[0]])))
      return scalar(term, parts_[term.operands.front()], parts_[term.operands.back()]);
    if (!is_pair(term.dtype)) return {part_of(term, 0)};
    return {part_of(term, 0), part_of(term, 1)};
  }

  /// For a term that does the same to each part.
  Part part_of(Term term, int which) {
    for (int& operand : term.operands) {
      const Pair value = parts_[operand];
      operand = (which == 1 && has_two(value) ? value.imaginary : value.real).term;
    }
    if (is_pair(term.dtype)) {
      term.dtype = part_type(term.dtype);
      const int width = byte_width(term.dtype);
      if (term.kind == Kind::load) term.size = term.size * 2 + which;
      if (term.kind == Kind::literal)
        term.literal = Array(term.dtype, {}, term.literal.bytes().slice(which * width, width));
    }
    return Part{&formula_}.then(std::move(term));
  }

  static Pair scalar(const Term& term, Pair z, Pair w) {
    switch (term.op) {
      case Op::real: return {z.real};
      case Op::imag: return {z.imaginary};
      case Op::complex: return {z.real, w.real};
      case Op::abs: return {z.real(Op::hypot, z.imaginary)};
      case Op::equal:
        return {z.real(Op::equal, w.real)(Op::logical_and, z.imaginary(Op::equal, w.imaginary))};
      case Op::cast: return cast(z, term.dtype);
      default: return apply_complex(term.op, z, w);
    }
  }

  static Pair cast(Pair z, DType to) {
    const Part real = z.real.cast(part_type(to));
    if (to == DType::boolean) return {real(Op::logical_or, z.imaginary.cast(to))};
    if (!is_pair(to)) return {real};
    return {real, has_two(z) ? z.imaginary.cast(part_type(to)) : real.number(0)};
  }

  Formula formula_;
  std::vector<Pair> parts_;  // for each term of the original; a real one has only the first
};

bool only_moves_halves(const Formula& formula) {
  const auto is_half = [&](int term) { return formula.terms[term].dtype == DType::f16; };
  return std::ranges::all_of(formula.terms, [&](const Term& term) {
    return term.kind == Kind::load || term.kind == Kind::literal ||
           (term.kind == Kind::scalar && term.op == Op::select) ||
           (term.dtype != DType::f16 && std::ranges::none_of(term.operands, is_half));
  });
}

}  // namespace

Formula in_register_types(Formula formula) {
  if (std::ranges::any_of(formula.terms, is_pair, &Term::dtype))
    formula = Splitter(std::move(formula)).run();
  if (!only_moves_halves(formula)) return formula;
  for (Term& term : formula.terms) {
    if (term.dtype != DType::f16) continue;
    term.dtype = DType::u16;
    if (term.kind == Kind::literal) term.literal = Array(DType::u16, {}, term.literal.bytes());
  }
  for (Store& store : formula.stores) {
    if (store.dtype == DType::f16) store.dtype = DType::u16;
  }
  return formula;
}

}  // namespace turnout::kernels

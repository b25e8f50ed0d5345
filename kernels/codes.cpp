#include "kernels/codes.h"

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {
namespace {

bool is(const Term& term, Op op) { return term.kind == Term::Kind::scalar && term.op == op; }

/// u8(round(steps) + zero).
struct Quantization {
  int steps, rounded;  // terms
  double zero = 0;
};

std::optional<Quantization> find_quantization(const Formula& formula, const Term& cast) {
  if (!is(cast, Op::cast) || cast.dtype != DType::u8) return std::nullopt;
  int whole = cast.operands[0];
  double zero = 0;
  if (const Term& sum = formula.terms[whole]; is(sum, Op::add)) {
    const Term& addend = formula.terms[sum.operands[1]];
    if (addend.kind != Term::Kind::literal) return std::nullopt;
    zero = addend.literal.real(0);
    whole = sum.operands[0];
  }
  const Term& rounding = formula.terms[whole];
  if (!is(rounding, Op::round) || rounding.dtype != DType::f32 ||
      zero != std::clamp(std::round(zero), 0.0, 255.0))
    return std::nullopt;
  return Quantization{rounding.operands[0], whole, zero};
}

/// NaN becomes `low`.
Register clamped(const Register& x, double low, double high) {
  const Register raised = select(low < x, x, like(x, low));
  return select(raised < high, raised, like(x, high));
}

/// Whether all that the kernel stores are the codes of a quantized model's product.
bool requantizes(const Formula& formula) {
  return formula.quantizes &&
         std::ranges::count(formula.terms, Term::Kind::product, &Term::kind) != 0 &&
         std::ranges::all_of(formula.stores, [](const Store& store) {
           return store.dtype == DType::u8 || store.dtype == DType::i8;
         });
}

}  // namespace

std::optional<Register> code_shortcut(Evaluator& evaluator, const Formula& formula,
                                      const Term& term) {
  auto* cpu = dynamic_cast<CpuBuilder*>(&evaluator.builder());
  if (!cpu) return std::nullopt;
  const Term& operand = formula.terms[term.operands[0]];
  const auto found =
      find_quantization(formula, is(term, Op::cast) && term.dtype != DType::u8 ? operand : term);
  if (found && term.dtype == DType::f32) {
    const Register whole = evaluator.value(found->rounded);
    return clamped(found->zero == 0 ? whole : whole + found->zero, 0, 255);
  }
  if (found && (term.dtype == DType::u8 || term.dtype == DType::i16 || term.dtype == DType::i32)) {
    const Register nearest = cpu->nearest_integer(
        clamped(evaluator.value(found->steps), -found->zero, 255 - found->zero));
    return convert(nearest + found->zero, term.dtype);
  }
  if (term.op != Op::add || term.dtype != DType::f32 || !requantizes(formula)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term& product = formula.terms[term.operands[side]];
    if (!is(product, Op::multiply)) continue;
    const Register a = evaluator.value(product.operands[0]);
    const Register b = evaluator.value(product.operands[1]);
    return fma(a, b, evaluator.value(term.operands[1 - side]));
  }
  return std::nullopt;
}

}  // namespace turnout::kernels

#include "kernels/gpu/read_ahead.h"

#include "kernels/arithmetic.h"

namespace turnout::kernels {

ReadAhead::ReadAhead(const Formula& formula, const std::function<bool(const Term&)>& moves)
    : formula_(formula) {
  for (int i = 0; i < std::ssize(formula.terms); ++i) {
    const Term& term = formula.terms[i];
    if (term.kind == Term::Kind::load && !term.invariant && moves(term)) loads_.push_back(i);
  }
}

bool ReadAhead::pays() const {
  int cost = 0;
  for (const Term& term : formula_.terms)
    cost += term.kind == Term::Kind::scalar ? info(term.op).cost : 0;
  return formula_.positions.empty() && !loads_.empty() && loads_.size() <= 4 && cost >= 20;
}

Registers ReadAhead::loop(const Register& begin, const Register& end, int64_t step,
                          const Registers& initial,
                          const std::function<Point(const Register&)>& point_at,
                          const Body& body) const {
  Builder& builder = *begin.builder;
  const auto read = [&](const Register& index) {
    Evaluator evaluator(builder, formula_, point_at(minimum(index, end - 1)));
    Registers values;
    for (const int term : loads_) values.push_back(evaluator.value(term));
    return values;
  };
  const auto joined = [](Registers first, const Registers& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  Registers results = builder.loop(begin, end, step, joined(initial, read(begin)),
                                   [&](const Register& index, Registers carried) {
                                     const Registers next = read(index + builder.index(step));
                                     Loaded loaded;
                                     for (std::size_t i = 0; i < loads_.size(); ++i)
                                       loaded[loads_[i]] = carried[initial.size() + i];
                                     carried.resize(initial.size());
                                     return joined(body(index, loaded, carried), next);
                                   });
  results.resize(initial.size());
  return results;
}

}  // namespace turnout::kernels

#include "formats/onnx/networks/steps.h"

#include <ranges>

namespace turnout::onnx {
namespace {

Terms terms_of(GraphBuilder& builder, std::span<const Value> values) {
  Terms terms;
  for (const Value value : values) terms.emplace_back(builder, value);
  return terms;
}

}  // namespace

Terms run_steps(GraphBuilder& builder, const ForLoop& loop, const TakeStep& step) {
  const Terms fixed = terms_of(builder, loop.fixed);
  if (loop.count == 1) {
    Terms rows = terms_of(builder, loop.sequences);
    for (Term& row : rows) row = row.squeeze(0);
    Terms results = step(terms_of(builder, loop.carry), rows, fixed);
    for (Term& row : results | std::views::drop(loop.carry.size())) row = row.unsqueeze(0);
    return results;
  }
  const auto body = [&](GraphBuilder& inner, const Values& inputs) {
    inner.set_name(builder.name());
    const std::span all(inputs);
    // Weights that the body holds itself are packed when compiling, not at each step.
    Terms own = terms_of(inner, all.last(fixed.size()));
    for (std::size_t i = 0; i < fixed.size(); ++i) {
      if (const auto array = fixed[i].constant()) own[i] = {inner, inner.constant(*array)};
    }
    const Terms results =
        step(terms_of(inner, all.first(loop.carry.size())),
             terms_of(inner, all.subspan(loop.carry.size(), loop.sequences.size())), own);
    return Values(results.begin(), results.end());
  };
  return terms_of(builder, add_for(builder, loop, body));
}

}  // namespace turnout::onnx

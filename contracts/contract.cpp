#include "contracts/contract.h"

#include "base/error.h"

namespace turnout {

Size evaluate_formula(const Size& formula, const Facts& facts) {
  return formula.substitute([&](const Symbol& symbol) {
    const auto found = facts.find(symbol.name);
    if (found == facts.end())
      fail(ErrorCode::invalid_file, "'{}' is not known for this operation", symbol.name);
    return found->second;
  });
}

std::optional<std::string> Contract::unmet_condition(const Facts& facts) const {
  for (const Condition& condition : conditions) {
    if (evaluate_formula(condition.slack, facts).bounds().low < 0) return condition.text;
  }
  return std::nullopt;
}

std::string Contract::place_of(std::string_view field) const {
  const auto line = lines.find(field);
  return fmt::format("{}{}: kernel '{}': {}", source,
                     line == lines.end() ? "" : fmt::format(":{}", line->second), name, field);
}

}  // namespace turnout

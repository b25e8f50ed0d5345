#include "executor/requirements.h"

#include <algorithm>

#include "base/computed_sizes.h"
#include "base/error.h"

namespace turnout {
namespace {

bool shares_a_symbol(const Shape& sizes, const Size& other) {
  bool shares = false;
  for (const Size& size : sizes)
    size.for_each_symbol([&](const Symbol& symbol) { shares |= other.depends_on(symbol.name); });
  return shares;
}

std::string inputs_behind(const Plan& plan, const Size& size, const SymbolValues& symbols) {
  std::string text;
  for (const auto& [name, type] : plan.inputs) {
    if (shares_a_symbol(type.shape, size))
      text += fmt::format("; input '{}' has the shape [{}]", name,
                          fmt::join(evaluate(type.shape, symbols), ", "));
  }
  for (const auto& [input, elements] : plan.value_bindings) {
    if (shares_a_symbol(elements, size))
      text += fmt::format("; input '{}' holds [{}]", plan.inputs[input].name,
                          fmt::join(evaluate(elements, symbols), ", "));
  }
  return text;
}

}  // namespace

void check_requirements(const Plan& plan, std::span<const Requirement> requirements,
                        const SymbolValues& symbols) {
  for (const Requirement& requirement : requirements) {
    try {
      requirement.check(symbols);
    } catch (const Error& error) {
      fail(error.code(), "{}{}", without_computed_names(error.what()),
           inputs_behind(plan, requirement.zero, symbols));
    }
  }
}

}  // namespace turnout

#pragma once

#include "base/error.h"
#include "lazy/recipe.h"

namespace turnout::lazy {

/// Runs `build`, whose errors then begin with the name of `recipe`. The IR's operation often has
/// that name too, and has said it already.
template <typename Build>
auto blaming(const Recipe& recipe, const Build& build) {
  try {
    return build();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(recipe.name + ": ")) throw;
    fail(error.code(), "{}: {}", recipe.name, error.what());
  }
}

}  // namespace turnout::lazy

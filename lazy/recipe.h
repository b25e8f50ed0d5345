// A lazy tensor remembers how to build its part of a graph, not the part itself. The same recipes
// then serve whatever sizes the plan is compiled for, symbolic ones included, and go through the
// same builder as a model does.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace turnout::lazy {

struct ArrayType {
  DType dtype;
  Extents extents;
};

/// Equal types are nearly always one object, which makes them cheap to compare.
using Type = std::shared_ptr<const ArrayType>;
Type type_of(DType dtype, const Extents& extents);

struct Recipe {
  using Build = std::function<Values(GraphBuilder&, const Values&)>;

  uint64_t id;  // never used twice
  std::string name;
  Build build;
  int weight = 1;  // how many plain operations it stands for
};
using RecipePointer = std::shared_ptr<const Recipe>;

/// The recipe called `name` with these `parameters`, which must be all that its behaviour depends
/// on. `make` is only called the first time.
RecipePointer find_recipe(std::string_view name, std::span<const int64_t> parameters,
                          const std::function<Recipe::Build()>& make, int weight = 1);

/// Checks the operands by building the recipe, and remembers the answer.
std::shared_ptr<const std::vector<Type>> result_types(const Recipe& recipe,
                                                      const std::vector<Type>& operands);

}  // namespace turnout::lazy

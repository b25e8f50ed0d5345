// A lazy tensor remembers how to build its part of a graph, not the part itself. The same recipes
// then serve whatever sizes the plan is compiled for, symbolic ones included, and go through the
// same builder as a model does.
#pragma once

#include <functional>

#include "ir/control.h"
#include "turnout/tensor.h"

namespace turnout::lazy {

struct ArrayType {
  ArrayType(DType dtype, Integers shape) : dtype(dtype), shape(std::move(shape)) {}

  DType dtype;
  Integers shape;
};
/// Equal types are nearly always one object, which makes them cheap to compare.
using Type = std::shared_ptr<const ArrayType>;
Type type_of(DType dtype, const Extents& extents);
Type type_of(DType dtype, const Integers& shape);

/// The integer arguments of a call, such as the bounds of a slice. They are no part of its recipe,
/// so a plan can make symbols of those that vary.
using Sizes = std::span<const Size>;

struct Recipe {
  using Build = std::function<Values(GraphBuilder&, const Values&, Sizes)>;

  uint64_t id;  // never used twice
  std::string name;
  Build build;
  int weight = 1;  // how many plain operations it stands for

  /// As the body of a subgraph. It must not outlive the recipe or the integers.
  BuildBody with(Sizes integers) const {
    return [=, this](GraphBuilder& b, const Values& in) { return build(b, in, integers); };
  }
};
using RecipePointer = std::shared_ptr<const Recipe>;

/// The recipe called `name` with these `parameters`, which must be all that its behaviour depends
/// on. `make` is only called the first time.
RecipePointer find_recipe(std::string_view name, std::span<const int64_t> parameters,
                          const std::function<Recipe::Build()>& make, int weight = 1,
                          Sizes open_parameters = {});

/// Checks the operands by building the recipe, and remembers the answer.
std::shared_ptr<const std::vector<Type>> result_types(const Recipe& recipe, const Tensors& operands,
                                                      Sizes integers);

}  // namespace turnout::lazy

// A lazy tensor remembers how to build its part of a graph, not the part itself. The same recipes
// then serve whatever sizes the plan is compiled for, symbolic ones included, and go through the
// same builder as a model does.
#pragma once

#include <functional>

#include "ir/control.h"
#include "turnout/tensor.h"

namespace turnout::lazy {

struct ArrayType {
  ArrayType(DType dtype, Integers shape);

  DType dtype;
  Integers shape;
  int64_t bytes = 0;  // roughly, for weighing memory; 0 if a size is open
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

/// The same recipe with the operands of its f32 matrix work rounded to `half`.
RecipePointer computing_in(DType half, const RecipePointer& recipe);

/// What an evaluation must know of an operation.
struct Traits {
  bool may_fail = false;      // on the values of its operands, as with an index out of range
  bool branches = false;      // or loops
  bool writes = false;        // it gives its first operand with some elements replaced
  bool multiplies = false;    // matrices, so that a compute type may change it
  bool communicates = false;  // with other ranks
  bool shards = false;
};

/// What a recipe gives for operands of some types.
struct Outline {
  std::vector<Type> results;
  Traits traits;
  std::vector<Type> operands;  // kept alive, since it is found by their addresses
};

/// Checks the operands by building the recipe, and remembers the answer.
std::shared_ptr<const Outline> outline_of(const Recipe& recipe, const Tensors& operands,
                                          Sizes integers);

/// The same object under a reference count of its own. Threads that each keep such a pointer, and
/// copy that, do not contend for one count.
template <typename T>
std::shared_ptr<T> with_own_count(std::shared_ptr<T> shared) {
  struct alignas(64) Holder {
    std::shared_ptr<T> shared;
  };
  T* const object = shared.get();
  return {std::make_shared<Holder>(std::move(shared)), object};
}

struct ExtentsHash {
  std::size_t operator()(const Extents& words) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
  }
};

}  // namespace turnout::lazy

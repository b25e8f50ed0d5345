// Tensors that are values of a graph. An operation on them is added to the graph at once, so one
// operator serves lazy arrays, compiled functions and imported models.
#pragma once

#include <unordered_map>

#include "lazy/questions.h"
#include "lazy/scope.h"
#include "lazy/state.h"
#include "turnout/options.h"

namespace turnout::lazy {

class Building {
 public:
  enum class Author : std::uint8_t {
    library,  // every operation goes into the graph, under the builder's present name
    user,     // what depends on no value of the graph stays lazy, so that it can be read
  };

  /// Until it ends, operations on this thread go to `builder`.
  explicit Building(GraphBuilder& builder, Author author = Author::library);

  /// Null if there is none, or if a function is being traced within it.
  static Building* innermost();

  GraphBuilder& builder() const { return builder_; }
  Author author() const { return author_; }
  /// The name for the nodes of `recipe`.
  const std::string& name_for(const Recipe& recipe) const;
  /// Whether an operation on tensors of this level goes into the graph.
  bool takes(uint64_t level) const { return author_ == Author::library || level == scope_.level; }

  Tensor tensor_of(Value value) const;
  /// A tensor from outside becomes a constant.
  Value value_of(const Tensor& x);
  Tensors add(const Recipe& recipe, const Tensors& operands, Sizes integers);
  void require(Requirement requirement) const;
  /// A key that differs for each run of the plan. If `key` is seeded, so is their sequence.
  Tensor key_of_run(const Tensor& key, bool is_seeded);

 private:
  Value add_from_outside(const Tensor& x);

  GraphBuilder& builder_;
  Author author_;
  std::string name_;
  Scope scope_;
  OptionsScope options_{static_cast<const Settings*>(nullptr)};  // a graph has options of its own
  std::unordered_map<std::shared_ptr<State>, Value> from_outside_;
  std::optional<Value> draws_;
};

/// The same through the innermost Building.
Tensor tensor_of(Value value);
Value graph_value(const Tensor& x);

/// The elements of `x`, unless only a run can tell them.
std::optional<Array> known_array(const Tensor& x);

/// The elements of a short list of integers in a graph, as sizes. A run reads those that depend on
/// data, and refuses a value below `least`.
Integers read_sizes(const Tensor& x, int64_t least = Interval::unbounded_below);
/// The one element of `count`, which is not negative. In a graph it is a size that a run reads, and
/// under a transform there is none.
std::optional<Integer> read_count(const Tensor& count);

/// Adds `formula` of the `operands` to a graph.
Value apply(GraphBuilder& builder, const Values& operands,
            const std::function<Tensor(const Tensors&)>& formula);

/// Records `formula` of the operands as one operation, which is quicker to record than its steps,
/// and sees their sizes as the plan has them. It must ask nothing about those, and all that it
/// captures must be among the `parameters`.
template <typename Formula>
Tensor composite(std::string_view name, const Extents& parameters, Tensors operands,
                 const Formula& formula) {
  return operation(name, parameters, std::move(operands),
                   [=](GraphBuilder& b, const Values& in) { return lazy::apply(b, in, formula); });
}

}  // namespace turnout::lazy

// What a name stands for in a model. The IR has only tensors, so a sequence or an optional is
// several of them, and bookkeeping that ends with the import.
#pragma once

#include "formats/arrays/tensor_proto.h"
#include "ir/builder.h"

namespace turnout::onnx {

struct Item {
  enum class Kind : std::uint8_t {
    absent,  // an input that is left out, or an empty optional
    tensor,
    list,   // a sequence whose length is known: a value for each element
    stack,  // a sequence of equal shapes: one value, with the elements along its first axis
    tail,   // a sequence in a loop that only appends to it: what this pass has appended
  };

  Kind kind = Kind::absent;
  Values values;
  /// For an optional of which only a run can tell whether it is empty, a boolean.
  std::optional<Value> present;
  Narrow narrow = Narrow::none;

  static Item of(Value tensor) { return {Kind::tensor, {tensor}}; }
  bool is_sequence() const { return kind >= Kind::list; }
  /// Throws unless it is one.
  Value tensor() const;
};

using Items = std::vector<Item>;

/// An item without its values.
struct Form {
  Item::Kind kind = Item::Kind::absent;
  std::vector<TensorType> types;
  bool has_flag = false;
  Narrow narrow = Narrow::none;

  static Form of(const Graph& graph, const Item& item);
  bool operator==(const Form&) const = default;
};

using Forms = std::vector<Form>;

Forms forms_of(const Graph& graph, const Items& items);

/// Gives both the same kind, number of values and ranks, as by making stacks of two lists of
/// different lengths. Only their sizes may then differ. Returns false if that cannot be done.
bool align(Form& a, Form& b);

/// `item` in `form`, which is its own or came from `align`. A run checks the sizes.
Item conform(GraphBuilder& builder, Item item, const Form& form, std::string_view what);

/// The tensors that a subgraph passes for `items`.
Values flatten(const Items& items);
Items unflatten(const Forms& forms, std::span<const Value> values);

/// The elements of a list or a stack along a new first axis. A list must not be empty.
Value stacked(GraphBuilder& builder, const Item& sequence);

}  // namespace turnout::onnx

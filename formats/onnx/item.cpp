#include "formats/onnx/item.h"

#include <algorithm>

#include "base/error.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

using Kind = Item::Kind;

bool are_alike(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && a.rank() == b.rank();
}

/// `other` gives the type of the elements of an empty list.
bool make_stack(Form& form, const Form& other) {
  if (form.kind != Kind::list) return form.kind == Kind::stack;
  const Form& model = form.types.empty() ? other : form;
  TensorType type = model.types.at(0);
  if (model.kind == Kind::stack) type.shape.erase(type.shape.begin());
  if (std::ranges::count(form.types, type) != std::ssize(form.types)) return false;
  type.shape.insert(type.shape.begin(), std::ssize(form.types));
  form.kind = Kind::stack;
  form.types = {type};
  return true;
}

}  // namespace

Value Item::tensor() const {
  if (kind != Kind::tensor)
    fail(ErrorCode::invalid_graph, "expected a tensor, found {}",
         is_sequence() ? "a sequence" : "nothing");
  return values[0];
}

Form Form::of(const Graph& graph, const Item& item) {
  return {item.kind, types_of(graph, item.values), item.present.has_value(), item.narrow};
}

Forms forms_of(const Graph& graph, const Items& items) {
  Forms forms;
  for (const Item& item : items) forms.push_back(Form::of(graph, item));
  return forms;
}

bool align(Form& a, Form& b) {
  if ((a.kind == Kind::absent) != (b.kind == Kind::absent)) {
    a = b = a.kind == Kind::absent ? b : a;
    a.has_flag = true;
  }
  a.has_flag = b.has_flag = a.has_flag || b.has_flag;
  if (a.kind != b.kind || a.types.size() != b.types.size()) {
    const auto is_stackable = [](const Form& form) {
      return form.kind == Kind::list || form.kind == Kind::stack;
    };
    if (!is_stackable(a) || !is_stackable(b) || !make_stack(a, b) || !make_stack(b, a))
      return false;
  }
  return a.narrow == b.narrow && std::ranges::equal(a.types, b.types, are_alike);
}

Item conform(GraphBuilder& builder, Item item, const Form& form, std::string_view what) {
  if (form.has_flag && !item.present)
    item.present = builder.scalar(DType::boolean, item.kind == Kind::absent ? 0 : 1);
  if (item.kind == Kind::list && form.kind == Kind::stack && !item.values.empty())
    item.values = {stacked(builder, item)};
  if (item.values.empty()) {
    for (const TensorType& type : form.types) {
      if (item.kind == Kind::list)
        builder.graph().require({type.shape[0], fmt::format("{} is an empty sequence", what)});
      item.values.push_back(builder.full(type, 0));
    }
  }
  if (item.values.size() != form.types.size() || item.present.has_value() != form.has_flag)
    fail(ErrorCode::unsupported, "{} changes its kind", what);
  for (std::size_t i = 0; i < item.values.size(); ++i)
    item.values[i] = conform(builder, item.values[i], form.types[i], what);
  item.kind = form.kind;
  item.narrow = form.narrow;
  return item;
}

Values flatten(const Items& items) {
  Values values;
  for (const Item& item : items) {
    values.insert(values.end(), item.values.begin(), item.values.end());
    if (item.present) values.push_back(*item.present);
  }
  return values;
}

Items unflatten(const Forms& forms, std::span<const Value> values) {
  Items items;
  auto next = values.begin();
  for (const Form& form : forms) {
    Item& item =
        items.emplace_back(Item{form.kind, {next, next + std::ssize(form.types)}, {}, form.narrow});
    next += std::ssize(form.types);
    if (form.has_flag) item.present = *next++;
  }
  return items;
}

Value stacked(GraphBuilder& builder, const Item& sequence) {
  if (sequence.kind == Kind::stack) return sequence.values[0];
  if (sequence.kind != Kind::list || sequence.values.empty())
    fail(ErrorCode::invalid_graph, "expected a sequence that is not empty");
  Values rows;
  for (const Value element : sequence.values) {
    Shape shape = builder.shape(element);
    shape.insert(shape.begin(), 1);
    rows.push_back(builder.reshape(element, shape));
  }
  return builder.concat(rows, 0);
}

}  // namespace turnout::onnx

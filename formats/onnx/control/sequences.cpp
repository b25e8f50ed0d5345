// Sequences and optionals.
#include "formats/onnx/control/sequences.h"

#include <algorithm>

#include "base/limits.h"
#include "formats/onnx/operators.h"
#include "ir/constants.h"

namespace turnout::onnx {
namespace {

using Kind = Item::Kind;

void expect_readable(const Item& sequence) {
  if (sequence.kind == Kind::tail)
    fail(ErrorCode::unsupported, "the loop reads a sequence that it extends");
  expect(sequence.is_sequence(), "expected a sequence");
}

/// `last` is the highest position that is allowed.
int64_t fixed_position(Call& call, Value position, int64_t length, int64_t last) {
  const Extents list = call.constants(position, "the position");
  expect(list.size() == 1, "the position needs one element, found {}", list.size());
  const int64_t given = list[0];
  if (given < -length || given > last)
    fail(ErrorCode::out_of_range, "position {} is out of range for a sequence of {}", given,
         length);
  return given < 0 ? given + length : given;
}

/// The same for a stack.
Size open_position(GraphBuilder& builder, Call& call, Value position, const Size& length,
                   const Size& last) {
  const Size given = builder.read_sizes(builder.reshape(position, {}))[0];
  call.require(max(given - last, 0) + max(-given - length, 0),
               "position {} is out of range for a sequence of {}", {given, length});
  return min(max(given + length * is_positive(-given), 0), length);
}

Value give(Call& call, Item item) {
  call.set_output(0, std::move(item));
  return {};
}

Value sequence_empty(GraphBuilder& /*builder*/, Call& call) {
  call.ignore("dtype");
  return give(call, {Kind::list});
}

Value sequence_construct(GraphBuilder& /*builder*/, Call& call) {
  return give(call, {Kind::list, call.all_inputs()});
}

Value sequence_length(GraphBuilder& builder, Call& call) {
  return size_value(builder, length_of(builder, call.item(0)));
}

Value sequence_at(GraphBuilder& builder, Call& call) {
  return element_of(builder, call, call.item(0), builder.reshape(call.input(1), {}));
}

Value sequence_insert(GraphBuilder& builder, Call& call) {
  Item sequence = call.item(0);
  Values& values = sequence.values;
  const Value element = call.input(1);
  if (sequence.kind != Kind::tail || call.has_input(2)) expect_readable(sequence);
  if (sequence.kind != Kind::stack) {
    const int64_t length = std::ssize(values);
    values.insert(
        values.begin() +
            (call.has_input(2) ? fixed_position(call, call.input(2), length, length) : length),
        element);
    return give(call, sequence);
  }
  const Size length = length_of(builder, sequence);
  const Value row = stacked(builder, {Kind::list, {element}});
  if (call.has_input(2)) {
    const Size position = open_position(builder, call, call.input(2), length, length);
    values = {builder.slice(values[0], 0, 0, position), row,
              builder.slice(values[0], 0, position, length - position)};
  } else {
    values.push_back(row);
  }
  return give(call, {Kind::stack, {builder.concat(values, 0)}});
}

Value sequence_erase(GraphBuilder& builder, Call& call) {
  Item sequence = call.item(0);
  Values& values = sequence.values;
  const Size length = length_of(builder, sequence);
  const Value given = call.has_input(1) ? call.input(1) : size_value(builder, -1);
  if (sequence.kind == Kind::list) {
    values.erase(values.begin() + fixed_position(call, given, length.value(), length.value() - 1));
    return give(call, sequence);
  }
  const Size position = open_position(builder, call, given, length, length - 1);
  const Value kept = builder.iota(length - 1);
  const Value is_later = builder.apply(Op::less_equal, {size_value(builder, position), kept});
  return give(
      call,
      {Kind::stack,
       {builder.gather(values[0],
                       {builder.apply(Op::add, {kept, builder.cast(is_later, DType::i64)})}, 0)}});
}

Value concat_from_sequence(GraphBuilder& builder, Call& call) {
  const Item sequence = call.item(0);
  expect_readable(sequence);
  const int64_t given = call.integer("axis");
  if (call.flag("new_axis")) return builder.move_axis(stacked(builder, sequence), 0, given);
  if (sequence.kind == Kind::list) return builder.concat(sequence.values, given);
  const int64_t axis = normalize_axis(given, builder.rank(sequence.values[0]) - 1);
  const Value beside = builder.move_axis(sequence.values[0], 0, axis);
  Shape shape = builder.shape(beside);
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + axis);
  return builder.reshape(beside, shape);
}

Value split_to_sequence(GraphBuilder& builder, Call& call) {
  const Value x = lazy::graph_value(call.tensor_of_least_rank(0, 1));
  const int64_t axis = normalize_axis(call.integer("axis", 0), builder.rank(x));
  const Size total = builder.shape(x)[axis];
  const bool keeps = call.flag("keepdims", true) || call.has_input(1);
  Shape lengths;
  if (call.has_input(1) && builder.rank(call.input(1)) > 0) {
    lengths = call.shape(1);
  } else if (const int64_t each = call.has_input(1) ? call.constants(1).at(0) : 1;
             each == 1 && !total.is_constant()) {
    Shape shape = builder.shape(x);
    if (keeps) shape.insert(shape.begin() + axis + 1, 1);
    return give(call, {Kind::stack, {builder.move_axis(builder.reshape(x, shape), axis, 0)}});
  } else {
    expect(each > 0, "split is {}, expected 1 or more", each);
    const int64_t count =
        call.constants(size_value(builder, ceil_divide(total, each)), "the number of parts")[0];
    expect(count <= limits::operators, "{} parts are above the limit of {}", count,
           limits::operators);
    lengths.assign(count, each);
    if (count > 0) lengths.back() = total - each * (count - 1);
  }
  Item parts{Kind::list};
  Size start;
  for (const Size& length : lengths) {
    const Value part = builder.slice(x, axis, start, length);
    parts.values.push_back(keeps ? part : builder.squeeze(part, {axis}));
    start += length;
  }
  call.require(start - total, "the parts add up to {}, not {}", {start, total});
  return give(call, parts);
}

Value optional(GraphBuilder& /*builder*/, Call& call) {
  call.ignore("type");
  return give(call, call.item(0));
}

Value optional_has_element(GraphBuilder& builder, Call& call) {
  const Item item = call.item(0);
  return item.present ? *item.present
                      : builder.scalar(DType::boolean, item.kind == Kind::absent ? 0 : 1);
}

Value optional_get_element(GraphBuilder& builder, Call& call) {
  Item item = call.item(0);
  expect(item.kind != Kind::absent, "the optional is empty");
  if (const std::optional<Value> present = std::exchange(item.present, {}))
    call.require(1 - truth_of(builder, *present), "the optional is empty");
  return give(call, item);
}

const Family family{
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
    {"SequenceAt", sequence_at},
    {"SequenceConstruct", sequence_construct},
    {"SequenceEmpty", sequence_empty},
    {"SequenceErase", sequence_erase},
    {"SequenceInsert", sequence_insert},
    {"SequenceLength", sequence_length},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

Size length_of(const GraphBuilder& builder, const Item& sequence) {
  expect_readable(sequence);
  return sequence.kind == Kind::list ? std::ssize(sequence.values)
                                     : builder.shape(sequence.values[0])[0];
}

Value element_of(GraphBuilder& builder, Call& call, const Item& sequence, Value position) {
  const Size length = length_of(builder, sequence);
  const auto is_like_the_first = [&](Value element) {
    return builder.graph().type(element) == builder.graph().type(sequence.values[0]);
  };
  const bool is_open = !is_constant(builder.graph(), position) && length != 0 &&
                       std::ranges::all_of(sequence.values, is_like_the_first);
  if (sequence.kind == Kind::stack || is_open)
    return builder.gather(stacked(builder, sequence), {position}, 0);
  return sequence.values[fixed_position(call, position, length.value(), length.value() - 1)];
}

}  // namespace turnout::onnx

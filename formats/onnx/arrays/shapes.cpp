// Operators that rearrange, join or divide whole arrays.
#include <algorithm>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Value identity(GraphBuilder& /*builder*/, Call& call) {
  call.set_output(0, call.item(0));
  return {};
}

/// The size that an entry of Reshape's list stands for, with 1 in place of the -1.
Size given_size(Call& call, const Size& entry, const std::optional<Size>& copied) {
  if (entry == -1) return 1;
  if (entry.bounds().low < 0) {
    if (!copied) return max(entry, -entry);
    const Size is_zero = 1 - is_positive(max(entry, -entry));
    return max(max(entry, 0), 1 + is_zero * (*copied - 1));
  }
  if (!copied || entry == *copied) return entry;
  if (entry == 0) return *copied;
  // Following a computed size into the case where it is 0 would obscure every later shape.
  call.require((1 - is_positive(entry)) * is_positive(*copied),
               "a computed size of 0 cannot stand for the input's size {}", {*copied});
  return entry;
}

/// Where several entries may be -1, each size mentions all the others. New symbols then stand for
/// them, so that later shapes and addresses stay short.
Shape abbreviated(GraphBuilder& builder, const Shape& shape) {
  constexpr std::size_t longest = 4096;
  if (to_string(shape).size() <= longest) return shape;
  Shape symbols;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    symbols.emplace_back(
        Symbol{fmt::format("{}[{}]@{}", builder.name(), axis, builder.graph().nodes().size())});
  }
  builder.add(Op::bind, {builder.sizes(shape, {std::ssize(shape)})}, op::Bind{symbols});
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is_constant()) symbols[axis] = shape[axis];
  }
  return symbols;
}

Value reshape(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  Shape from = builder.shape(x);
  const Shape entries = call.sizes(1);
  const bool zero_copies = !call.flag("allowzero");
  Shape to;
  Shape others;
  Size inferred_count;
  for (std::size_t axis = 0; axis < entries.size(); ++axis) {
    const Size& entry = entries[axis];
    const bool can_copy = zero_copies && axis < from.size();
    expect(entry != 0 || can_copy || !zero_copies, "the input has no axis {} to copy", axis);
    to.push_back(given_size(call, entry, can_copy ? std::optional(from[axis]) : std::nullopt));
    inferred_count += -min(entry, 0);
    // A size on both sides cancels, so -1 has a meaning even where that size is 0.
    if (axis < from.size() && from[axis] == to.back()) {
      from[axis] = 1;
    } else {
      others.push_back(to.back());
    }
  }
  call.require(max(inferred_count - 1, 0), "only one size may be negative, and it must be -1");
  if (inferred_count == 0) return builder.reshape(x, to);

  const Size rest = floor_divide(element_count(from), element_count(others));
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (entries[axis] == -1) {
      to[axis] = rest;
    } else if (entries[axis].bounds().low < 0) {
      to[axis] = max(to[axis] - min(entries[axis], 0) * (rest - 1), 0);
    }
  }
  return builder.reshape(x, abbreviated(builder, to));
}

Tensor as_matrix(Call& call) {
  const Tensor x = call.tensor(0);
  int64_t axis = call.integer("axis", 1);
  if (axis != x.ndim()) axis = normalize_axis(axis, x.ndim());
  return merge_axes(merge_axes(x, axis, x.ndim() - axis), 0, axis);
}

Value squeeze(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const std::optional<Extents> axes = call.axes(1, 13);
  if (axes && !axes->empty()) return builder.squeeze(x, *axes);
  Shape kept;
  for (const Size& size : builder.shape(x)) {
    if (size == 1) continue;
    call.require(1 - is_positive(max(size - 1, 1 - size)),
                 "a symbolic size is 1, which would change the rank: give the axes");
    kept.push_back(size);
  }
  return builder.reshape(x, kept);
}

Tensor unsqueeze(Call& call) {
  Tensor x = call.tensor(0);
  const std::optional<Extents> axes = call.axes(1, 13);
  if (!axes) fail(ErrorCode::invalid_graph, "the axes are missing");
  for (const int64_t axis : normalize_axes(*axes, x.ndim() + std::ssize(*axes)))
    x = expand_dims(x, axis);
  return x;
}

Value transpose(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  Extents reversed = axis_range(0, builder.rank(x));
  std::ranges::reverse(reversed);
  return builder.permute(x, call.integers("perm", reversed));
}

Value expand(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const Shape asked = call.shape(1);
  const Shape to = broadcast_shapes(builder.shape(x), asked);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const Size& result = to[to.size() - asked.size() + i];
    call.require((asked[i] - 1) * (asked[i] - result), "cannot broadcast size {} with {}",
                 {result, asked[i]});
  }
  return builder.broadcast_to(x, to);
}

Tensor tiled(Call& call) {
  const Tensor x = call.tensor(0);
  const Shape repeats = call.shape(1);
  expect(std::ssize(repeats) == x.ndim(), "expected {} repeats, found {}", x.ndim(),
         repeats.size());
  return tile(x, repeats);
}

Value concat(GraphBuilder& builder, Call& call) {
  return builder.concat(call.all_inputs(), call.integer("axis"));
}

Shape split_lengths(Call& call, const Size& total) {
  const auto parts = static_cast<int64_t>(call.output_count());
  if (call.opset() < 13 && call.has("split")) return to_shape(call.integers("split"));
  if (call.has_input(1)) return call.shape(1);
  if (call.opset() < 18) return Shape(parts, floor_divide(total, parts));
  expect(call.integer("num_outputs", parts) == parts, "num_outputs is not its {} outputs", parts);
  const Size length = ceil_divide(total, parts);
  Shape lengths(parts, length);
  lengths.back() = total - length * (parts - 1);
  return lengths;
}

Value split(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), builder.rank(x));
  const Size total = builder.shape(x)[axis];
  const Shape lengths = split_lengths(call, total);
  expect(lengths.size() == call.output_count(), "it has {} outputs but {} lengths",
         call.output_count(), lengths.size());
  Values parts;
  Size start;
  for (const Size& length : lengths) {
    parts.push_back(builder.slice(x, axis, start, length));
    call.set_output(parts.size() - 1, parts.back());
    start += length;
  }
  call.require(start - total, "the parts add up to {}, not {}", {start, total});
  return parts[0];
}

const Family family{
    {"Concat", concat},           {"Expand", expand},
    {"Flatten", as_matrix},       {"Identity", identity},
    {"MemcpyFromHost", identity}, {"MemcpyToHost", identity},
    {"Reshape", reshape},         {"Split", split},
    {"Squeeze", squeeze},         {"Tile", tiled},
    {"Transpose", transpose},     {"Unsqueeze", unsqueeze},
};

}  // namespace

}  // namespace turnout::onnx

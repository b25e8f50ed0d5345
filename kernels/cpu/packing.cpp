#include "kernels/cpu/packing.h"

#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/schedules.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

std::optional<Register> end_unless_whole(Builder& builder, const Size& extent, int64_t multiple) {
  return extent.divisible_by(multiple) ? std::nullopt : std::optional(builder.size(extent));
}

}  // namespace

void pack_right(CpuBuilder& builder, const Contraction& c, const Block& block, const Span& steps,
                int64_t panel, const Pointer& to) {
  // What is narrower than the sums is packed as it is, several steps to a word.
  const int together = std::max(4 / byte_width(to.element), 1);
  const int lanes = builder.native_lanes(to.element);
  const DType raw = together == 4 ? DType::u8 : DType::u16;
  const Element right = Element::loaded(1, together == 1 ? c.right_dtype : raw, c.right_address);
  const auto read = [&](const Register& step, const Register& column, const Size& variable,
                        int count, const std::optional<Register>& end) {
    const Point point =
        c.point(block.batch, block.rows.first, column).with(name_of(c.step), steps.first + step);
    return splat(value_at(builder, right, along(point, variable, count, end)), count);
  };
  const auto turn_columns = [&](const Register& step, const Register& column) {
    Registers lines;
    for (int i = 0; i < lanes; ++i) {
      const Register line =
          read(step, minimum(column + i, builder.size(c.columns - 1)), c.step, lanes * together,
               end_unless_whole(builder, c.depth, lanes * together));
      lines.push_back(together == 1 ? line : builder.same_bits(line, {DType::u32, lanes}));
    }
    return transpose(lines);
  };
  const auto join_rows = [&](const Register& step, const Register& column) {
    const auto row = [&](int i) {
      return read(step + i, column, c.column, lanes, end_unless_whole(builder, c.columns, panel));
    };
    Register words = together == 1 ? row(0) : convert(row(0), DType::u32);
    for (int i = 1; i < together; ++i)
      words = words | (convert(row(i), DType::u32) << (32 / together * i));
    return Registers{words};
  };
  const bool turns = c.has_whole_columns();
  builder.for_each(
      builder.index(0), steps.count, (turns ? lanes : 1) * together, [&](const Register& step) {
        builder.for_each(builder.index(0), builder.index(panel), lanes,
                         [&](const Register& within) {
                           const Register column = block.columns.first + within;
                           Register place = step * builder.index(panel) + within * together;
                           for (const Register& line :
                                turns ? turn_columns(step, column) : join_rows(step, column)) {
                             builder.store(builder.offset(to, place), line);
                             place = place + builder.index(panel * together);
                           }
                         });
      });
}

void pack_whole_right(const Target& target, const Contraction& c, int64_t panel, int64_t steps,
                      Routine& routine) {
  CpuBuilder builder(target);
  const int64_t stretch = 8 * steps;
  const Size panels = ceil_divide(c.columns, panel);
  const Size room = round_up(c.depth, steps);
  const Size elements = panels * c.batches * room * panel;
  const std::vector<Axis> axes = {
      {"batch", c.batches}, {"stretch", ceil_divide(c.depth, stretch)}, {"panel", panels}};
  routine.scratch_bytes = elements * byte_width(c.right_dtype);
  routine.launches.push_back(
      builder.finish(element_count(extents_of(axes)), 4 * elements, [&](const Register& task) {
        const Variables at = Point{}.at(axes, task).variables;
        const Register first = at.at("stretch") * builder.index(stretch);
        const Register column = at.at("panel") * builder.index(panel);
        const Block block{
            at.at("batch"),
            {c.row, builder.index(0), builder.index(0)},
            {c.column, column, minimum(builder.size(c.columns) - column, builder.index(panel))}};
        const Register start =
            (at.at("panel") * builder.size(c.batches) + block.batch) * builder.size(room) + first;
        pack_right(builder, c, block,
                   {c.step, first, minimum(builder.size(c.depth) - first, builder.index(stretch))},
                   panel,
                   builder.offset(builder.buffer(Argument::scratch, storage_type(c.right_dtype)),
                                  start * builder.index(panel)));
      }));
}

bool should_pack_left(const Contraction& c) {
  constexpr int64_t far = 128;
  return c.taps == 1 && c.left_guards.empty() && is_float(c.left_dtype) &&
         c.left_address.stride(name_of(c.row)) == Size(1) &&
         typical_value(c.left_address.stride(name_of(c.step)).value_or(0)) >= far;
}

void pack_left(CpuBuilder& builder, const Contraction& c, const Block& block, const Span& steps,
               const Size& pitch, const Pointer& to) {
  const int lanes = builder.native_lanes(to.element);
  const Element left = Element::loaded(0, c.left_dtype, c.left_address);
  builder.for_each(builder.index(0), steps.count, 1, [&](const Register& step) {
    builder.for_each(builder.index(0), block.rows.count, lanes, [&](const Register& row) {
      const Point point = c.point(block.batch, block.rows.first + row, row)
                              .with(name_of(c.step), steps.first + step);
      builder.store(builder.offset(to, row * builder.size(pitch) + step * builder.index(lanes)),
                    value_at(builder, left, along(point, c.row, lanes, builder.size(c.rows))));
    });
  });
}

Size pack_whole_left(const Target& target, const Contraction& c, Routine& routine) {
  constexpr int64_t side = 256;
  CpuBuilder builder(target);
  const DType dtype = compute_type(c.dtype);
  const int lanes = builder.native_lanes(dtype);
  const Size pitch = c.depth + 1;
  const Size each = round_up(c.rows, lanes) * pitch;
  const std::vector<Axis> axes = {{"batch", c.batches},
                                  {"rows", ceil_divide(c.rows, side)},
                                  {"steps", ceil_divide(c.depth, side)}};
  routine.scratch_bytes = c.batches * each * byte_width(dtype);
  routine.launches.push_back(builder.finish(
      element_count(extents_of(axes)), 4 * c.batches * each, [&](const Register& task) {
        const Variables at = Point{}.at(axes, task).variables;
        const auto span = [&](const char* name, const Size& variable, const Size& extent) {
          const Register first = at.at(name) * builder.index(side);
          return Span{variable, first, minimum(builder.size(extent) - first, builder.index(side))};
        };
        const Block block{at.at("batch"), span("rows", c.row, c.rows)};
        const Span steps = span("steps", c.step, c.depth);
        const Register start = block.batch * builder.size(each) +
                               block.rows.first * builder.size(pitch) +
                               steps.first * builder.index(lanes);
        pack_left(builder, c, block, steps, pitch,
                  builder.offset(builder.buffer(Argument::scratch, dtype), start));
      }));
  return c.batch * each + (floor_divide(c.row, lanes) * pitch + c.step) * lanes +
         modulo(c.row, lanes);
}

Graph pad_image(const Request& request, Routine& routine) {
  const Node& conv = *find_contraction(request.body);
  const Sliding& sliding = conv.sliding();
  const TensorType& image = request.body.type(conv.inputs[0]);
  TensorType padded = image;
  Formula copy;
  Shape index;
  Shape source;
  Shape guards;
  for (int64_t axis = 0; axis < image.rank(); ++axis) {
    const bool slides = axis > 0 && axis + 1 < image.rank();
    const Size before = slides ? sliding.before[axis - 1] : 0;
    const Size after = slides ? sliding.after[axis - 1] : 0;
    padded.shape[axis] += before + after;
    index.push_back(index_variable(fmt::format("axis{}", axis), padded.shape[axis]));
    source.push_back(index.back() - before);
    if (padded.shape[axis] != 1) copy.axes.push_back({name_of(index.back()), padded.shape[axis]});
    if (before != 0) guards.push_back(source.back());
    if (after != 0) guards.push_back(image.shape[axis] - 1 - source.back());
  }
  const OperandLayout& layout = request.layouts[0];
  const DType bits = is_half(image.dtype) ? DType::u16 : image.dtype;
  copy.terms = Element::loaded(0, bits, layout.offset + dot(source, layout.strides)).formula.terms;
  copy.terms[0].guards = guards;
  copy.stores = {{Argument::scratch, 0, dot(index, dense_strides(padded.shape)), bits}};
  copy.operations = padded.bytes();
  routine.scratch_bytes = padded.bytes();
  add_cpu_loops(request, copy, routine);

  const Shape none(sliding.before.size(), 0);
  return rewrite(request.body, [&](GraphBuilder& b, Node node, int position) {
    if (position == conv.inputs[0].node) node.types = {padded};
    if (node.op == Op::conv)
      node.as<op::Conv>().sliding = {sliding.strides, sliding.dilations, none, none};
    return std::optional(add_node(b.graph(), std::move(node)));
  });
}

void prefetch_operand(CpuBuilder& builder, const Contraction& c, int operand, const Block& block,
                      const Span& steps, const Register& which, const Register& parts) {
  const Size& address = operand == 0 ? c.left_address : c.right_address;
  const DType dtype = operand == 0 ? c.left_dtype : c.right_dtype;
  const Span& other = operand == 0 ? block.rows : block.columns;
  const std::vector<Axis> axes = {{name_of(c.batch), c.batches},
                                  {name_of(c.row), c.rows},
                                  {name_of(c.column), c.columns},
                                  {name_of(c.step), c.depth}};
  if (is_quantized(dtype) || !outgrows_cache(axes, address, dtype)) return;
  const Point point = c.point(block.batch, block.rows.first, block.columns.first);
  if (address.stride(name_of(c.step)) == Size(1)) {
    prefetch_patch(builder, operand, dtype, address, point, other.share(which, parts), steps);
  } else if (address.stride(name_of(other.variable)) == Size(1)) {
    prefetch_patch(builder, operand, dtype, address, point, steps.share(which, parts), other);
  }
}

}  // namespace turnout::kernels

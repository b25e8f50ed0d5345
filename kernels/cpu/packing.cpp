#include "kernels/cpu/packing.h"

#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"

namespace turnout::kernels {
namespace {

std::optional<Register> end_unless_whole(Builder& builder, const Size& extent, int64_t multiple) {
  return extent.divisible_by(multiple) ? std::nullopt : std::optional(builder.size(extent));
}

}  // namespace

void pack_right(CpuBuilder& builder, const Contraction& c, const Block& block, const Span& steps,
                int64_t panel, const Pointer& to) {
  const int lanes = builder.native_lanes(to.element);
  const Element right = Element::loaded(1, c.right_dtype, c.right_address);
  const auto read = [&](const Register& step, const Register& column, const Size& variable,
                        const std::optional<Register>& end) {
    const Point point =
        c.point(block.batch, block.rows.first, column).with(name_of(c.step), steps.first + step);
    return splat(value_at(builder, right, along(point, variable, lanes, end)), lanes);
  };
  builder.for_each(
      builder.index(0), steps.count, c.has_whole_columns() ? lanes : 1, [&](const Register& step) {
        builder.for_each(
            builder.index(0), builder.index(panel), lanes, [&](const Register& within) {
              const Register column = block.columns.first + within;
              Registers lines;
              if (c.has_whole_columns()) {
                for (int i = 0; i < lanes; ++i)
                  lines.push_back(read(step, minimum(column + i, builder.size(c.columns - 1)),
                                       c.step, end_unless_whole(builder, c.depth, lanes)));
                lines = transpose(lines);
              } else {
                lines = {read(step, column, c.column, end_unless_whole(builder, c.columns, panel))};
              }
              for (int i = 0; i < std::ssize(lines); ++i)
                builder.store(builder.offset(to, (step + i) * builder.index(panel) + within),
                              lines[i]);
            });
      });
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

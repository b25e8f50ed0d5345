// Narrow weights on the matrix units, beside a left operand that may be f32. That is rounded to
// bf16 once, beforehand. The weights take its type in registers, on their way to shared memory. A
// few rows take as long as reading the weights does, and do without the matrix units.
#include "kernels/gpu/contraction/block_panels.h"
#include "kernels/gpu/contraction/matrix_tiles.h"
#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

constexpr int64_t short_tile_rows = most_fragment_rows;

/// With few rows a group mostly waits for weights, so the device needs all the groups that it
/// holds.
Size parts_for_short_tiles(const Contraction& c, const MatrixTile& tile, const Target& target) {
  constexpr int least_slabs = 4;
  constexpr int most_parts = 16;
  const Size wanted = floor_divide(target.limits.units * tile.resident,
                                   max(ceil_divide(c.columns, tile.columns), 1));
  const Size parts = max(min(min(wanted, floor_divide(tile.slabs(c), least_slabs)), most_parts), 1);
  return ceil_divide(tile.slabs(c), max(ceil_divide(tile.slabs(c), parts), 1));  // none is empty
}

void add_rounded_tiles(const Request& request, bool is_short, Routine& routine) {
  if (is_short && suits_weight_fragments(request)) return add_weight_fragments(request, routine);
  const Contraction c(request);
  Contraction rounded = c;
  if (c.left_dtype == DType::f32) {
    rounded.left_dtype = DType::bf16;
    rounded.left_buffer = Argument::scratch;
    rounded.left_address = c.row * c.depth + c.step;
  }
  // The more rows a tile has, the fewer times each block is decoded.
  const MatrixTile tile = is_short ? smallest_matrix_tile(request.target)
                          : is_quantized(c.right_dtype)
                              ? matrix_tiles(c, request.target, {false})[0]
                              : choose_matrix_tile(request, rounded, routine);
  const Size parts =
      is_short ? parts_for_short_tiles(c, tile, request.target) : tile.parts(c, request.target);
  if (c.left_dtype != DType::f32) return add_matrix_tiles(request, c, tile, parts, routine);

  // It follows the sums of the parts, in halves.
  const Size start = round_up(2 * is_positive(parts - 1) * parts * c.rows * c.columns, 64);
  Formula rounding = Element::loaded(0, c.left_dtype, c.left_address).formula;
  rounding.axes = {{name_of(c.row), c.rows}, {name_of(c.step), c.depth}};
  std::erase_if(rounding.axes, [](const Axis& axis) { return axis.extent == 1; });
  rounded.left_address += start;
  rounding.stores = {{rounded.left_buffer, 0, rounded.left_address, rounded.left_dtype}};
  rounding.operations = c.rows * c.depth;
  add_loops(request, rounding, routine);
  add_matrix_tiles(request, rounded, tile, parts, routine);
  routine.scratch_bytes = 2 * (start + c.rows * c.depth);
}

Routine rounded_unless_few(const std::function<void(Routine&)>& add_few, const Request& request) {
  const Contraction c(request);
  if (c.batches != 1 || c.taps != 1)
    fail(ErrorCode::invalid_file, "the contract promises more than rounded products can do");
  Routine routine;
  const auto in_tiles = [&](bool is_short) {
    return [&, is_short] { add_rounded_tiles(request, is_short, routine); };
  };
  add_by_size(
      routine, c.rows, few_rows, [&] { add_few(routine); },
      [&] { add_by_size(routine, c.rows, short_tile_rows, in_tiles(true), in_tiles(false)); });
  return routine;
}

}  // namespace

Routine gpu_rounded_panels(const Request& request) {
  return rounded_unless_few([&](Routine& routine) { add_few_panel_rows(request, true, routine); },
                            request);
}

Routine gpu_rounded_columns(const Request& request) {
  return rounded_unless_few([&](Routine& routine) { add_columns(request, routine); }, request);
}

}  // namespace turnout::kernels

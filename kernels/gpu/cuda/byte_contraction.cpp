// Two bytes along the depth pass through memory as one half would, so the persistent schedule
// serves them too. Only the instruction differs.
#include "ir/views.h"
#include "kernels/gpu/contraction/slab_reader.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

Contraction in_pairs(Contraction c) {
  const std::string step = name_of(c.step);
  c.depth = floor_divide(c.depth, 2);
  c.step = index_variable("step", c.depth);
  for (Size* address : {&c.left_address, &c.right_address})
    *address = floor_divide(address->substitute(step, 2 * c.step), 2);
  return c;
}

}  // namespace

Routine gpu_byte_contraction(const Request& request) {
  const Contraction bytes = Contraction(request).along_its_stores();
  const Contraction c = in_pairs(bytes);
  const auto is_readable = [&](int operand) {
    return SlabReader::is_in_vectors(c, operand) && SlabReader::is_along_depth(c, operand);
  };
  if (!request.target.has(warpgroup_feature) || byte_width(c.left_dtype) != 1 || !is_readable(0) ||
      !is_readable(1))
    fail(ErrorCode::invalid_file, "the contract promises more than gpu_byte_contraction can do");
  Routine routine{.features = {warpgroup_feature}};
  const MatrixTile tile =
      choose(request, routine, byte_tiles(c, request.target, is_float(c.dtype)),
             [&](const MatrixTile& each) { return each.estimate(c, request.target); });
  add_persistent_tiles(request, c, tile, routine);
  routine.launches[0].work = bytes.operations();
  return routine;
}

}  // namespace turnout::kernels

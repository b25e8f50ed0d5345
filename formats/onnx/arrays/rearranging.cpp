// Operators that move the elements of images and sequences by a fixed rule.
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

int64_t read_block(Call& call) {
  const int64_t block = call.integer("blocksize");
  expect(block > 0, "blocksize is {}, expected 1 or more", block);
  return block;
}

Size divided(Call& call, const Size& size, const Size& divisor) {
  call.require(modulo(size, divisor), "size {} is not a multiple of {}", {size, divisor});
  return floor_divide(size, divisor);
}

/// Whether the place in the block varies more slowly than the channel.
bool has_blocks_first(Call& call) { return call.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Tensor depth_to_space(Call& call) {
  const Tensor x = call.tensor(0, 4);
  const Size block = read_block(call);
  const Size& batch = x.extent(0);
  const Size depth = divided(call, x.extent(1), block * block);
  const Size& height = x.extent(2);
  const Size& width = x.extent(3);
  const Tensor blocks = has_blocks_first(call)
                            ? permute_dims(reshape(x, {batch, block, block, depth, height, width}),
                                           {0, 3, 4, 1, 5, 2})
                            : permute_dims(reshape(x, {batch, depth, block, block, height, width}),
                                           {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {batch, depth, height * block, width * block});
}

Tensor space_to_depth(Call& call) {
  const Tensor x = call.tensor(0, 4);
  const Size block = read_block(call);
  const Size height = divided(call, x.extent(2), block);
  const Size width = divided(call, x.extent(3), block);
  return reshape(
      permute_dims(reshape(x, {x.extent(0), x.extent(1), height, block, width, block}),
                   has_blocks_first(call) ? Extents{0, 3, 5, 1, 2, 4} : Extents{0, 1, 3, 5, 2, 4}),
      {x.extent(0), x.extent(1) * block * block, height, width});
}

Tensor centre_crop_pad(Call& call) {
  Tensor x = call.tensor(0);
  const Shape sizes = call.shape(1);
  const Extents axes = call.integers("axes", axis_range(0, x.ndim()));
  expect(sizes.size() == axes.size(), "expected {} sizes, found {}", axes.size(), sizes.size());
  normalize_axes(axes, x.ndim());  // refuses a repeated axis
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size extent = x.extent(axes[i]);
    const Size kept = min(extent, sizes[i]);
    x = fitted(narrow(x, axes[i], floor_divide(max(extent - sizes[i], 0), 2), kept), axes[i],
               sizes[i], floor_divide(max(sizes[i] - extent, 0), 2));
  }
  return x;
}

Tensor reverse_sequence(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 2);
  const int64_t batch_axis = call.integer("batch_axis", 1);
  const int64_t time_axis = call.integer("time_axis", 0);
  expect((batch_axis == 0 && time_axis == 1) || (batch_axis == 1 && time_axis == 0),
         "batch_axis is {} and time_axis is {}, expected 0 and 1 in any order", batch_axis,
         time_axis);
  const Tensor lengths = append_axes(
      with_shape(call.tensor(1), {x.extent(batch_axis)}, "the lengths"), 1 - batch_axis);
  const Tensor time = count_to(x.extent(time_axis), 1 - time_axis);
  // A negative length gives an index out of range, as one that is too great does.
  const Tensor rest = where(lengths >= 0, time, x.extent(time_axis));
  return gather_at(x, indices_along(where(time < lengths, lengths - 1 - time, rest), time_axis));
}

const Family family{
    {"CenterCropPad", centre_crop_pad},
    {"DepthToSpace", depth_to_space},
    {"ReverseSequence", reverse_sequence},
    {"SpaceToDepth", space_to_depth},
};

}  // namespace

}  // namespace turnout::onnx

// The attributes that operators with a sliding window share.
#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

Shape spatial_sizes(const Shape& channels_first);
/// An attribute of `length` integers, none below `least`, which is also their default.
Shape read_list(Call& call, std::string_view name, std::size_t length, int64_t least);
/// The window of a convolution's weights, checked against the input and `kernel_shape`.
Shape read_window(const GraphBuilder& builder, Call& call, Value x, Value weights);
/// `strides`, `dilations` and `pads`.
Sliding read_explicit_sliding(Call& call, std::size_t rank);
/// The same, with what `auto_pad` asks for.
Sliding read_sliding(Call& call, const Shape& space, const Shape& window);
/// How many elements lie between a window's ends, both included.
Size reach(const Shape& window, const Sliding& sliding, std::size_t axis);
/// How many windows fit on each axis.
Shape window_places(const Shape& space, const Shape& window, const Sliding& sliding);
/// Divides the first axis of `weights` by the attribute `group`, which gives a new first axis.
Value split_groups(GraphBuilder& builder, Call& call, Value weights);
/// Views [outputs, inputs, window...] as [groups, window..., inputs, outputs].
Value group_weights(GraphBuilder& builder, Call& call, Value weights);

}  // namespace turnout::onnx

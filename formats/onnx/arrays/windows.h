// The attributes that operators with a sliding window share.
#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

Shape spatial_sizes(const Shape& channels_first);
/// An attribute of `length` integers, none below `least`, which is also their default.
Shape read_list(Call& call, std::string_view name, std::size_t length, int64_t least);
/// The window of a convolution's weights, checked against the input and `kernel_shape`.
Shape read_window(Call& call, const Tensor& x, const Tensor& weights);
/// `strides`, `dilations` and `pads`.
Sliding read_explicit_sliding(Call& call, std::size_t rank);
/// The same, with what `auto_pad` asks for.
Sliding read_sliding(Call& call, const Shape& space, const Shape& window);
/// How many elements lie between a window's ends, both included.
Size reach(const Shape& window, const Sliding& sliding, std::size_t axis);
/// How many windows fit on each axis.
Shape window_places(const Shape& space, const Shape& window, const Sliding& sliding);
int64_t read_groups(Call& call);
/// With the attributes of Conv, on floats or on i16 by i8. The result has its channels last.
Tensor convolve(Call& call, const Tensor& x, const Tensor& weights);
/// The whole of Conv.
Tensor conv(Call& call);

}  // namespace turnout::onnx

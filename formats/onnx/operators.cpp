#include "formats/onnx/operators.h"

namespace turnout::onnx {

Converter find_converter(std::string_view domain, std::string_view type) {
  static const auto converters = [] {
    std::map<std::string_view, Converter> all;
    for (const Families& families : {array_families(), control_families(), network_families()}) {
      for (const auto family : families) {
        for (const Operator& row : family) all.emplace(row.type, row.convert);
      }
    }
    return all;
  }();
  const auto found =
      converters.find(domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type));
  return found == converters.end() ? nullptr : found->second;
}

Extents axis_range(int64_t first, int64_t end) {
  Extents axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Value size_value(GraphBuilder& builder, const Size& size) { return builder.sizes({size}, {}); }

Value along_axis(GraphBuilder& builder, Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = element_count(builder.shape(vector));
  return builder.reshape(vector, shape);
}

Value widen(GraphBuilder& builder, Value x) {
  return builder.cast(x, compute_type(builder.dtype(x)));
}

Value is_nan(GraphBuilder& builder, Value x) {
  return builder.apply(Op::logical_not, {builder.apply(Op::equal, {x, x})});
}

}  // namespace turnout::onnx

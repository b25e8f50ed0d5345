#include <algorithm>
#include <bit>

#include "api/promotion.h"

namespace turnout {
namespace {

using lazy::operation;

Tensor triangle(std::string_view name, const Tensor& x, int64_t k, bool lower) {
  if (x.ndim() < 2)
    fail(ErrorCode::invalid_argument, "{}: expected a matrix, found rank {}", name, x.ndim());
  return operation(name, {k}, {x}, [=](GraphBuilder& b, const Values& in) {
    const Shape shape = b.shape(in[0]);
    const Size& rows = shape[shape.size() - 2];
    const Value diagonal = b.apply(Op::add, {b.reshape(b.iota(rows), {rows, 1}), b.sizes({k}, {})});
    const Value column = b.iota(shape.back());
    const Value kept =
        b.apply(Op::less_equal, lower ? Values{column, diagonal} : Values{diagonal, column});
    return b.apply(Op::select, {kept, in[0], b.scalar(b.dtype(in[0]), 0)});
  });
}

}  // namespace

Tensor reshape(const Tensor& x, const Extents& shape) {
  if (std::ranges::count(shape, -1) > 1 ||
      std::ranges::any_of(shape, [](int64_t size) { return size < -1; })) {
    fail(ErrorCode::invalid_argument, "reshape: {} is not a shape", to_string(to_shape(shape)));
  }
  // Leading sizes that stay are not part of the recipe, so that it serves any batch.
  const int64_t kept = std::ranges::mismatch(shape, x.shape()).in1 - shape.begin();
  Extents parameters(shape.begin() + kept, shape.end());
  parameters.push_back(kept);
  return operation("reshape", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    const Shape from = b.shape(in[0]);
    Shape to(parameters.begin(), parameters.end() - 1);
    if (const auto open = std::ranges::find(to, -1); open != to.end()) {
      *open = floor_divide(element_count(std::span(from).subspan(kept)), -element_count(to));
    }
    to.insert(to.begin(), from.begin(), from.begin() + kept);
    return b.reshape(in[0], to);
  });
}

Tensor permute_dims(const Tensor& x, const Extents& axes) {
  return operation("permute_dims", axes, {x},
                   [=](GraphBuilder& b, const Values& in) { return b.permute(in[0], axes); });
}

Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination) {
  return operation("moveaxis", {source, destination}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.move_axis(in[0], source, destination);
  });
}

Tensor matrix_transpose(const Tensor& x) { return moveaxis(x, -1, -2); }

Tensor broadcast_to(const Tensor& x, const Extents& shape) {
  return operation("broadcast_to", shape, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.broadcast_to(in[0], to_shape(shape));
  });
}

Tensor expand_dims(const Tensor& x, int64_t axis) {
  return operation("expand_dims", {axis}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    shape.insert(shape.begin() + normalize_axis(axis, std::ssize(shape) + 1), 1);
    return b.reshape(in[0], shape);
  });
}

Tensor squeeze(const Tensor& x, const Extents& axes) {
  return operation("squeeze", axes, {x},
                   [=](GraphBuilder& b, const Values& in) { return b.squeeze(in[0], axes); });
}

Tensor flip(const Tensor& x, const Axes& axes) {
  Extents chosen = axes.value_or(Extents{});
  for (int64_t axis = 0; !axes && axis < x.ndim(); ++axis) chosen.push_back(axis);
  return operation("flip", chosen, {x}, [=](GraphBuilder& b, const Values& in) {
    Value flipped = in[0];
    for (const int64_t axis : normalize_axes(chosen, b.rank(flipped)))
      flipped = b.flip(flipped, axis);
    return flipped;
  });
}

Tensor concat(const Tensors& parts, int64_t axis) {
  return operation("concat", {axis}, promote(parts),
                   [=](GraphBuilder& b, const Values& in) { return b.concat(in, axis); });
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors raised;
  for (const Tensor& part : promote(parts)) raised.push_back(expand_dims(part, axis));
  return concat(raised, axis);
}

Tensor tril(const Tensor& x, int64_t k) { return triangle("tril", x, k, true); }
Tensor triu(const Tensor& x, int64_t k) { return triangle("triu", x, k, false); }

Tensor pad(const Tensor& x, const Extents& before, const Extents& after, double value) {
  Extents parameters = before;
  parameters.insert(parameters.end(), after.begin(), after.end());
  parameters.insert(parameters.end(), {std::ssize(before), std::bit_cast<int64_t>(value)});
  return operation("pad", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.pad(in[0], to_shape(before), to_shape(after),
                 Array::of_reals(b.dtype(in[0]), {}, {value}));
  });
}

}  // namespace turnout

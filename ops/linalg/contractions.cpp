#include "ops/linalg/contractions.h"

#include <algorithm>

namespace turnout {

namespace {

Tensor product(const Tensor& x, const Tensor& y) {
  return lazy::operation("matmul", {}, {x, y},
                         [](GraphBuilder& b, const Values& in) { return b.matmul(in[0], in[1]); });
}

/// Kernels read blocks on the right, so the whole product is turned around.
Tensor blocks_times(const Tensor& blocks, const Tensor& y) {
  const auto turned = [](const Tensor& x) { return x.ndim() < 2 ? x : matrix_transpose(x); };
  const Tensor result = matmul(turned(y), turned(blocks));
  return std::min(blocks.ndim(), y.ndim()) < 2 ? result : matrix_transpose(result);
}

bool is_byte(const Tensor& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

}  // namespace

Tensor matmul(const Tensor& x, const Tensor& y) {
  if (is_quantized(y.dtype())) {
    const Tensor left = is_quantized(x.dtype()) ? astype(x, DType::f32) : to_float(x);
    require(compute_type(left.dtype()) == DType::f32, ErrorCode::unsupported,
            "matmul: {} blocks multiply f32, f16 or bf16, not {}", y.dtype(), x.dtype());
    return product(left, y);
  }
  if (is_quantized(x.dtype())) return blocks_times(x, y);
  if (x.dtype() == DType::f32 && is_half(y.dtype()) && x.ndim() > 0)
    return product(x, y);  // without a wide copy
  const Tensors operands = promote({x, y});
  const DType dtype = operands[0].dtype();
  // The low byte of a sum is the same whichever way the factors' signs are read.
  if (is_byte(operands[0]) && x.ndim() > 0 && y.ndim() > 0) {
    const Tensor left = astype(astype(operands[0], DType::u8), DType::i16);
    return astype(integer_matmul(left, astype(operands[1], DType::i8)), dtype);
  }
  // Kernels multiply signed integers of 32 and 64 bits, which wrap around as the others do.
  DType wide = byte_width(dtype) == 8 ? DType::i64 : DType::i32;
  if (dtype != DType::boolean && !is_integer(dtype)) wide = dtype;
  return astype(product(astype(operands[0], wide), astype(operands[1], wide)), dtype);
}

Tensor integer_matmul(const Tensor& x, const Tensor& y) {
  return lazy::operation("integer_matmul", {}, {x, y}, [](GraphBuilder& b, const Values& in) {
    return b.integer_matmul(in[0], in[1]);
  });
}

Tensor contract(const Tensor& x, const Tensor& y, int64_t batch, int64_t summed) {
  const int64_t left = x.ndim() - batch - summed;
  const int64_t right = y.ndim() - batch - summed;
  if (summed == 0) return insert_axes(x, x.ndim(), right) * insert_axes(y, batch, left);
  const Tensor product = matmul(merge_axes(merge_axes(x, batch + left, summed), batch, left),
                                merge_axes(merge_axes(y, batch + summed, right), batch, summed));
  return lazy::operation("contract", {summed, right}, {product, x, y},
                         [=](GraphBuilder& b, const Values& in) {
                           Shape shape = b.shape(in[1]);
                           const Shape other = b.shape(in[2]);
                           shape.resize(shape.size() - summed);
                           shape.insert(shape.end(), other.end() - right, other.end());
                           return b.reshape(in[0], shape);
                         });
}

Tensor matmul(const Tensor& x, const Tensor& y, DType out_dtype) {
  if (is_quantized(x.dtype())) return astype(matmul(x, astype(y, DType::f32)), out_dtype);
  if (is_quantized(y.dtype())) return astype(matmul(astype(x, DType::f32), y), out_dtype);
  if (is_byte(x) && y.dtype() == DType::i8 && out_dtype == DType::i32 && x.ndim() > 0 &&
      y.ndim() > 0)
    return integer_matmul(astype(x, DType::i16), y);
  const DType wide = result_type({x, y, zeros({}, out_dtype)});
  return astype(matmul(astype(x, wide), astype(y, wide)), out_dtype);
}

Tensor tensordot(const Tensor& x, const Tensor& y, int64_t count) {
  if (count < 0 || count > std::min(x.ndim(), y.ndim())) {
    fail(ErrorCode::invalid_argument, "tensordot: cannot contract {} axes of {} and {}", count,
         x.shape(), y.shape());
  }
  return tensordot(x, y, axis_range(-count, 0), axis_range(0, count));
}

Tensor tensordot(const Tensor& x, const Tensor& y, const Extents& x_axes, const Extents& y_axes) {
  const auto sizes = [](const Tensor& operand, const Extents& axes) {
    axes_of("tensordot", operand, axes);
    Integers found;
    for (const int64_t axis : axes)
      found.emplace_back(operand.shape()[axis_of("tensordot", operand, axis)]);
    return found;
  };
  require(sizes(x, x_axes) == sizes(y, y_axes), "tensordot: the contracted sizes differ: {} and {}",
          sizes(x, x_axes), sizes(y, y_axes));
  const int64_t count = std::ssize(x_axes);
  const Tensors operands = promote({x, y});
  return contract(moveaxis(operands[0], x_axes, axis_range(-count, 0)),
                  moveaxis(operands[1], y_axes, axis_range(0, count)), 0, count);
}

Tensor dot(const Tensor& x, const Tensor& y) {
  if (x.ndim() == 0 || y.ndim() == 0) return x * y;
  return with_context("dot", [&] { return tensordot(x, y, {-1}, {y.ndim() == 1 ? -1 : -2}); });
}

Tensor vecdot(const Tensor& x, const Tensor& y, int64_t axis) {
  const Tensor left = moveaxis(x, axis_of("vecdot", x, axis), -1);
  const Tensor right = moveaxis(y, axis_of("vecdot", y, axis), -1);
  require(left.extent(-1) == right.extent(-1), "vecdot: the contracted sizes differ: {} and {}",
          left.extent(-1), right.extent(-1));
  const DType dtype = result_type({x, y});
  const DType wide = compute_type(dtype);
  return astype(sum(conj(astype(left, wide)) * astype(right, wide), Extents{-1}), dtype);
}

Tensor outer(const Tensor& x, const Tensor& y) { return contract(flatten(x), flatten(y), 0, 0); }

Tensor kron(const Tensor& x, const Tensor& y) {
  const int64_t rank = std::max(x.ndim(), y.ndim());
  const Tensors operands = promote({x, y});
  Tensor left = insert_axes(operands[0], 0, rank - x.ndim());
  Tensor right = insert_axes(operands[1], 0, rank - y.ndim());
  for (int64_t axis = rank; axis-- > 0;) {
    left = expand_dims(left, axis + 1);
    right = expand_dims(right, axis);
  }
  Tensor product = left * right;
  for (int64_t axis = 0; axis < rank; ++axis) product = merge_axes(product, axis, 2);
  return product;
}

Tensor syrk(const Tensor& a, const std::optional<Tensor>& c, double alpha, double beta,
            bool transpose) {
  require(a.ndim() >= 2, "syrk: expected a matrix, found {}", a.shape());
  const Tensor turned = matrix_transpose(to_float(a));
  const Tensor product = (transpose ? matmul(turned, a) : matmul(a, turned)) * alpha;
  // As in BLAS, a beta of 0 also drops any NaN of c.
  return c && beta != 0 ? with_context("syrk", [&] { return product + *c * beta; }) : product;
}

}  // namespace turnout

#include "ir/views.h"
#include "kernels/contraction.h"
#include "kernels/gpu/schedules.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

/// The rank of an algorithm among those that the library suggests.
struct Suggestion {
  static constexpr std::string_view algorithm = "library";

  int rank;
  TURNOUT_FIELDS(rank)
};

Routine call_library(const Request& request, const Contraction& c, std::string library,
                     auto arguments) {
  Routine routine{.features = {library}};
  arguments.algorithm = choose<Suggestion>(request, routine, {{0}, {1}, {2}, {3}}).rank;
  const int result = c.has_epilogue() ? Argument::scratch : c.epilogue.stores[0].buffer;
  const Size elements = c.batches * c.rows * c.columns;
  Launch call{.kind = CommandKind::library,
              .source = std::move(library),
              .arguments = {{0}, {1}, {result}},
              .tasks = is_positive(elements),
              .work = c.operations(),
              .call = share(std::move(arguments))};
  routine.launches.push_back(std::move(call));
  if (c.has_epilogue()) {
    routine.scratch_bytes = elements * byte_width(compute_type(c.dtype));
    add_loops(request, c.finish_from_scratch(1), routine);
  }
  return routine;
}

void expect(bool condition, std::string_view entry) {
  if (!condition) fail(ErrorCode::invalid_file, "the contract promises more than {} can do", entry);
}

bool is_contiguous(const Request& request, int operand) {
  const OperandLayout& layout = request.layouts[operand];
  const Shape& shape = request.body.type(request.body.inputs()[operand]).shape;
  return layout.panel == 0 && StridedView{{}, layout.strides, layout.offset}.is_dense(shape);
}

bool is_transposed(const Request& request, int operand) {
  const OperandLayout& layout = request.layouts[operand];
  const Shape& shape = request.body.type(request.body.inputs()[operand]).shape;
  return layout.panel == 0 && !is_contiguous(request, operand) &&
         StridedView{{}, layout.strides, layout.offset}.is_dense_transposed(shape);
}

Routine call_cublaslt(const Request& request, bool tf32) {
  const Contraction c(request);
  const auto suits = [&](int operand) {
    return is_contiguous(request, operand) || is_transposed(request, operand);
  };
  expect(find_contraction(request.body)->op == Op::matmul && is_float(c.dtype) &&
             c.right_dtype == c.dtype && suits(0) && suits(1),
         "cublaslt_matmul");
  // A left operand of several matrices is one tall matrix, unless they are transposed.
  const bool is_stacked = is_transposed(request, 0) && c.batches == 1;
  const Size rows = is_stacked ? find_contraction(request.body)->type().shape.end()[-2] : c.rows;
  const Shape& result = find_contraction(request.body)->type().shape;
  const Size batches = element_count(std::span(result).first(result.size() - 2));
  return call_library(request, c, "cublaslt",
                      ProductArguments{.operands = c.dtype,
                                       .result = c.has_epilogue() ? compute_type(c.dtype) : c.dtype,
                                       .batches = is_stacked ? batches : c.batches,
                                       .rows = rows,
                                       .columns = c.columns,
                                       .depth = c.depth,
                                       .left_transposed = is_transposed(request, 0),
                                       .right_transposed = is_transposed(request, 1),
                                       .shares_right = is_stacked,
                                       .tf32 = tf32});
}

}  // namespace

Routine cublaslt_matmul(const Request& request) { return call_cublaslt(request, false); }

Routine cublaslt_matmul_tf32(const Request& request) {
  expect(find_contraction(request.body)->type().dtype == DType::f32, "cublaslt_matmul_tf32");
  return call_cublaslt(request, true);
}

Routine cudnn_conv(const Request& request) {
  const Contraction c(request);
  const Node& conv = *find_contraction(request.body);
  expect(conv.op == Op::conv && conv.type().rank() == 4 && c.dtype == DType::f32 &&
             c.batches == 1 && conv.sliding().before == conv.sliding().after &&
             is_contiguous(request, 0) && request.layouts[1].panel == 1,
         "cudnn_conv");
  const Shape& result = conv.type().shape;
  const Shape& weights = request.body.type(conv.inputs[1]).shape;
  const Shape& input = request.body.type(conv.inputs[0]).shape;
  return call_library(request, c, "cudnn",
                      ConvolutionArguments{.samples = input[0],
                                           .input_channels = input[3],
                                           .output_channels = result[3],
                                           .input = {input[1], input[2]},
                                           .output = {result[1], result[2]},
                                           .window = {weights[1], weights[2]},
                                           .padding = conv.sliding().before,
                                           .strides = conv.sliding().strides,
                                           .dilations = conv.sliding().dilations});
}

}  // namespace turnout::kernels

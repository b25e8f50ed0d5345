// Version 1 kept a kernel's traits in its PTX, and passed a library's arguments as a list of
// numbers among its buffers. Nothing else knows those conventions. The runtime cannot parse a
// plan's graphs, so what differs in those is left to planner/plan/outline.cpp.
#include "executor/plan_version_1.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace turnout {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorCode::invalid_file, "the plan is invalid: a library call has wrong arguments");
}

KernelTraits traits_in(std::string_view ptx) {
  const auto after = [&](std::string_view mark) {
    const std::size_t found = ptx.find(mark);
    return found == std::string_view::npos ? "" : ptx.substr(found + mark.size());
  };
  KernelTraits traits{.waits_by_itself = !after("griddepcontrol.wait").empty()};
  const std::string_view bytes = after("turnout_shared_");
  std::from_chars(bytes.begin(), bytes.end(), traits.shared_bytes);
  if (after("\n.target ").starts_with("sm_90a")) traits.architecture = "sm_90a";
  return traits;
}

/// The numbers of a call, to be taken in their order.
class Numbers {
 public:
  explicit Numbers(Shape all) : all_(std::move(all)) {}

  Size size() {
    if (is_spent()) refuse();
    return all_[next_++];
  }

  Shape sizes(std::size_t count) {
    Shape taken;
    while (taken.size() < count) taken.push_back(size());
    return taken;
  }

  int64_t number(int64_t most) {
    const Size taken = size();
    if (!taken.is_constant() || taken.value() < 0 || taken.value() > most) refuse();
    return taken.value();
  }

  /// One that is left out is 0.
  int option(int most = 1) { return is_spent() ? 0 : static_cast<int>(number(most)); }

  DType dtype(std::initializer_list<std::pair<int64_t, DType>> meanings) {
    const auto* found =
        std::ranges::find(meanings, number(INT64_MAX), &std::pair<int64_t, DType>::first);
    if (found == meanings.end()) refuse();
    return found->second;
  }

  bool is_spent() const { return next_ == all_.size(); }

 private:
  Shape all_;
  std::size_t next_ = 0;
};

ProductArguments product_in(Numbers& numbers) {
  ProductArguments call;
  call.operands = numbers.dtype({{2, DType::f16}, {4, DType::f32}, {8, DType::f64}});
  for (Size* size : {&call.batches, &call.rows, &call.columns, &call.depth}) *size = numbers.size();
  call.tf32 = numbers.option() != 0;
  call.algorithm = numbers.option(INT32_MAX);
  if (numbers.option() != 0 && call.operands == DType::f16) call.operands = DType::bf16;
  call.result = numbers.option() != 0 && call.operands != DType::f64 ? DType::f32 : call.operands;
  for (bool* flag : {&call.left_transposed, &call.right_transposed, &call.shares_right})
    *flag = numbers.option() != 0;
  return call;
}

ConvolutionArguments convolution_in(Numbers& numbers) {
  ConvolutionArguments call;
  call.samples = numbers.size();
  call.input = numbers.sizes(2);
  call.input_channels = numbers.size();
  call.output = numbers.sizes(2);
  call.output_channels = numbers.size();
  for (Shape* pair : {&call.window, &call.padding, &call.strides, &call.dilations})
    *pair = numbers.sizes(2);
  call.algorithm = numbers.option(INT32_MAX);
  return call;
}

AttentionArguments attention_in(Numbers& numbers) {
  AttentionArguments call;
  call.dtype = numbers.dtype({{0, DType::f16}, {1, DType::bf16}});
  call.is_causal = numbers.number(1) != 0;
  call.scale = std::bit_cast<float>(static_cast<uint32_t>(numbers.number(UINT32_MAX)));
  for (auto* layout : {&call.queries, &call.keys, &call.values, &call.output}) {
    layout->sizes = numbers.sizes(4);
    layout->strides = numbers.sizes(4);
  }
  return call;
}

FourierArguments fourier_in(Numbers& numbers) {
  FourierArguments call;
  call.dtype = numbers.dtype({{8, DType::complex64}, {16, DType::complex128}});
  call.rows = numbers.size();
  call.length = numbers.size();
  call.inverse = numbers.number(1) != 0;
  return call;
}

MatrixArguments matrix_in(Numbers& numbers) {
  using enum MatrixArguments::Routine;
  constexpr std::array routines = {cholesky, lu, qr, eigh, eig, svd, triangular_solve};
  MatrixArguments call;
  call.routine = routines.at(numbers.number(routines.size() - 1));
  call.dtype = numbers.dtype(
      {{11, DType::f32}, {12, DType::f64}, {13, DType::complex64}, {14, DType::complex128}});
  for (Size* size : {&call.batches, &call.rows, &call.columns}) *size = numbers.size();
  call.vectors = static_cast<int>(numbers.number(2));
  int64_t bits = numbers.number(15);
  for (bool* flag : {&call.upper, &call.unit, &call.transposed, &call.pivoted}) {
    *flag = bits % 2 != 0;
    bits /= 2;
  }
  return call;
}

LibraryArguments arguments_of(std::string_view function, Numbers& numbers) {
  if (function == "cublaslt") return product_in(numbers);
  if (function == "cudnn") return convolution_in(numbers);
  if (function == "cudnn_attention") return attention_in(numbers);
  if (function == "cufft") return fourier_in(numbers);
  return matrix_in(numbers);
}

void migrate_call(Plan::Step& step) {
  const auto is_number = [](const Plan::Argument& argument) { return argument.buffer < 0; };
  Shape all;
  for (const Plan::Argument& argument : step.arguments) {
    if (is_number(argument)) all.push_back(argument.value);
  }
  std::erase_if(step.arguments, is_number);
  Numbers numbers(std::move(all));
  step.call = share(arguments_of(step.function, numbers));
  if (!numbers.is_spent()) refuse();
}

}  // namespace

void migrate_from_version_1(Plan& plan) {
  for (Plan::Code& code : plan.code) {
    if (code.device >= 0 && code.device < std::ssize(plan.devices) &&
        descriptor_of(plan.devices[code.device].backend).code == CodeFormat::ptx)
      code.traits = traits_in(code.bytes.text());
  }
  for (Plan::Step& step : plan.steps) {
    if (step.kind == Plan::Kind::library) migrate_call(step);
  }
}

}  // namespace turnout

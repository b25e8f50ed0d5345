#include "backends/library_arguments.h"

#include <algorithm>

namespace turnout {
namespace {

template <typename T>
void fix_sizes(T& value, const SymbolValues& symbols) {
  if constexpr (std::is_same_v<T, Size>) {
    value = value.evaluate(symbols);
  } else if constexpr (std::is_same_v<T, Shape>) {
    for (Size& size : value) fix_sizes(size, symbols);
  } else if constexpr (std::is_class_v<T> && !std::is_same_v<T, std::string>) {
    T::describe(value, [&](const char* /*name*/, auto& field) { fix_sizes(field, symbols); });
  }
}

struct Function {
  std::string_view name;
  Backend backend;
  std::string_view takes;
};

constexpr std::array functions = {
    Function{"lapack", Backend::cpu, MatrixArguments::name},
    Function{"mpi", Backend::cpu, CollectiveArguments::name},
    Function{"nccl", Backend::cuda, CollectiveArguments::name},
    Function{"cusolver", Backend::cuda, MatrixArguments::name},
    Function{"cublaslt", Backend::cuda, ProductArguments::name},
    Function{"cudnn", Backend::cuda, ConvolutionArguments::name},
    Function{"cudnn_attention", Backend::cuda, AttentionArguments::name},
    Function{"cufft", Backend::cuda, FourierArguments::name}};

bool is_one_of(DType dtype, std::initializer_list<DType> choices) {
  return std::ranges::count(choices, dtype) != 0;
}

bool is_sound(const ProductArguments& call, std::size_t buffers) {
  using enum DType;
  return buffers == 3 && is_one_of(call.operands, {f16, bf16, f32, f64}) &&
         (call.result == call.operands || (call.result == f32 && call.operands != f64)) &&
         (!call.tf32 || call.operands == f32) && call.algorithm >= 0;
}

bool is_sound(const ConvolutionArguments& call, std::size_t buffers) {
  const std::array pairs = {&call.input,   &call.output,  &call.window,
                            &call.padding, &call.strides, &call.dilations};
  return buffers == 3 && call.algorithm >= 0 &&
         std::ranges::all_of(pairs, [](const Shape* pair) { return pair->size() == 2; });
}

bool is_sound(const AttentionArguments& call, std::size_t buffers) {
  const std::array layouts = {&call.queries, &call.keys, &call.values, &call.output};
  return buffers == 4 && is_one_of(call.dtype, {DType::f16, DType::bf16}) && call.scale >= 0 &&
         std::ranges::all_of(layouts, [](const AttentionArguments::Layout* layout) {
           return layout->sizes.size() == 4 && layout->strides.size() == 4;
         });
}

bool is_sound(const FourierArguments& call, std::size_t buffers) {
  return buffers == 2 && is_one_of(call.dtype, {DType::complex64, DType::complex128}) &&
         call.outer.size() <= 2;
}

bool is_sound(const MatrixArguments& call, std::size_t buffers) {
  using enum DType;
  constexpr auto buffers_by_routine = std::to_array<std::size_t>({3, 5, 4, 4, 5, 5, 3});
  return buffers == buffers_by_routine.at(static_cast<std::size_t>(call.routine)) &&
         is_one_of(call.dtype, {f32, f64, complex64, complex128}) && call.vectors >= 0 &&
         call.vectors <= 2;
}

bool is_sound(const CollectiveArguments& call, std::size_t buffers) {
  using enum DType;
  return buffers == 2 && !is_quantized(call.dtype) && call.root >= 0 && call.root < call.ranks &&
         call.rank < call.ranks &&
         (!call.sums() ||
          is_one_of(call.dtype, {i32, i64, u32, u64, f32, f64, complex64, complex128}));
}

}  // namespace

LibraryArguments evaluate(LibraryArguments arguments, const SymbolValues& symbols) {
  std::visit([&](auto& call) { fix_sizes(call, symbols); }, arguments.kinds());
  return arguments;
}

std::string_view fault_of_call(std::string_view function, Backend backend,
                               const LibraryArguments& arguments, std::size_t buffers) {
  const auto* known = std::ranges::find(functions, function, &Function::name);
  if (known == functions.end() || known->backend != backend)
    return "a step calls a library that its device does not have";
  return std::visit(
      [&]<typename Call>(const Call& call) -> std::string_view {
        if (known->takes != Call::name) return "a library is given the arguments of another";
        return is_sound(call, buffers) ? "" : "a library call has wrong buffers or arguments";
      },
      arguments.kinds());
}

}  // namespace turnout

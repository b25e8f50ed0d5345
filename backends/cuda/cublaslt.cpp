#include <algorithm>
#include <array>

#include "backends/cuda/library_call.h"

namespace turnout::cuda {
namespace {

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  Status state;
  float waves;
  std::array<int, 4> reserved;
};

struct Api {
  SharedLibrary library = loaded_library("cublaslt");
  Status (*create)(Handle*) = library["cublasLtCreate"];
  Status (*destroy)(Handle) = library["cublasLtDestroy"];
  Status (*create_product)(Handle*, int, int) = library["cublasLtMatmulDescCreate"];
  Status (*destroy_product)(Handle) = library["cublasLtMatmulDescDestroy"];
  Status (*set_product)(Handle, int, const void*,
                        std::size_t) = library["cublasLtMatmulDescSetAttribute"];
  Status (*create_layout)(Handle*, int, uint64_t, uint64_t,
                          int64_t) = library["cublasLtMatrixLayoutCreate"];
  Status (*destroy_layout)(Handle) = library["cublasLtMatrixLayoutDestroy"];
  Status (*set_layout)(Handle, int, const void*,
                       std::size_t) = library["cublasLtMatrixLayoutSetAttribute"];
  Status (*create_preference)(Handle*) = library["cublasLtMatmulPreferenceCreate"];
  Status (*destroy_preference)(Handle) = library["cublasLtMatmulPreferenceDestroy"];
  Status (*set_preference)(Handle, int, const void*,
                           std::size_t) = library["cublasLtMatmulPreferenceSetAttribute"];
  Status (*choose)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*,
                   int*) = library["cublasLtMatmulAlgoGetHeuristic"];
  Status (*matmul)(Handle, Handle, const void*, const void*, Handle, const void*, Handle,
                   const void*, const void*, Handle, void*, Handle, const void*, void*, std::size_t,
                   Handle) = library["cublasLtMatmul"];
};

const Api& api() {
  static const Api functions;
  return functions;
}

void check_status(Status status) {
  constexpr Status out_of_memory = 3;
  if (status != 0)
    fail(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
         "cuBLASLt fails with status {}", status);
}

class Matmul : public LibraryCall {
 public:
  Matmul(Handle library, ProductArguments call, int64_t allowance)
      : library_(library), call_(std::move(call)), wide_(call_.operands == DType::f64) {
    constexpr int compute_f32 = 68;  // the mode without TF32
    constexpr int compute_f64 = 70;
    constexpr int compute_tf32 = 77;
    constexpr int max_workspace_bytes = 1;
    const int64_t rows = call_.rows.value();
    const int64_t columns = call_.columns.value();
    const int64_t depth = call_.depth.value();
    const int narrow = call_.tf32 ? compute_tf32 : compute_f32;
    const int sums = wide_ ? f64 : f32;
    const int operands = type_of(call_.operands);
    check_status(api().create_product(product_.receive(), wide_ ? compute_f64 : narrow, sums));
    describe_operand(left_, operands, rows, depth, call_.left_transposed);
    describe_operand(right_, operands, depth, columns, call_.right_transposed);
    describe(result_, type_of(call_.result), rows, columns);
    Owned preference(api().destroy_preference);
    check_status(api().create_preference(preference.receive()));
    check_status(
        api().set_preference(preference, max_workspace_bytes, &allowance, sizeof(int64_t)));
    if (operands != sums) {
      // Parts of a split depth are otherwise added in the type of the result.
      constexpr int ways_to_add_parts = 3;
      constexpr uint32_t in_compute_type = 2;
      check_status(api().set_preference(preference, ways_to_add_parts, &in_compute_type,
                                        sizeof in_compute_type));
    }
    std::array<Heuristic, 8> suggested{};
    const auto wanted =
        static_cast<int>(std::clamp<int64_t>(int64_t{call_.algorithm} + 1, 1, suggested.size()));
    int found = 0;
    check_status(api().choose(library_, product_, right_, left_, result_, result_, preference,
                              wanted, suggested.data(), &found));
    if (found == 0) fail(ErrorCode::device_failure, "cuBLASLt has no algorithm for a matmul");
    heuristic_ = suggested.at(found - 1);
    workspace_bytes = static_cast<int64_t>(heuristic_.workspace_bytes);
  }

  void enqueue(Handle stream, std::span<const int64_t> buffers, const Memory& workspace) override {
    static constexpr std::array<float, 2> narrow = {0, 1};
    static constexpr std::array<double, 2> wide = {0, 1};
    const auto number = [&](int i) {
      return wide_ ? static_cast<const void*>(&wide[i]) : &narrow[i];
    };
    // The library is column-major, so it computes the transpose: B' A'.
    void* result = as_pointer(buffers[2]);
    check_status(api().matmul(library_, product_, number(1), as_pointer(buffers[1]), right_,
                              as_pointer(buffers[0]), left_, number(0), result, result_, result,
                              result_, heuristic_.algorithm.data(), as_pointer(workspace.address),
                              workspace.size, stream));
  }

 private:
  static constexpr int f32 = 0, f64 = 1, f16 = 2, bf16 = 14;

  static int type_of(DType dtype) {
    if (dtype == DType::f16) return f16;
    if (dtype == DType::bf16) return bf16;
    return dtype == DType::f64 ? f64 : f32;
  }

  void describe_operand(Owned& layout, int type, int64_t rows, int64_t columns,
                        bool is_transposed) {
    if (!is_transposed) return describe(layout, type, rows, columns);
    constexpr int transposes_first = 3;
    constexpr int transposes_second = 4;
    constexpr int yes = 1;
    check_status(api().set_product(
        product_, &layout == &right_ ? transposes_first : transposes_second, &yes, sizeof yes));
    const int64_t stored_rows = columns;
    const int64_t stored_columns = rows;
    describe(layout, type, stored_rows, stored_columns);
  }

  void describe(Owned& layout, int type, int64_t rows, int64_t columns) const {
    constexpr int batch_count = 5;
    constexpr int batch_stride = 6;
    const int32_t batches = narrowed(call_.batches.value(), "cuBLASLt");
    const int64_t stride = &layout == &right_ && call_.shares_right ? 0 : rows * columns;
    check_status(api().create_layout(layout.receive(), type, columns, rows, columns));
    check_status(api().set_layout(layout, batch_count, &batches, sizeof batches));
    check_status(api().set_layout(layout, batch_stride, &stride, sizeof stride));
  }

  Handle library_;
  ProductArguments call_;
  bool wide_;
  Owned product_{api().destroy_product};
  Owned left_{api().destroy_layout};
  Owned right_{api().destroy_layout};
  Owned result_{api().destroy_layout};
  Heuristic heuristic_{};
};

class CublasLt : public Library {
 public:
  CublasLt() { check_status(api().create(handle_.receive())); }
  std::unique_ptr<LibraryCall> prepare(const LibraryArguments& arguments,
                                       int64_t allowance) override {
    return std::make_unique<Matmul>(handle_, std::get<ProductArguments>(arguments), allowance);
  }

 private:
  Owned handle_{api().destroy};
};

}  // namespace

std::unique_ptr<Library> open_cublaslt() { return std::make_unique<CublasLt>(); }

void bind_cublaslt() { api(); }

}  // namespace turnout::cuda

// PTX's mma.sync multiplies 16 by 16 with 16 by 8, and its sums lie in the registers of the threads
// just as MatrixUnits describes them. So do left operands, which therefore need no shared memory.

#include "kernels/gpu/matrix_units.h"

#include "kernels/gpu/cuda/ptx.h"

namespace turnout::kernels {
namespace {

class CudaMatrixUnits : public MatrixUnits {
 public:
  CudaMatrixUnits(GpuBuilder& builder, DType dtype) : builder_(builder), dtype_(dtype) {}

  /// Each eight threads name the rows of one quarter.
  Matrix load(const SharedArray& array, const Register& position, int pitch, Use use) override {
    const Register thread = builder_.thread();
    const auto bit = [&](int which) { return (thread >> which) & like(thread, 1); };
    const bool is_turned = use == Use::right_transposed || use == Use::left_transposed;
    const bool transposes = use == Use::right || use == Use::left_transposed;
    const Register within =
        ((thread & like(thread, 7)) + bit(is_turned ? 4 : 3) * 8) * pitch + bit(is_turned ? 3 : 4);
    return ptx(builder_,
               fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{$0, $1, $2, $3}}, [$4];",
                           transposes ? ".trans" : ""),
               {shared_address(builder_.address_in(array, within + position))},
               std::vector(4, DType::u32));
  }

  Matrix as_left(const Registers& elements) override {
    Matrix packed;
    for (std::size_t i = 0; i < elements.size(); i += 2)
      packed.push_back(builder_.pack_halves(elements[i], elements[i + 1], dtype_));
    return packed;
  }

  Registers multiply(std::span<const Matrix> left, std::span<const Matrix> right,
                     Registers sums) override {
    const std::string instruction = fmt::format(
        "mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 "
        "{{$0, $1, $2, $3}}, {{$4, $5, $6, $7}}, {{$8, $9}}, {{$10, $11, $12, $13}};",
        dtype_);
    for (std::size_t i = 0; i < left.size(); ++i) {
      for (const int half : {0, 1}) {
        const auto own = sums.begin() + (4 * half);
        Registers operands = left[i];
        operands.insert(operands.end(), {right[i][2 * half], right[i][(2 * half) + 1]});
        operands.insert(operands.end(), own, own + 4);
        std::ranges::copy(ptx(builder_, instruction, operands, std::vector(4, DType::f32)), own);
      }
    }
    return sums;
  }

 private:
  GpuBuilder& builder_;
  DType dtype_;
};

}  // namespace

std::unique_ptr<MatrixUnits> make_cuda_matrix_units(GpuBuilder& builder, DType dtype) {
  return std::make_unique<CudaMatrixUnits>(builder, dtype);
}

}  // namespace turnout::kernels

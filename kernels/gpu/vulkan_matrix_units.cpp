// A cooperative matrix does not tell which thread holds which element. So each subgroup has a
// square of shared memory, through which elements pass between a matrix and the threads.

#include "kernels/gpu/matrix_units.h"

namespace turnout::kernels {
namespace {

class VulkanMatrixUnits : public MatrixUnits {
 public:
  VulkanMatrixUnits(GpuBuilder& builder, DType dtype, int group_size)
      : builder_(builder),
        dtype_(dtype),
        sums_(builder.allocate_shared({DType::f32, 2}, group_size / threads * side * sums_pitch)),
        halves_(builder.allocate_shared({DType::u32}, group_size / threads * side * halves_pitch)) {
  }

  Matrix load(const SharedArray& array, const Register& position, int pitch, Use use) override {
    const Register pointer = builder_.address_in(array, position);
    const bool is_turned = use == Use::left_transposed || use == Use::right_transposed;
    const bool is_left = use == Use::left || use == Use::left_transposed;
    return {builder_.effect(
        {},
        fmt::format(
            "spirv.KHR.CooperativeMatrixLoad {}, {}, <{}>, <NonPrivatePointer> : {}, i32 -> {}",
            pointer, builder_.integer(DType::i32, pitch), is_turned ? "ColumnMajor" : "RowMajor",
            pointer_type(array), matrix_type(dtype_, is_left ? "A" : "B")))};
  }

  Matrix as_left(const Registers& elements) override {
    for (int pair = 0; pair < 4; ++pair)
      builder_.store_shared(
          halves_, place_of(pair, halves_pitch),
          builder_.pack_halves(elements[2 * pair], elements[(2 * pair) + 1], dtype_));
    meet();
    Matrix matrix = load(halves_, square(halves_pitch), halves_pitch, Use::left);
    meet();
    return matrix;
  }

  Registers multiply(std::span<const Matrix> left, std::span<const Matrix> right,
                     Registers sums) override {
    const std::string type = matrix_type(DType::f32, "Acc");
    Register total = builder_.effect({}, fmt::format("spirv.CompositeConstruct {} : (f32) -> {}",
                                                     builder_.real(DType::f32, 0), type));
    for (std::size_t i = 0; i < left.size(); ++i) {
      total = builder_.effect(
          {}, fmt::format("spirv.KHR.CooperativeMatrixMulAdd {}, {}, {} : {}, {} -> {}", left[i][0],
                          right[i][0], total, matrix_type(dtype_, "A"), matrix_type(dtype_, "B"),
                          type));
    }
    const Register pointer = builder_.address_in(sums_, square(sums_pitch));
    builder_.statement(fmt::format(
        "spirv.KHR.CooperativeMatrixStore {}, {}, {}, <RowMajor>, <NonPrivatePointer> : {}, {}, "
        "i32",
        pointer, total, builder_.integer(DType::i32, sums_pitch), pointer_type(sums_), type));
    meet();
    for (int pair = 0; pair < 4; ++pair) {
      const Register both = builder_.load_shared(sums_, place_of(pair, sums_pitch));
      for (const int i : {0, 1}) sums[(2 * pair) + i] = sums[(2 * pair) + i] + extract(both, i);
    }
    meet();
    return sums;
  }

 private:
  // In pairs of elements, padded against conflicts in the banks.
  static constexpr int sums_pitch = 12;
  static constexpr int halves_pitch = 12;

  static std::string matrix_type(DType dtype, std::string_view use) {
    return fmt::format("!spirv.coopmatrix<16x16x{}, Subgroup, Matrix{}>", dtype, use);
  }
  static std::string pointer_type(const SharedArray& array) {
    return fmt::format("!spirv.ptr<{}, Workgroup>", array.element);
  }

  Register square(int pitch) { return (builder_.thread() >> 5) * (side * pitch); }

  Register place_of(int pair, int pitch) {
    const Register thread = builder_.thread();
    const int of_pair = (8 * pitch * (pair % 2)) + (4 * (pair / 2));
    return square(pitch) + ((thread >> 2) & like(thread, 7)) * pitch + (thread & like(thread, 3)) +
           of_pair;
  }

  void meet() {
    builder_.statement(
        "spirv.ControlBarrier <Subgroup>, <Subgroup>, "
        "<AcquireRelease|WorkgroupMemory|MakeAvailable|MakeVisible>");
  }

  GpuBuilder& builder_;
  DType dtype_;
  SharedArray sums_, halves_;
};

}  // namespace

std::unique_ptr<MatrixUnits> make_vulkan_matrix_units(GpuBuilder& builder, DType dtype,
                                                      int group_size) {
  return std::make_unique<VulkanMatrixUnits>(builder, dtype, group_size);
}

}  // namespace turnout::kernels

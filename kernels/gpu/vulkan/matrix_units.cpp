// A cooperative matrix does not tell which thread holds which element. So each subgroup has a
// square of shared memory, through which elements pass between a matrix and the threads. A kernel
// first tries that on known numbers. If each thread gets its own back, it does without the square.

#include "kernels/gpu/matrix_units.h"

#include "kernels/gpu/vulkan/cooperative_matrices.h"
#include "kernels/scalar.h"

namespace turnout::kernels {
namespace {

class VulkanMatrixUnits : public MatrixUnits {
 public:
  VulkanMatrixUnits(GpuBuilder& builder, const Target& target, DType dtype, int group_size)
      : builder_(builder),
        dtype_(dtype),
        group_size_(group_size),
        has_shuffles_(target.has("shuffles")),
        left_type_(cooperative::matrix_type(side, side, dtype, "A")),
        right_type_(cooperative::matrix_type(side, side, dtype, "B")),
        sum_type_(cooperative::matrix_type(side, side, DType::f32, "Acc")),
        sums_(builder.allocate_shared({DType::f32, 2}, group_size / threads * side * sums_pitch)),
        halves_(builder.allocate_shared({DType::u32}, group_size / threads * side * halves_pitch)) {
  }

  void for_each_version(const std::function<void()>& write) override {
    if (!has_shuffles_) return write();  // by which the threads agree on a version
    const auto version = [&](bool is_direct) {
      is_direct_ = is_direct;
      return builder_.in_this_scope([&] {
        write();
        return Registers{};
      });
    };
    builder_.if_else(
        holds_own_elements(), [&] { return version(true); }, [&] { return version(false); });
  }

  Matrix load(const SharedArray& array, const Register& position, int pitch, Use use) override {
    const bool is_turned = use == Use::left_transposed || use == Use::right_transposed;
    const bool is_left = use == Use::left || use == Use::left_transposed;
    return {cooperative::load(builder_, array, position, pitch, !is_turned,
                              is_left ? left_type_ : right_type_)};
  }

  Matrix as_left(const Registers& elements) override {
    if (!is_direct_) return {left_through_square(elements)};
    Registers halves;
    for (const Register& element : elements) halves.push_back(rounded(element));
    return {construct(halves, dtype_, left_type_)};
  }

  Registers multiply(std::span<const Matrix> left, std::span<const Matrix> right,
                     Registers sums) override {
    Register total =
        construct(is_direct_ ? sums : Registers{like(sums[0], 0)}, DType::f32, sum_type_);
    for (std::size_t i = 0; i < left.size(); ++i) {
      total = builder_.effect(
          {}, fmt::format("spirv.KHR.CooperativeMatrixMulAdd {}, {}, {} : {}, {} -> {}", left[i][0],
                          right[i][0], total, left_type_, right_type_, sum_type_));
    }
    if (is_direct_) {
      for (int i = 0; i < owned; ++i) sums[i] = element_of(total, i, DType::f32, sum_type_);
      return sums;
    }
    cooperative::store(builder_, sums_, builder_.address_in(sums_, square(sums_pitch)), sums_pitch,
                       total, sum_type_);
    meet();
    for (int pair = 0; pair < owned / 2; ++pair) {
      const Register both = builder_.load_shared(sums_, place_of(pair, sums_pitch));
      for (const int i : {0, 1}) sums[(2 * pair) + i] = sums[(2 * pair) + i] + extract(both, i);
    }
    meet();
    return sums;
  }

 private:
  static constexpr int owned = side * side / threads;
  // In pairs of elements, padded against conflicts in the banks.
  static constexpr int sums_pitch = 12;
  static constexpr int halves_pitch = 12;

  /// Where the direct version expects a thread's element `i`: its first row, then its second.
  static int number_of(int i) { return (i / 2 % 2 * 4) + (i / 4 * 2) + (i % 2); }

  /// Whether the driver lays matrices out as MatrixUnits and `number_of` describe. All threads
  /// get the same answer.
  Register holds_own_elements() {
    const Register first = convert(builder_.thread() & builder_.index(threads - 1), DType::f32);
    Registers numbers;  // all different, and exact in a half type
    for (int i = 0; i < owned; ++i) numbers.push_back(first * owned + i);
    for (int pair = 0; pair < owned / 2; ++pair) {
      builder_.store_shared(sums_, place_of(pair, sums_pitch),
                            assemble({numbers[2 * pair], numbers[(2 * pair) + 1]}));
    }
    const Register left = left_through_square(numbers);
    const Register sums =
        cooperative::load(builder_, sums_, square(sums_pitch), sums_pitch, true, sum_type_);
    Register agrees = equal(length_of(left_type_), owned) & equal(length_of(sum_type_), owned);
    for (int i = 0; i < owned; ++i) {
      agrees =
          agrees & equal(element_of(sums, i, DType::f32, sum_type_), numbers[i]) &
          equal(bits_of(element_of(left, i, dtype_, left_type_)), bits_of(rounded(numbers[i])));
    }
    const Registers objections = builder_.across_team(
        std::plus{}, {select(agrees, like(first, 0), like(first, 1))}, group_size_, group_size_);
    return equal(objections[0], 0);
  }

  Register left_through_square(const Registers& elements) {
    for (int pair = 0; pair < owned / 2; ++pair)
      builder_.store_shared(
          halves_, place_of(pair, halves_pitch),
          builder_.pack_halves(elements[2 * pair], elements[(2 * pair) + 1], dtype_));
    meet();
    Register matrix =
        cooperative::load(builder_, halves_, square(halves_pitch), halves_pitch, true, left_type_);
    meet();
    return matrix;
  }

  /// The first of the `elements` stands for any that are missing.
  Register construct(const Registers& elements, DType dtype, const std::string& type) {
    Register matrix = builder_.effect(
        {}, fmt::format("spirv.CompositeConstruct {} : ({}) -> {}", elements[0], dtype, type));
    for (int i = 1; i < std::ssize(elements); ++i) {
      matrix =
          builder_.effect({}, fmt::format("spirv.CompositeInsert {}, {}[{} : i32] : {} into {}",
                                          elements[i], matrix, number_of(i), dtype, type));
    }
    return matrix;
  }

  Register element_of(const Register& matrix, int i, DType dtype, const std::string& type) {
    return builder_.effect({dtype}, fmt::format("spirv.CompositeExtract {}[{} : i32] : {}", matrix,
                                                number_of(i), type));
  }
  Register length_of(const std::string& type) {
    return builder_.effect({DType::i32}, "spirv.KHR.CooperativeMatrixLength : " + type);
  }
  /// A driver may truncate to bf16, so half a unit is added first. Infinities and NaNs stay.
  Register rounded(const Register& x) {
    if (dtype_ != DType::bf16) return convert(x, dtype_);
    const Register power =
        bitcast(bitcast(x, DType::u32) & builder_.integer(DType::u32, 0xff800000), DType::f32);
    const Register bits = move_to_storage(fma(power, like(x, 0x1p-8), x), dtype_);
    return builder_.effect({dtype_}, fmt::format("spirv.Bitcast {} : i16 to bf16", bits));
  }
  Register bits_of(const Register& half) {
    return builder_.effect({DType::u16}, fmt::format("spirv.Bitcast {} : {} to i16", half, dtype_));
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
  int group_size_;
  bool has_shuffles_;
  std::string left_type_, right_type_, sum_type_;
  SharedArray sums_, halves_;
  bool is_direct_ = false;  // of the version that is being written
};

}  // namespace

std::unique_ptr<MatrixUnits> make_vulkan_matrix_units(GpuBuilder& builder, const Target& target,
                                                      DType dtype, int group_size) {
  return std::make_unique<VulkanMatrixUnits>(builder, target, dtype, group_size);
}

}  // namespace turnout::kernels

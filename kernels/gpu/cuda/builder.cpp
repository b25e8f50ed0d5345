#include <array>
#include <cstring>

#include "backends/abi.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/tile_product.h"
#include "kernels/gpu/cuda/ptx.h"
#include "kernels/math/division.h"

namespace turnout::kernels {
namespace {

int alignment_of(Type type) { return std::min(byte_width(type.element) * type.lanes, 16); }

class CudaBuilder : public GpuBuilder {
 public:
  CudaBuilder(const Target& target, DType index_type, Routine& routine)
      : GpuBuilder(target, index_type, routine),
        starts_early_(target.has("early_launch")),
        is_sm_80_(target.has(matrix_feature(DType::bf16))) {}

  Pointer offset(const Pointer& pointer, const Register& elements) override {
    return {element_address(global, pointer.address, elements, {pointer.element}), pointer.element};
  }

  Register load(const Pointer& pointer, int lanes) override {
    await_earlier_kernels();
    const Type type{pointer.element, lanes};
    return fetch(type, load_from(global, pointer.address, type));
  }

  void store(const Pointer& pointer, const Register& value) override {
    await_earlier_kernels();
    write(global, pointer.address, value);
  }

  /// It is written once, outside all branches, and before the first access. Then the next kernel
  /// may take its place on the device, and get as far as its own wait.
  void await_earlier_kernels() override {
    if (!starts_early_) return;
    has_waited_ = true;
    pure(
        {DType::u32},
        R"(llvm.inline_asm has_side_effects "griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u32 $0, 0;", "=r,~{memory}" : () -> i32)",
        {});
  }

  void prefetch(const Pointer& pointer) override {
    if (!starts_early_) return;
    pure(
        {DType::u32},
        fmt::format(
            R"(llvm.inline_asm has_side_effects "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l" {} : ({}) -> i32)",
            pointer.address, global),
        {pointer.address});
  }

  Register load_invariant(const Pointer& pointer) override {
    await_earlier_kernels();
    const Type type{pointer.element};
    return pure(type, fmt::format("llvm.load {} : {} -> {}", pointer.address, global, type),
                {pointer.address});
  }

  Register entry_of(std::span<const uint32_t> table, const Register& numbers) override {
    const Pointer at = offset({table_address(table, 1), DType::u32}, numbers);
    return pure(numbers.type, load_from(global, at.address, numbers.type), {at.address});
  }

  /// `prmt` picks among eight bytes, by the four low nibbles of its last operand.
  Register pick_bytes(std::span<const uint8_t, 16> table, const Register& codes) override {
    const auto permute = [&](const Registers& in) {
      return pure(
          codes.type,
          fmt::format(R"(llvm.call_intrinsic "llvm.nvvm.prmt"({}) : (i32, i32, i32) -> i32)",
                      fmt::join(in, ", ")),
          in);
    };
    const Register nibbles = permute({codes | (codes >> 4), like(codes, 0), like(codes, 0x20)});
    const auto among_eight = [&](int first) {
      std::array<uint32_t, 2> words{};
      std::memcpy(words.data(), &table[first], sizeof words);
      return permute({like(codes, words[0]), like(codes, words[1]), nibbles & like(codes, 0x7777)});
    };
    return permute({among_eight(0), among_eight(8),
                    ((nibbles >> 1) & like(codes, 0x4444)) | like(codes, 0x3210)});
  }

  Register load_shared(const SharedArray& array, const Register& position) override {
    return effect(array.element, load_from(shared, address_in(array, position), array.element));
  }

  void store_shared(const SharedArray& array, const Register& position,
                    const Register& value) override {
    write(shared, address_in(array, position), value);
  }

  /// Correct rounding takes ten times the instructions, and a slow path when `a` is zero.
  Register divide_roughly(const Register& a, const Register& b) override {
    if (a.dtype() != DType::f32) return a / b;
    return a * special_function("rcp", b);
  }

  /// Where many elements share the divisor, its reciprocal and one correction cost less.
  Register divide(const Register& a, const Register& b) override {
    if (a.dtype() != DType::f32 || !is_shared_divisor(a, b)) return a / b;
    return divide_by_reciprocal(a, b, [](const Register& x) { return like(x, 1) / x; });
  }

  Register larger(const Register& a, const Register& b) override {
    if (a.type != b.type) return GpuBuilder::larger(a, b);
    return pure(a.type, fmt::format("arith.maxnumf {}, {} : {}", a, b, a.type), {a, b});
  }

  std::optional<Register> native_extreme(bool is_maximum, const Register& a,
                                         const Register& b) override {
    if (!is_sm_80_ || a.dtype() != DType::f32) return std::nullopt;
    const int lanes = std::max(a.lanes(), b.lanes());
    const Registers both = {splat(a, lanes), splat(b, lanes)};
    return pure(both[0].type,
                fmt::format("arith.{}imumf {}, {} : {}", is_maximum ? "max" : "min", both[0],
                            both[1], both[0].type),
                both);
  }

  bool has_native_exp2(DType dtype) const override { return dtype == DType::f32; }
  Register native_exp2(const Register& x) override { return special_function("ex2", x); }

  Register address_in(const SharedArray& array, const Register& position) override {
    const Register base =
        pure({}, fmt::format("llvm.mlir.addressof @{} : {}", array.name, shared), {});
    return element_address(shared, base, position, array.element);
  }

  void barrier() override { statement("nvvm.barrier0"); }

  void add_atomically(const Pointer& pointer, const Register& value) override {
    await_earlier_kernels();
    reduce_into("global", global_address(pointer), value);
  }

  void add_atomically(const SharedArray& array, const Register& position,
                      const Register& value) override {
    reduce_into("shared", shared_address(address_in(array, position)), value);
  }

  Register add_byte_products(const Register& a, const Register& b, const Register& sum) override {
    return pure(
        sum.type,
        fmt::format(
            R"(llvm.inline_asm "dp4a.u32.s32 $0, $1, $2, $3;", "=r,r,r,r" {}, {}, {} : (i32, i32, i32) -> i32)",
            a, b, sum),
        {a, b, sum});
  }

  bool copies_in_background() const override { return is_sm_80_; }

  void start_copy(const SharedArray& array, const Register& position, const Pointer& source,
                  const std::optional<Register>& valid, bool is_read_again) override {
    await_earlier_kernels();
    Registers operands = {shared_address(address_in(array, position)), global_address(source)};
    if (valid) operands.push_back(select(*valid, integer(DType::i32, 16), integer(DType::i32, 0)));
    ptx(*this,
        fmt::format("cp.async.{}.shared.global [$0], [$1], 16{};", is_read_again ? "ca" : "cg",
                    valid ? ", $2" : ""),
        operands);
  }

  void close_copies() override { ptx(*this, "cp.async.commit_group;"); }

  void await_copies(int batches) override {
    ptx(*this, fmt::format("cp.async.wait_group {};", batches));
  }

  /// Each group writes its value into the shared memory of all, so none has to outlive a reader.
  Register across_cluster(const Combine& combine, const Register& value) override {
    if (cluster_ == 1) return value;
    if (cluster_rounds_ == 0)  // only a group that has begun can be written to
      ptx(*this, "barrier.cluster.arrive; barrier.cluster.wait;");
    const DType word = byte_width(value.dtype()) == 8 ? DType::u64 : DType::u32;
    // Two arrays take turns, so the one barrier below keeps readers and writers apart.
    const auto [entry, is_new] = cluster_slots_.try_emplace({word, cluster_rounds_++ % 2});
    if (is_new) entry->second = allocate_shared({word}, cluster_);
    const SharedArray& slots = entry->second;
    if_then(thread() < cluster_, [&] {
      const Register rank = ptx(*this, "mov.u32 $0, %cluster_ctarank;", {}, {DType::i32})[0];
      const Register slot =
          ptx(*this, "mapa.shared::cluster.u32 $0, $1, $2;",
              {shared_address(address_in(slots, rank)), coordinate(Coordinate::thread)},
              {DType::u32})[0];
      ptx(*this, fmt::format("st.shared::cluster.{} [$0], $1;", word),
          {slot, bitcast(value, word)});
    });
    ptx(*this, "barrier.cluster.arrive; barrier.cluster.wait;");
    const auto read = [&](int rank) {
      return bitcast(load_shared(slots, index(rank)), value.dtype());
    };
    Register result = read(0);
    for (int rank = 1; rank < cluster_; ++rank) result = combine(result, read(rank));
    return result;
  }

  std::optional<Register> native_bf16(const Register& x) override {
    if (!is_sm_80_) return std::nullopt;
    const Type type{DType::bf16, x.lanes()};
    return bitcast(pure(type, fmt::format("arith.truncf {} : {} to {}", x, x.type, type), {x}),
                   DType::u16);
  }

  Register pack_halves(const Register& low, const Register& high, DType dtype) override {
    if (!is_sm_80_) return GpuBuilder::pack_halves(low, high, dtype);
    return pure(
        {DType::u32},
        fmt::format(
            R"(llvm.inline_asm "cvt.rn.{}x2.f32 $0, $2, $1;", "=r,f,f" {}, {} : (f32, f32) -> i32)",
            dtype, low, high),
        {low, high});
  }

  std::unique_ptr<MatrixUnits> matrix_units(DType dtype, int /*group_size*/) override {
    return make_cuda_matrix_units(*this, dtype);
  }

  std::unique_ptr<TileProduct> tile_product(const TileMemory& memory, DType dtype) override {
    return make_cuda_tile_product(*this, memory, dtype);
  }

 protected:
  std::optional<Register> exchange(const Register& value, int distance) override {
    return effect(value.type, fmt::format("nvvm.shfl.sync bfly {}, {}, {}, {} : f32 -> f32",
                                          integer(DType::i32, -1), value,
                                          integer(DType::i32, distance), integer(DType::i32, 31)));
  }

  Register parameter(int position) override { return {this, fmt::format("%argument{}", position)}; }

  Register to_address(const Register& word) override {
    return pure({}, fmt::format("llvm.inttoptr {} : i64 to {}", word, global), {word});
  }

  Register coordinate(Coordinate which) override {
    constexpr std::array names = {"tid.x", "ctaid.x", "ctaid.y", "nctaid.x"};
    return pure({DType::u32},
                fmt::format("nvvm.read.ptx.sreg.{} : i32", names[static_cast<int>(which)]), {});
  }

  /// A plan also runs on later GPUs, some of which give a group less than the target does.
  Allowance allowance() const override {
    constexpr int parameters = 4096 / sizeof(int64_t);
    const auto given = std::ranges::find_if(shared_, comes_with_launch);
    if (given == shared_.end() || !is_sm_80_) return {most_shared_bytes(target_), parameters};
    const int64_t most = is_tied_ ? abi::most_launch_shared_bytes : 99 << 10;
    return {std::min(most, given->bytes() + most_shared_bytes(target_) - 1), parameters};
  }

  KernelTraits traits() const override {
    const auto given = std::ranges::find_if(shared_, comes_with_launch);
    return {.shared_bytes = given == shared_.end() ? 0 : static_cast<int>(given->bytes()),
            .waits_by_itself = has_waited_,
            .architecture = is_tied_ ? target_.architecture + "a" : ""};
  }

  std::string frame(int count, int group_size) const override {
    std::string text = tables();
    for (const SharedArray& array : shared_) {
      // Swizzled tiles have a pattern that repeats every 1024 bytes.
      const bool may_swizzle = is_tied_ && array.element == Type{DType::u32, 4};
      const bool is_given = comes_with_launch(array);
      text += fmt::format(
          "llvm.mlir.global {} @{}() {{addr_space = 3 : i32, alignment = {}}} : "
          "!llvm.array<{} x {}>\n",
          is_given ? "external" : "internal", array.name, may_swizzle ? 1024 : 32,
          is_given ? 0 : array.count, array.element);
    }
    std::vector<std::string> parameters;
    for (int i = 0; i < count; ++i) parameters.push_back(fmt::format("%argument{}: i64", i));
    std::string attributes = fmt::format("nvvm.reqntid = array<i32: {}, 1, 1>", group_size);
    if (resident_groups_ != 0)
      attributes += fmt::format(", nvvm.minctasm = {} : i32", resident_groups_);
    if (cluster_ > 1)
      attributes += fmt::format(", nvvm.cluster_dim = array<i32: {}, 1, 1>", cluster_);
    return text +
           fmt::format("llvm.func @{}({}) attributes {{nvvm.kernel, {}}} {{\n{}  llvm.return\n}}\n",
                       abi::entry_point, fmt::join(parameters, ", "), attributes, body());
  }

 private:
  static constexpr std::string_view global = "!llvm.ptr<1>";
  static constexpr std::string_view shared = "!llvm.ptr<3>";

  bool starts_early_;
  bool is_sm_80_;  // or later
  bool has_waited_ = false;
  int cluster_rounds_ = 0;
  std::map<std::pair<DType, int>, SharedArray> cluster_slots_;

  void reduce_into(std::string_view space, const Register& address, const Register& value) {
    ptx(*this,
        fmt::format("red.{}.add.{}{} [$0], $1;", space, is_float(value.dtype()) ? 'f' : 'u',
                    8 * byte_width(value.dtype())),
        {address, value});
  }

  Register special_function(std::string_view name, const Register& x) {
    if (x.lanes() == 1) {
      return pure(
          x.type,
          fmt::format(R"(llvm.inline_asm "{}.approx.ftz.f32 $0, $1;", "=f,f" {} : (f32) -> f32)",
                      name, x),
          {x});
    }
    Registers lanes;
    for (int lane = 0; lane < x.lanes(); ++lane)
      lanes.push_back(special_function(name, extract(x, lane)));
    return assemble(lanes);
  }

  Register element_address(std::string_view space, const Register& base, const Register& position,
                           Type element) {
    return pure({},
                fmt::format("llvm.getelementptr {0}[{1}] : ({2}, {3}) -> {2}, {4}", base, position,
                            space, position.type, element),
                {base, position});
  }

  /// A kernel has room for one such array at most.
  static bool comes_with_launch(const SharedArray& array) { return array.bytes() >= (48 << 10); }

  static std::string load_from(std::string_view space, const Register& address, Type type) {
    return fmt::format("llvm.load {} {{alignment = {}}} : {} -> {}", address, alignment_of(type),
                       space, type);
  }

  void write(std::string_view space, const Register& address, const Register& value) {
    statement(fmt::format("llvm.store {}, {} {{alignment = {}}} : {}, {}", value, address,
                          alignment_of(value.type), value.type, space));
  }
};

}  // namespace

std::unique_ptr<GpuBuilder> make_cuda_builder(const Target& target, DType index_type,
                                              Routine& routine) {
  return std::make_unique<CudaBuilder>(target, index_type, routine);
}

}  // namespace turnout::kernels

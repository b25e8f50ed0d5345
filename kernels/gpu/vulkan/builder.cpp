// Memory is reached through buffer addresses in push constants, which needs no descriptor sets and
// has no limit on the size of a binding.
#include <array>
#include <climits>
#include <set>

#include "backends/abi.h"
#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/tile_product.h"
#include "kernels/math/division.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

constexpr std::string_view builtin_type = "!spirv.ptr<vector<3xi32>, Input>";
constexpr std::string_view number_type = "!spirv.ptr<i32, Input>";

class VulkanBuilder : public GpuBuilder {
 public:
  using GpuBuilder::GpuBuilder;

  /// MLIR's lowering to SPIR-V leaves the results of a loop undefined if it makes no pass.
  Registers loop(const Register& begin, const Register& end, int64_t step, const Registers& initial,
                 const LoopBody& body) override {
    const auto plain = [&] { return GpuBuilder::loop(begin, end, step, initial, body); };
    return initial.empty() ? plain() : if_else(begin < end, plain, [&] { return initial; });
  }

  Pointer offset(const Pointer& pointer, const Register& elements) override {
    return {pointer.address + convert(elements, DType::i64) * byte_width(pointer.element),
            pointer.element};
  }

  Register load(const Pointer& pointer, int lanes) override {
    const Type type{pointer.element, lanes};
    return fetch(type, "spirv.Load " + access(pointer.address, type, ""));
  }

  void store(const Pointer& pointer, const Register& value) override {
    statement("spirv.Store " + access(pointer.address, value.type, ", " + value.name));
  }

  Register load_invariant(const Pointer& pointer) override {
    const Type type{pointer.element};
    return pure(type, "spirv.Load " + access(pointer.address, type, ""), {pointer.address});
  }

  Register entry_of(std::span<const uint32_t> table, const Register& numbers) override {
    const std::string array = fmt::format("!spirv.array<{} x i32>", table.size());
    const Register entries = pure({},
                                  fmt::format("spirv.Constant dense<[{}]> : tensor<{}xi32> : {}",
                                              fmt::join(table, ", "), table.size(), array),
                                  {});
    const Register variable = pure(
        {}, fmt::format("spirv.Variable init({}) : !spirv.ptr<{}, Function>", entries, array), {});
    const Register address = effect(
        {},
        fmt::format(
            "spirv.AccessChain {}[{}] : !spirv.ptr<{}, Function>, i32 -> !spirv.ptr<i32, Function>",
            variable, numbers, array));
    return effect(numbers.type, fmt::format("spirv.Load \"Function\" {} : i32", address));
  }

  Register load_shared(const SharedArray& array, const Register& position) override {
    return effect(array.element,
                  fmt::format("spirv.Load \"Workgroup\" {}{} : {}", address_in(array, position),
                              sharing(), array.element));
  }

  void store_shared(const SharedArray& array, const Register& position,
                    const Register& value) override {
    statement(fmt::format("spirv.Store \"Workgroup\" {}, {}{} : {}", address_in(array, position),
                          value, sharing(), array.element));
  }

  Register address_in(const SharedArray& array, const Register& position) override {
    const Register base = address_of(array.name, type_of(array));
    return effect({}, fmt::format("spirv.AccessChain {}[{}] : {}, {} -> !spirv.ptr<{}, Workgroup>",
                                  base, position, type_of(array), position.type, array.element));
  }

  void barrier() override {
    statement(fmt::format(
        "spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory{}>",
        matrices_ ? "|MakeAvailable|MakeVisible" : ""));
  }

  void add_atomically(const Pointer& pointer, const Register& value) override {
    add_at(pointer_to(pointer.address, value.type), "Device", "PhysicalStorageBuffer", value);
  }

  void add_atomically(const SharedArray& array, const Register& position,
                      const Register& value) override {
    add_at(address_in(array, position), "Workgroup", "Workgroup", value);
  }

  Register add_byte_products(const Register& a, const Register& b, const Register& sum) override {
    return sum +
           pure(sum.type,
                fmt::format("spirv.SUDot {}, {}, <PackedVectorFormat4x8Bit> : i32 -> i32", b, a),
                {a, b});
  }

  std::unique_ptr<MatrixUnits> matrix_units(DType dtype, int group_size) override {
    matrices_ = dtype;
    has_matrix_units_ = true;
    return make_vulkan_matrix_units(*this, target_, dtype, group_size);
  }

  std::unique_ptr<TileProduct> tile_product(const TileMemory& memory, DType dtype) override {
    matrices_ = dtype;
    if (memory.tile.as_group) {
      routine_.features.insert(group_matrices_feature);
      return make_vulkan_group_product(*this, memory, dtype);
    }
    const Register subgroup =
        pure({DType::u32},
             fmt::format("spirv.Load \"Input\" {} : i32", address_of("subgroup", number_type)), {});
    return make_vulkan_tile_product(*this, memory, dtype, target_.limits.matrices,
                                    convert(subgroup, index_type()));
  }

  Register math(std::string_view name, const Registers& operands) override {
    const Register& x = operands[0];
    if (x.dtype() == DType::f64 && (name == "roundeven" || name == "floor" || name == "ceil"))
      return to_whole_number(name, x);
    if (name != "roundeven") return GpuBuilder::math(name, operands);
    return pure(x.type, fmt::format("spirv.GL.RoundEven {} : {}", x, x.type), operands);
  }

  Register larger(const Register& a, const Register& b) override {
    if (a.type != b.type) return GpuBuilder::larger(a, b);
    return pure(a.type, fmt::format("spirv.GL.FMax {}, {} : {}", a, b, a.type), {a, b});
  }

  bool fuses_multiply_add() const override { return false; }

  bool has_rough_exp2() const override { return true; }
  Register native_exp2(const Register& x) override {
    return pure(x.type, fmt::format("spirv.GL.Exp2 {} : {}", x, x.type), {x});
  }

  /// Vulkan's own quotient may be 2.5 units in the last place off.
  Register divide(const Register& a, const Register& b) override {
    if (!target_.has(fused_feature)) return correct_quotient(a, b, rough_quotient(a, b));
    routine_.features.insert(fused_feature);
    if (a.dtype() == DType::f64) return rough_quotient(a, b);
    return divide_by_reciprocal(
        a, b, [](const Register& x) { return refine_reciprocal(x, like(x, 1) / x); });
  }

  /// Joins it with a zero that is only known at run time.
  Register conceal(const Register& value) override {
    if (byte_width(value.dtype()) >= 4) {
      // By its bits, since drivers fold 0 + -0 to -0.
      const DType bits = byte_width(value.dtype()) == 8 ? DType::u64 : DType::u32;
      return bitcast(bitcast(value, bits) | convert(word({Argument::none, 0}), bits),
                     value.dtype());
    }
    const Register zero = convert(convert(word({Argument::none, 0}), DType::i32), DType::f32);
    return value + convert(-zero, value.dtype());
  }

  /// NVIDIA's driver 580 gets sums wrong that hold a 64-bit quotient by a constant.
  Register as_divisor(const Register& value) override {
    if (!is_integer(value.dtype()) || byte_width(value.dtype()) != 8) return value;
    return value + convert(word({Argument::none, 0}), value.dtype());
  }

  /// MLIR would choose OpUnordered, which Vulkan does not have.
  Register test_nan(const Register& value) override {
    return pure({DType::boolean, value.lanes()},
                fmt::format("spirv.IsNan {} : {}", value, value.type), {value});
  }

 protected:
  std::optional<Register> exchange(const Register& value, int distance) override {
    if (!target_.has("shuffles")) return std::nullopt;
    routine_.features.insert("shuffles");
    return effect(value.type,
                  fmt::format("spirv.GroupNonUniformShuffleXor <Subgroup> {}, {} : f32, i32", value,
                              integer(DType::i32, distance)));
  }

  Register parameter(int position) override {
    if (position >= abi::pushed_arguments) {
      const Pointer slot = offset({pushed(abi::pushed_arguments), DType::i64},
                                  index(position - abi::pushed_arguments));
      return load_invariant(slot);
    }
    return pushed(position);
  }

  Register coordinate(Coordinate which) override {
    if (which == Coordinate::thread) return {this, "%thread", {DType::u32}};  // see `thread_number`
    const Register address =
        address_of(which == Coordinate::grid_width ? "grid" : "group", builtin_type);
    const Type type{DType::u32, 3};
    return extract(pure(type, fmt::format("spirv.Load \"Input\" {} : {}", address, type), {}),
                   which == Coordinate::group_y ? 1 : 0);
  }

  /// Matrix units of the usual shape are only offered along with 48 KiB.
  Allowance allowance() const override {
    const bool has_more = matrices_ && target_.limits.matrices == MatrixShape{};
    return {has_more ? 48 << 10 : most_shared_bytes(target_), INT_MAX};
  }

  std::string frame(int /*parameters*/, int group_size) const override {
    std::string variables = fmt::format(
        "spirv.GlobalVariable @arguments : {0}\n"
        "spirv.GlobalVariable @thread built_in(\"LocalInvocationId\") : {1}\n"
        "spirv.GlobalVariable @group built_in(\"WorkgroupId\") : {1}\n"
        "spirv.GlobalVariable @grid built_in(\"NumWorkgroups\") : {1}\n",
        arguments_type(), builtin_type);
    std::string interface = "@arguments, @thread, @group, @grid";
    for (const SharedArray& array : shared_) {
      variables += fmt::format("spirv.GlobalVariable @{} : {}\n", array.name, type_of(array));
      interface += ", @" + array.name;
    }
    std::string modes = fmt::format("spirv.ExecutionMode @{} \"LocalSize\", {}, 1, 1\n",
                                    abi::entry_point, group_size);
    const auto add_mode = [&](std::string_view mode, int bits) {
      modes += fmt::format("spirv.ExecutionMode @{} \"{}\", {}\n", abi::entry_point, mode, bits);
    };
    // A module may declare only what the device has, so it declares only what it uses.
    std::set<std::string_view> capabilities = {"Shader", "Int64", "PhysicalStorageBufferAddresses",
                                               "SignedZeroInfNanPreserve"};
    add_mode("SignedZeroInfNanPreserve", 32);
    if (uses("i8")) capabilities.insert({"Int8", "StorageBuffer8BitAccess"});
    if (uses("i16")) capabilities.insert({"Int16", "StorageBuffer16BitAccess"});
    if (uses("f16")) {
      capabilities.insert({"Float16", "StorageBuffer16BitAccess", "RoundingModeRTE"});
      add_mode("SignedZeroInfNanPreserve", 16);
      add_mode("RoundingModeRTE", 16);
    }
    if (uses("f64")) {
      capabilities.insert("Float64");
      add_mode("SignedZeroInfNanPreserve", 64);
    }
    if (uses("Shuffle")) capabilities.insert({"GroupNonUniform", "GroupNonUniformShuffle"});
    const std::string whole = thread_number() + body();
    for (const auto& [name, builtin] : {std::pair{"@subgroup", "SubgroupId"},
                                        {"@lanes", "SubgroupSize"},
                                        {"@own_lane", "SubgroupLocalInvocationId"}}) {
      if (whole.find(name) == std::string::npos) continue;
      capabilities.insert("GroupNonUniform");
      variables += fmt::format("spirv.GlobalVariable {} built_in(\"{}\") : {}\n", name, builtin,
                               number_type);
      interface += fmt::format(", {}", name);
    }
    std::string extensions = "SPV_KHR_physical_storage_buffer";
    capabilities.insert(atomics_.begin(), atomics_.end());
    if (atomics_.contains("AtomicFloat32AddEXT")) extensions += ", SPV_EXT_shader_atomic_float_add";
    if (uses("SUDot")) {
      capabilities.insert({"DotProduct", "DotProductInput4x8BitPacked"});
      extensions += ", SPV_KHR_integer_dot_product";
    }
    if (matrices_) {
      capabilities.insert({"CooperativeMatrixKHR", "VulkanMemoryModel"});
      extensions += ", SPV_KHR_cooperative_matrix, SPV_KHR_vulkan_memory_model";
    }
    if (matrices_ == DType::bf16) {
      capabilities.insert({"BFloat16TypeKHR", "BFloat16CooperativeMatrixKHR"});
      extensions += ", SPV_KHR_bfloat16";
    }
    // MLIR wants version 1.6 for cooperative matrices, which their extension does not.
    return fmt::format(
        "module attributes {{spirv.target_env = #spirv.target_env<#spirv.vce<v1.{8}, [{0}], "
        "[{6}]>, "
        "#spirv.resource_limits<>>}} {{\n"
        "spirv.module PhysicalStorageBuffer64 {7} requires #spirv.vce<v1.5, [{0}], [{6}]> {{\n"
        "{1}spirv.func @{2}() \"None\" {{\n{3}  spirv.Return\n}}\n"
        "spirv.EntryPoint \"GLCompute\" @{2}, {4}\n{5}}}\n}}\n",
        fmt::join(capabilities, ", "), variables, abi::entry_point, whole, interface, modes,
        extensions, matrices_ ? "Vulkan" : "GLSL450", matrices_ ? 6 : 5);
  }

 private:
  /// Defines `%thread`. Vulkan does not say which invocations form a subgroup, so a kernel in which
  /// neighbours work together numbers its threads by subgroup.
  std::string thread_number() const {
    const auto load = [](std::string_view name, std::string_view pointer, std::string_view type) {
      return fmt::format(
          "  %{0}_address = spirv.mlir.addressof @{0} : {1}\n"
          "  %{0}_value = spirv.Load \"Input\" %{0}_address : {2}\n",
          name, pointer, type);
    };
    if (!uses("Shuffle") && !has_matrix_units_) {
      return load("thread", builtin_type, "vector<3xi32>") +
             "  %thread = spirv.CompositeExtract %thread_value[0 : i32] : vector<3xi32>\n";
    }
    return load("subgroup", number_type, "i32") + load("lanes", number_type, "i32") +
           load("own_lane", number_type, "i32") +
           "  %first_lane = spirv.IMul %subgroup_value, %lanes_value : i32\n"
           "  %thread = spirv.IAdd %first_lane, %own_lane_value : i32\n";
  }

  /// Vulkan leaves a quotient undefined where the divisor's reciprocal is subnormal.
  Register rough_quotient(const Register& a, const Register& b) {
    const double huge = a.dtype() == DType::f64 ? 0x1p1020 : 0x1p124;
    const Register scale = select(huge < math("absf", {b}), like(b, 0x1p-4), like(b, 1));
    // lavapipe gives garbage for a divisor that it knows to be 0.
    return (a * scale) / conceal(b * scale);
  }

  /// Without AVX-512, lavapipe takes any f64 beyond 2^24 for a whole number already.
  Register to_whole_number(std::string_view direction, const Register& x) {
    constexpr double whole = 0x1p52;
    const Register magnitude = math("absf", {x});
    Register nearest =
        with_sign_of(x, select(magnitude < whole, (magnitude + whole) - whole, magnitude));
    if (direction == "floor") return select(x < nearest, nearest - 1, nearest);
    return direction == "ceil" ? with_sign_of(x, select(nearest < x, nearest + 1, nearest))
                               : nearest;
  }

  /// Cooperative matrices need Vulkan's memory model, in which a barrier orders only marked
  /// accesses.
  std::string_view sharing() const { return matrices_ ? R"( ["NonPrivatePointer"])" : ""; }

  bool uses(std::string_view element) const { return body().find(element) != std::string::npos; }

  static std::string arguments_type() {
    std::vector<std::string> members;
    for (int i = 0; i <= abi::pushed_arguments; ++i)
      members.push_back(fmt::format("i64 [{}]", 8 * i));
    return fmt::format("!spirv.ptr<!spirv.struct<({}), Block>, PushConstant>",
                       fmt::join(members, ", "));
  }

  static std::string type_of(const SharedArray& array) {
    return fmt::format("!spirv.ptr<!spirv.array<{} x {}>, Workgroup>", array.count, array.element);
  }

  Register address_of(std::string_view variable, std::string_view type) {
    return pure({}, fmt::format("spirv.mlir.addressof @{} : {}", variable, type), {});
  }

  Register pushed(int position) {
    const Register block = address_of("arguments", arguments_type());
    const Register member =
        pure({DType::i32}, fmt::format("spirv.Constant {} : i32", position), {});
    const Register address =
        pure({},
             fmt::format("spirv.AccessChain {}[{}] : {}, i32 -> !spirv.ptr<i64, PushConstant>",
                         block, member, arguments_type()),
             {});
    return pure({}, fmt::format("spirv.Load \"PushConstant\" {} : i64", address), {});
  }

  void add_at(const Register& pointer, std::string_view scope, std::string_view space,
              const Register& value) {
    const bool is_real = is_float(value.dtype());
    if (is_real || byte_width(value.dtype()) == 8) {
      routine_.features.insert(atomics_feature);
      atomics_.insert(is_real ? "AtomicFloat32AddEXT" : "Int64Atomics");
    }
    effect(value.type, fmt::format("spirv.{} <{}> <None> {}, {} : !spirv.ptr<{}, {}>",
                                   is_real ? "EXT.AtomicFAdd" : "AtomicIAdd", scope, pointer, value,
                                   value.type, space));
  }

  Register pointer_to(const Register& address, Type type) {
    return pure({},
                fmt::format("spirv.ConvertUToPtr {} : i64 to !spirv.ptr<{}, PhysicalStorageBuffer>",
                            address, type),
                {address});
  }

  /// The part of a load or store after its name.
  std::string access(const Register& address, Type type, const std::string& value) {
    const Register pointer = pointer_to(address, type);
    return fmt::format(R"("PhysicalStorageBuffer" {}{} ["Aligned", {}] : {})", pointer, value,
                       std::min(byte_width(type.element) * type.lanes, 16), type);
  }

  std::set<std::string_view> atomics_;  // their capabilities
  bool has_matrix_units_ = false;
  std::optional<DType> matrices_;  // their type, if the kernel has any
};

}  // namespace

std::unique_ptr<GpuBuilder> make_vulkan_builder(const Target& target, DType index_type,
                                                Routine& routine) {
  return std::make_unique<VulkanBuilder>(target, index_type, routine);
}

}  // namespace turnout::kernels

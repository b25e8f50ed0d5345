// Kernels stay within what their target has, and what cannot be compiled is an error.
#include "backends/vulkan/spirv.h"
#include "ir/builder.h"
#include "kernels/gpu/gpu_builder.h"
#include "kernels/lower.h"
#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

/// One kernel, in which the threads combine values of many types.
Graph many_reductions(const Shape& shape, int64_t axis) {
  using enum DType;
  Graph graph;
  GraphBuilder b(graph);
  const Value x = b.input("x", {f32, shape});
  const auto add = [&](Op combine, Value values) {
    graph.add_output(fmt::format("y{}", graph.outputs().size()), b.reduce(combine, values, {axis}));
  };
  const Value size = b.apply(Op::abs, {x});
  add(Op::maximum, x);
  add(Op::add, b.cast(size, f64));
  add(Op::add, b.cast(b.apply(Op::multiply, x, 0x1p40), i64));
  add(Op::maximum, b.cast(b.apply(Op::multiply, size, 0x1p40), u64));
  for (const DType narrow : {i8, i16, i32})
    add(Op::minimum, b.cast(b.apply(Op::multiply, x, 32), narrow));
  add(Op::minimum, b.apply(Op::less, x, 3));
  add(Op::minimum, x);
  return graph;
}

class SharedMemory : public OnEachDevice {};

TEST_P(SharedMemory, ServesManyReductionsAtOnce) {
  check(many_reductions({1024, 16}, 0));
  check(many_reductions({300, 512}, 0));
  check(many_reductions({3, 5000}, 1));
}

INSTANTIATE_TEST_SUITE_P(, SharedMemory, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

TEST(SharedMemoryOfTargets, IsNotExceededByManyReductions) {
  Target least = vulkan_target();
  least.features.erase("medium_groups");
  Target large = vulkan_target();
  large.features.insert({"large_groups", "shuffles"});
  for (const Shape& shape : {Shape{1024, 128}, Shape{1024, 4096}}) {
    for (const auto& [target, limit] : {std::pair(least, 16 << 10), {large, 32 << 10}}) {
      const Destination destination{"absent", target};
      uint64_t most = 0;
      for (const Plan::Code& code :
           compile(many_reductions(shape, 0), {&destination, 1}, {}).plan.code)
        most = std::max(most, vulkan::SpirvModule(code.bytes).shared_bytes());
      EXPECT_GT(most, limit / 2);
      EXPECT_LE(most, limit);
    }
  }
}

std::string error_of_kernel(const Target& target, int threads, int64_t shared_bytes, int buffers) {
  return error_of([&] {
    kernels::Routine routine;
    const auto builder = target.backend == Backend::cuda
                             ? kernels::make_cuda_builder(target, DType::i32, routine)
                             : kernels::make_vulkan_builder(target, DType::i32, routine);
    builder->finish(1, threads, 1, [&](const kernels::Register&, const kernels::Register&) {
      for (int half = 0; half < 2; ++half) builder->allocate_shared({DType::u8}, shared_bytes / 2);
      for (int i = 0; i < buffers; ++i) builder->buffer(i, DType::f32);
    });
  });
}

TEST(KernelLimits, AreCheckedWhenAKernelIsFinished) {
  EXPECT_EQ(error_of_kernel(cuda_target(90), 1024, 48 << 10, 512), "(no error)");
  EXPECT_EQ(error_of_kernel(cuda_target(90), 1024, 49 << 10, 1),
            "its kernel needs 50176 bytes of shared memory, and the device has 49152");
  EXPECT_THAT(error_of_kernel(cuda_target(90), 2048, 64, 1), HasSubstr("2048 threads"));
  EXPECT_THAT(error_of_kernel(cuda_target(90), 128, 64, 513), HasSubstr("513 parameters"));
  EXPECT_EQ(error_of_kernel(vulkan_target(), 256, 32 << 10, 513), "(no error)");
  EXPECT_THAT(error_of_kernel(vulkan_target(), 256, 33 << 10, 1), HasSubstr("has 32768"));
  EXPECT_THAT(error_of_kernel(vulkan_target(), 512, 64, 1), HasSubstr("512 threads"));
}

TEST(Lowering, TurnsWhatLlvmCannotCompileIntoAnError) {
  const auto lower = [](std::string_view operation, int capability) {
    return error_of([&] {
      kernels::lower(fmt::format(R"(llvm.func @f(%p: !llvm.ptr<1>) attributes {{nvvm.kernel}} {{
                                      {} llvm.return }})",
                                 operation),
                     cuda_target(capability));
    });
  };
  // LLVM takes the first for a fatal error, and reports the second to its context.
  const std::string_view of_clusters =
      "%y = nvvm.read.ptx.sreg.clusterid.x : i32  llvm.store %y, %p : i32, !llvm.ptr<1>";
  const std::string_view of_any_size = R"(%n = nvvm.read.ptx.sreg.tid.x : i32
      %y = llvm.alloca %n x i8 : (i32) -> !llvm.ptr  llvm.store %y, %p : !llvm.ptr, !llvm.ptr<1>)";
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(lower(of_clusters, 50), HasSubstr("a kernel does not compile: Cannot select"));
    EXPECT_THAT(lower(of_any_size, 50), testing::ContainsRegex("does not compile: .*alloca"));
    EXPECT_EQ(lower(of_clusters, 90), "(no error)");
  }
}

TEST(Lowering, KnowsEveryGpuOrAnEarlierOne) {
  for (int capability = oldest_capability; capability < 200; ++capability) {
    const std::string ptx =
        kernels::lower("llvm.func @f() { llvm.return }", cuda_target(capability));
    const int chosen = capability_of(ptx.substr(ptx.find("sm_"), 8));
    EXPECT_LE(chosen, capability);
    EXPECT_GE(chosen, std::min(capability / 10 * 10, 120)) << capability;
  }
}

}  // namespace
}  // namespace turnout::test

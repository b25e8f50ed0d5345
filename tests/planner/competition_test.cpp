// Each kind of competition goes both ways as the costs change. That of a composite with its
// decomposition needs a user's kernel, and is in user_kernel_test.cpp.
#include "ir/reference.h"
#include "tests/planner/choices.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Destination cpu() { return {"cpu", cpu_target("x86-64-v3", 2)}; }

Destination cuda(int capability = 90) {
  Destination destination{"cuda", cuda_target(capability)};
  destination.target.features.insert("cublaslt");
  return destination;
}

std::string product(std::string_view type, int side) {
  return fmt::format(
      "%a = input() : {0}[{1}, {1}]  %b = input() : {0}[{1}, {1}]  %y = matmul(%a, %b)  output %y",
      type, side);
}

void slow_down(CompileOptions& options, std::string_view name) {
  change(options, name, [](Contract& contract) { contract.efficiency /= 1000; });
}

/// Adds a copy of the CPU's matmul that has one type alone.
void add_matmul_for(CompileOptions& options, DType dtype) {
  change(options, "cpu.matmul", [&](Contract& contract) {
    contract.name = fmt::format("only.{}", dtype);
    contract.types = {{dtype, dtype}};
    contract.efficiency *= 1.01;
  });
}

TEST(Competition, StridedAgainstContiguize) {
  const std::string_view text = R"(
      %a = input() : f32[512, 512]  %b = input() : f32[512, 512]  %t = permute(%b) {axes = [1, 0]}
      %y = matmul(%a, %t)  output %y)";
  for (const std::string loser : {"vulkan.matmul", "vulkan.matmul_strided"}) {
    CompileOptions options;
    slow_down(options, loser);
    slow_down(options, "vulkan.matmul_columns");
    const Graph graph = route_text(text, {"vulkan", vulkan_target()}, options);
    EXPECT_EQ(kernels_in(graph),
              loser == "vulkan.matmul" ? "vulkan.matmul_strided" : "vulkan.map vulkan.matmul");
    EXPECT_THAT(rejections_in(graph), HasSubstr(loser + "\tit would take"));
  }
}

TEST(Competition, LibraryAgainstGenerated) {
  CompileOptions options;
  slow_down(options, "cuda.matmul");
  slow_down(options, "cuda.matmul_strided");
  EXPECT_EQ(kernels_in(route_text(product("f32", 512), cuda(), options)), "cublaslt.matmul");
  options = {};
  slow_down(options, "cublaslt.matmul");
  const Graph graph = route_text(product("f32", 512), cuda(), options);
  EXPECT_THAT(kernels_in(graph), testing::StartsWith("cuda.matmul"));
  EXPECT_THAT(rejections_in(graph), HasSubstr("cublaslt.matmul\tit would take"));
}

TEST(Competition, CastsAgainstTheOwnType) {
  CompileOptions options;
  add_matmul_for(options, DType::f32);
  slow_down(options, "cpu.matmul_strided");
  const Graph direct = route_text(product("f16", 64), cpu(), options);
  EXPECT_EQ(outline(direct), "contiguize (matmul)");
  EXPECT_THAT(rejections_in(direct), HasSubstr("only.f32\tbetween casts to f32, it would take"));

  slow_down(options, "cpu.matmul");
  const Graph cast = route_text(product("f16", 64), cpu(), options);
  EXPECT_EQ(outline(cast), "(cast) (cast) contiguize (matmul) (cast)");
  EXPECT_THAT(kernels_in(cast), HasSubstr("only.f32"));
}

TEST(Competition, ANarrowerTypeNeedsALooseBound) {
  CompileOptions options;
  add_matmul_for(options, DType::bf16);
  favour(options, "only.bf16");
  for (const double bound : {accurate_ulps, fast_ulps, 1e7}) {
    options.max_ulps = bound;
    EXPECT_EQ(kernels_in(route_text(product("f32", 64), cpu(), options)).find("only.bf16") !=
                  std::string::npos,
              bound == 1e7);
  }
}

TEST(Competition, ABoundOnTheErrorRejectsKernels) {
  CompileOptions options;
  const Graph accurate = route_text(product("f32", 4096), cuda(), options);
  EXPECT_THAT(kernels_in(accurate), Not(HasSubstr("tf32")));
  EXPECT_THAT(
      rejections_in(accurate),
      HasSubstr("cublaslt.matmul_tf32\tits error may reach 32776 ulps, and the bound is 64"));
  options.max_ulps = fast_ulps;
  EXPECT_EQ(kernels_in(route_text(product("f32", 4096), cuda(), options)), "cublaslt.matmul_tf32");
  EXPECT_THAT(rejections_in(route_text(product("f32", 4096), cuda(75), options)),
              HasSubstr("requires capability >= 80"));

  options.max_ulps = 0;
  EXPECT_THAT(error_of([&] { route_text(product("f32", 8), cpu(), options); }),
              HasSubstr("and the bound is 0"));
  EXPECT_EQ(kernels_in(route_text(product("i32", 8), cpu(), options)), "cpu.map cpu.matmul");
}

using Detours = DeviceTest;

constexpr std::string_view half_layer = R"(
    %x = input() : f16[n, 24]  %w = input() : f16[16, 24]  %t = permute(%w) {axes = [1, 0]}
    %p = matmul(%x, %t)  %y = abs(%p)  output %y  output %p)";

TEST_F(Detours, CastsComputeTheSame) {
  open({"cpu", "cpu"});
  add_matmul_for(options_, DType::f32);
  favour(options_, "only.f32");
  EXPECT_THAT(summarize(load(graph_of(half_layer))->plan()), HasSubstr("only.f32"));
  check(graph_of(half_layer), {{{"n", 0}}, {{"n", 19}}});
}

TEST_F(Detours, CudaTf32KeepsItsBound) {
  open({"cuda", "cuda"});
  if (IsSkipped()) return;
  if (!device_->target().has("cublaslt")) GTEST_SKIP() << "cuBLASLt is not installed";
  favour(options_, "cublaslt.matmul_tf32");
  // TF32 holds an f16 exactly, so this route is open under the default bound.
  EXPECT_THAT(summarize(load(graph_of(half_layer))->plan()), HasSubstr("tf32"));
  check(graph_of(half_layer), {{{"n", 19}}});

  options_.max_ulps = fast_ulps;
  const Graph graph = graph_of(product("f32", 256));
  const std::unique_ptr<Program> program = load(graph);
  EXPECT_THAT(summarize(program->plan()), HasSubstr("tf32"));
  const std::vector<Array> inputs = random_inputs(graph);
  // An ulp is at least half an epsilon.
  expect_close(program->run(inputs)[0], evaluate_graph(graph, inputs)[0],
               options_.bindings.named("cublaslt.matmul_tf32").error_ulps / 2);
}

}  // namespace
}  // namespace turnout::test

#include "planner/compile.h"

#include "ir/planning.h"
#include "ir/text.h"
#include "tests/planner/choices.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

Destination cpu() { return {"cpu", cpu_target("x86-64-v3", 2)}; }

Destination cuda_with_libraries() {
  Destination destination{"cuda", cuda_target(90)};
  destination.target.features.insert({"cublaslt", "cudnn"});
  return destination;
}

Graph routed(std::string_view text, const Destination& destination,
             const CompileOptions& options = {}) {
  return optimize_and_route(graph_of(text), {&destination, 1}, options).routes[0];
}

std::string kernels_of(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (!node.planning().kernel.empty()) names.push_back(node.planning().kernel);
  }
  return fmt::format("{}", fmt::join(names, " "));
}

CompileOptions with_changed(std::string_view name, const std::function<void(Contract&)>& change) {
  CompileOptions options;
  Contract contract = *std::ranges::find(options.bindings.contracts(), name, &Contract::name);
  change(contract);
  options.bindings.add({contract});
  return options;
}

std::string transposed_product(int64_t rows, int64_t side) {
  return fmt::format(
      "%a = input() : f32[{0}, {1}]  %b = input() : f32[{1}, {1}]  %t = permute(%b) {{axes = [1, "
      "0]}}"
      "%y = matmul(%a, %t)  output %y",
      rows, side);
}

constexpr std::string_view convolution = R"(
    %x = input() : f32[1, 8, 8, 4]   %w = input() : f32[1, 3, 3, 4, 4]
    %y = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1]}   output %y)";

TEST(Planner, EveryTransferIsACopyNode) {
  const std::string_view text =
      "%x = input() : f32[n]  %unused = input() : f32[n]  %y = exp(%x)  output %y";
  EXPECT_EQ(outline(routed(text, cpu())), "(exp)");
  EXPECT_EQ(outline(routed(text, cuda_with_libraries())), "copy (exp) copy");
}

TEST(Planner, ContiguizesOnlyWhereTheContractNeedsIt) {
  const Destination vulkan{
      "vulkan", vulkan_target(), {{"vulkan.matmul_columns", "it is switched off"}}};
  EXPECT_EQ(kernels_of(routed(transposed_product(8, 8), cpu())), "cpu.matmul_strided");
  Destination packing = cpu();
  packing.barred["cpu.matmul_strided"] = "it is switched off";
  EXPECT_EQ(outline(routed(transposed_product(8, 8), packing)), "contiguize (matmul)");
  EXPECT_EQ(kernels_of(routed(transposed_product(8, 8), vulkan)), "vulkan.matmul_strided");
  // With enough rows, the faster kernel repays the copy.
  EXPECT_EQ(kernels_of(routed(transposed_product(8192, 1024), vulkan)), "vulkan.map vulkan.matmul");
}

TEST(Planner, ALibraryWinsOnlyByCost) {
  EXPECT_EQ(kernels_of(routed(transposed_product(16, 8), cuda_with_libraries())),
            "cuda.matmul_strided");
  EXPECT_EQ(kernels_of(routed(transposed_product(4096, 4096), cuda_with_libraries())),
            "cuda.map cublaslt.matmul");
  EXPECT_EQ(kernels_of(routed(transposed_product(4096, 4096), {"cuda", cuda_target(90)})),
            "cuda.map cuda.matmul");
}

TEST(Planner, DeterministicRejectsKernelsThatMayNotRepeat) {
  CompileOptions options =
      with_changed("cuda.conv", [](Contract& contract) { contract.launches = 1000; });
  for (const char* name : {"cuda.windows", "cuda.reduce"})
    change(options, name, [](Contract& contract) { contract.launches = 2000; });
  EXPECT_THAT(kernels_of(routed(convolution, cuda_with_libraries(), options)),
              HasSubstr("cudnn.conv"));
  options.deterministic = true;
  EXPECT_EQ(kernels_of(routed(convolution, cuda_with_libraries(), options)), "cuda.conv");
}

TEST(Planner, ContractsAreTheOnlySourceOfKernels) {
  const auto no_types =
      with_changed("cpu.conv", [](Contract& contract) { contract.types.clear(); });
  EXPECT_THAT(error_of([&] { routed(convolution, cpu(), no_types); }),
              HasSubstr("no cpu kernel computes conv on f32 and f32"));

  Destination without_f64{"vulkan", vulkan_target()};
  without_f64.target.features.erase("f64");
  EXPECT_THAT(
      error_of([&] { routed("%x = input() : f64[2]  %y = exp(%x)  output %y", without_f64); }),
      HasSubstr("vulkan.map: it requires missing_types == 0"));
}

TEST(Planner, AContractCannotPromiseWhatItsGeneratorLacks) {
  const auto options =
      with_changed("cpu.conv", [](Contract& contract) { contract.layouts = {Layout::strided}; });
  EXPECT_THAT(error_of([&] { compile(graph_of(convolution), std::array{cpu()}, options); }),
              HasSubstr("in another layout"));
}

TEST(Planner, PicksTheDeviceThatIsPredictedFastest) {
  const std::array both = {cpu(), cuda_with_libraries()};
  const auto first_route = [&](int size) {
    return routes_of(compile(graph_of(transposed_product(size, size)), both, {}).plan)[0].name;
  };
  EXPECT_EQ(first_route(8), "cpu");
  EXPECT_EQ(first_route(1024), "cuda");
}

TEST(Planner, AKernelHasItsPriceWhicheverOfItsSchedulesRuns) {
  const Graph graph = graph_of(
      "%a = input() : f32[n, 64]  %b = input() : f32[64, 64]  %y = matmul(%a, %b)  output %y");
  Destination slow = cpu();
  slow.target.rates.launch_seconds = 1;
  const Plan plan = compile(graph, std::array{slow}, {}).plan;
  ASSERT_GT(plan.steps.size(), 1);
  for (const int64_t rows : {1, 3, 500})
    EXPECT_NEAR(predict_nanoseconds(plan, plan.steps, {{"n", rows}}), 1e9, 1e7) << rows;
}

TEST(Planner, DeviceLimitsBecomeRequirementsOrRefusals) {
  Destination small{"vulkan", vulkan_target()};
  small.target.limits.max_narrow_index = 1 << 26;
  small.target.limits.max_loop_passes = 100;
  const auto plan_for = [&](std::string_view shape) {
    const std::string text = fmt::format(
        R"(%x = input() : f32[{}]  %y = reduce(%x) {{combine = "add", axes = [0]}}  output %y)",
        shape);
    return compile(graph_of(text), {&small, 1}, {}).plan;
  };
  const Plan plan = plan_for("n");
  const auto error_at = [&](int64_t n) {
    return error_of([&] {
      for (const Requirement& requirement : plan.requirements) requirement.check({{"n", n}});
    });
  };
  EXPECT_EQ(error_at(100), "(no error)");
  EXPECT_THAT(error_at(1 << 25), HasSubstr("this driver stops after 100"));
  EXPECT_THAT(error_at(1 << 27), HasSubstr("too many for 32-bit indices"));

  small.target.limits.max_loop_passes = 0;
  EXPECT_TRUE(plan_for("134217728").devices.back().features.contains("wide_index"));
  small.target.features.erase("wide_index");
  EXPECT_FALSE(plan_for("134217728").devices.back().features.contains("wide_index"));
  const Graph product = graph_of(
      "%a = input() : f32[16384, 8192]  %b = input() : f32[8192, 64]  %y = matmul(%a, %b)  output "
      "%y");
  EXPECT_THAT(error_of([&] { compile(product, {&small, 1}, {}); }),
              HasSubstr("may exceed 67108864 elements"));
}

TEST(Planner, ReusesArenaSpace) {
  std::string text = "%v0 = input() : f32[64, 64]";
  for (int i = 1; i <= 10; ++i) text += fmt::format(" %v{} = matmul(%v{}, %v0)", i, i - 1);
  const Plan plan = compile(graph_of(text + " output %v10"), std::array{cpu()}, {}).plan;
  EXPECT_EQ(lay_out_arenas(plan, {}).bytes[0], 2 * 64 * 64 * 4);
  EXPECT_EQ(plan.code.size(), 1);
}

TEST(Cache, ServesOnlyIntactEntriesForTheSameKernel) {
  const TemporaryFolder folder;
  const CompileOptions options{.cache_folder = folder.path() / "made on demand"};
  const auto build = [&](std::string_view op, const Destination& destination = cpu()) {
    return compile(graph_of(fmt::format("%x = input() : f32[n]  %y = {}(%x)  output %y", op)),
                   {&destination, 1}, options);
  };
  const Compilation first = build("exp");
  EXPECT_EQ(first.compiled_kernels, 1);
  EXPECT_EQ(build("exp").compiled_kernels, 0);

  const std::filesystem::path entry = *std::filesystem::directory_iterator(options.cache_folder);
  for (const std::uintmax_t size : {std::filesystem::file_size(entry) - 1, std::uintmax_t{0}}) {
    std::filesystem::resize_file(entry, size);
    const Compilation again = build("exp");
    EXPECT_EQ(again.compiled_kernels, 1);
    EXPECT_EQ(again.plan.code[0].bytes.text(), first.plan.code[0].bytes.text());
  }
  EXPECT_EQ(build("log").compiled_kernels, 1);
  EXPECT_EQ(build("exp", {"cuda", cuda_target(80)}).compiled_kernels, 1);
  EXPECT_EQ(build("exp", {"cuda", cuda_target(90)}).compiled_kernels, 1);
}

}  // namespace
}  // namespace turnout::test

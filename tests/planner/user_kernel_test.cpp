#include "base/writing.h"
#include "executor/plan_file.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "kernels/gpu/cuda/nvrtc.h"
#include "planner/compile.h"
#include "planner/selection/user_contracts.h"
#include "tests/kernels/cases.h"
#include "tests/planner/choices.h"

namespace turnout::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

BindingTable examples() { return load_bindings(std::array{beside_the_tests("example-kernels")}); }

std::string replaced(std::string text, std::string_view old_text, std::string_view new_text) {
  return text.replace(text.find(old_text), old_text.size(), new_text);
}

std::string example_text(std::string_view name) {
  return std::string(Bytes::map_file(beside_the_tests("example-kernels") / name).text());
}

bool has_nvrtc() {
  return error_of([] {
           kernels::compile_cuda("", "", 0, cuda_target(90));
         }).find("not installed") == std::string::npos;
}

class UserKernels : public DeviceTest {
 protected:
  BindingTable read(const std::string& contracts) const {
    fs::copy(beside_the_tests("test-kernels.so"), folder_.path(), fs::copy_options::skip_existing);
    write_file(folder_.path() / "mine.toml", contracts);
    return load_bindings({&folder_.path(), 1});
  }

  void open_cpu() {
    open({"cpu", "cpu"});
    options_.bindings = read(cpu_contracts());
  }

  Graph routed(std::string_view text) const {
    return route_text(text, {device_->info().name, device_->target()}, options_);
  }

  /// That `contract`, once it is cheap, is chosen and computes what the reference does.
  void check_with(std::string_view contract, std::string_view text,
                  const std::vector<SymbolValues>& sizes = {{}}) {
    SCOPED_TRACE(text);
    favour(options_, contract);
    EXPECT_THAT(kernels_in(routed(text)), HasSubstr(std::string(contract)));
    check(graph_of(text), sizes);
  }

  TemporaryFolder folder_;
};

constexpr std::string_view lone_gelu = "%x = input() : f32[n]  %y = gelu(%x)  output %y";
constexpr std::string_view gelu_in_a_chain = R"(
    %x = input() : f32[4096]  %a = exp(%x)  %b = gelu(%a)  %y = add(%b, %x)  output %y)";
constexpr std::string_view norm_in_a_chain = R"(
    %x = input() : f32[n, 70]  %a = tanh(%x)  %b = layer_norm(%a) {axes = [1], epsilon = 0.25}
    %y = multiply(%b, %x)  output %y)";

TEST_F(UserKernels, ComputeScalarOperations) {
  open_cpu();
  check_with("my.gelu", lone_gelu, {{{"n", 0}}, {{"n", 100003}}});
  check_with("my.gelu", gelu_in_a_chain);
  check_with("my.gelu", "%x = input() : f16[33]  %y = gelu(%x)  output %y");
  check_with("my.subtract", R"(
      %x = input() : f32[5, 3]  %z = input() : f32[1, 5]  %t = permute(%x) {axes = [1, 0]}
      %b = broadcast(%z) : f32[3, 5]  %d = subtract(%t, %b)  %y = gelu(%d)  output %y  output %d)");
}

TEST_F(UserKernels, ComputeAMatmulWithAnEpilogueAndConstants) {
  open_cpu();
  check_with("my.matmul", R"(
      %x = input() : f32[n, 2]  %w = constant() {value = f32[2, 3] (1, 2, 3, 4, 5, 6)}
      %p = matmul(%x, %w)  %y = tanh(%p)  output %y)",
             {{{"n", 7}}});
  check_with("my.matmul", R"(
      %a = input() : f32[2, 3, 4]  %b = input() : f32[2, 5, 4]  %t = permute(%b) {axes = [0, 2, 1]}
      %y = matmul(%a, %t)  output %y)");
}

TEST_F(UserKernels, ComputeALayerNormAlsoInABranch) {
  open_cpu();
  check_with("my.layer_norm", norm_in_a_chain, {{{"n", 0}}, {{"n", 5}}});
  const Graph branch = graph_of(R"(
      %c = input() : bool[]  %x = input() : f32[3, 4]
      %y = if(%c, %x) {
        then = graph { %a = input() : f32[3, 4]  %b = layer_norm(%a) {axes = [1], epsilon = 0.5}  output %b },
        else = graph { %a = input() : f32[3, 4]  %b = layer_norm(%a) {axes = [0, 1], epsilon = 0.5}  output %b }}
      output %y)");
  EXPECT_THAT(summarize(load(branch)->plan()), HasSubstr("my.layer_norm"));
  check(branch);
}

TEST_F(UserKernels, ServeInTheCasesThatHaveTheirOperation) {
  open_cpu();
  for (const char* name : {"my.gelu", "my.subtract", "my.layer_norm", "my.matmul", "my.multiply"})
    favour(options_, name);
  const Destination cpu{"cpu", device_->target()};
  int served = 0;
  for (const Case& tested : all_cases()) {
    SCOPED_TRACE(tested.name);
    const Graph graph = tested.symbolic_graph();
    if (graph.outputs().size() > 3) continue;  // these take long to compile
    if (print_graph(route_graph(graph, cpu, options_)).find("kernel = \"my.") == std::string::npos)
      continue;
    check(graph, {{{"n", 7}, {"m", 37}, {"k", 19}},
                  {{"n", 3}, {"m", 0}, {"k", 2}},
                  {{"n", 5}, {"m", 3}, {"k", 0}}});
    ++served;
  }
  EXPECT_GT(served, 10);
}

TEST_F(UserKernels, ATightBoundKeepsEveryCompositeWhole) {
  open({"cpu", "cpu"});
  options_.bindings = examples();
  options_.max_ulps = 1;
  EXPECT_EQ(kernels_in(routed(R"(
      %x = input() : f32[4, 5]  %z = input() : f32[9]  %a = softmax(%x) {axes = [1]}
      %b = softmax(%z) {axes = [0]}  output %a  output %b)")),
            "example.softmax example.softmax");
}

TEST_F(UserKernels, AScalarKernelMustRepayTheFusionThatItBreaks) {
  open_cpu();
  EXPECT_EQ(kernels_in(routed("%x = input() : f32[4096]  %y = gelu(%x)  output %y")), "my.gelu");
  change(options_, "my.gelu", [](Contract& contract) { contract.launches = 100; });
  EXPECT_EQ(outline(routed(gelu_in_a_chain)), "(exp gelu add)");
  EXPECT_THAT(rejections_in(routed(gelu_in_a_chain)),
              HasSubstr("my.gelu\tapart from its neighbours, it would take"));
  favour(options_, "my.gelu");
  EXPECT_EQ(outline(routed(gelu_in_a_chain)), "(exp) (gelu) (add)");
  EXPECT_THAT(rejections_in(routed(gelu_in_a_chain)), HasSubstr("cpu.map\tit would take"));
}

TEST_F(UserKernels, ACompositeCompetesWithItsDecomposition) {
  open({"cpu", "cpu"});
  const std::string without = outline(routed(norm_in_a_chain));
  options_.bindings = read(cpu_contracts());
  change(options_, "my.subtract", [](Contract& contract) { contract.types.clear(); });
  change(options_, "my.layer_norm", [](Contract& contract) { contract.launches = 100; });
  EXPECT_EQ(outline(routed(norm_in_a_chain)), without);
  EXPECT_THAT(rejections_in(routed(norm_in_a_chain)),
              testing::ContainsRegex("my.layer_norm\t.*the decomposition is faster"));

  favour(options_, "my.layer_norm");
  EXPECT_EQ(outline(routed(norm_in_a_chain)), "(tanh) (layer_norm) (multiply)");
  EXPECT_THAT(rejections_in(routed(norm_in_a_chain)),
              HasSubstr("cpu.reduce\ton the decomposition, it would take"));

  const Graph columns = routed(
      "%x = input() : f32[4, 5]  %y = layer_norm(%x) {axes = [0], epsilon = 0.5}  output %y");
  EXPECT_THAT(kernels_in(columns), Not(HasSubstr("my.")));
  EXPECT_THAT(rejections_in(columns), HasSubstr("my.layer_norm\tthe operation's axes are not"));
}

TEST_F(UserKernels, APlanCarriesItsLibrary) {
  open_cpu();
  favour(options_, "my.gelu");
  const Graph graph = graph_of(gelu_in_a_chain);
  save_plans({&load(graph)->plan(), 1}, folder_.path() / "saved.plan");
  fs::remove(folder_.path() / "test-kernels.so");
  const Program program(load_plans(folder_.path() / "saved.plan")[0], {device_});
  EXPECT_THAT(summarize(program.plan()), HasSubstr("my.gelu"));
  const std::vector<Array> inputs = random_inputs(graph);
  expect_all_close(program.run(inputs), evaluate_graph(graph, inputs));
}

TEST_F(UserKernels, MistakesAreNamedWithFileLineAndField) {
  const auto expect_error = [&](std::string_view old_text, std::string_view new_text,
                                const std::string& place, const std::string& complaint) {
    const std::string error =
        error_of([&] { read(replaced(cpu_contracts(), old_text, new_text)); });
    EXPECT_THAT(error, HasSubstr("mine.toml:" + replaced(place, " ", ": kernel 'my.gelu': ")));
    EXPECT_THAT(error, HasSubstr(complaint));
  };
  expect_error("\"gelu\"", "\"gelo\"", "5 operation", "'gelo' is none of");
  expect_error("\"gelu\"", "\"gather\"", "5 operation", "'gather' is none of");
  expect_error("test-kernels.so", "absent.so", "6 file", "absent.so");
  expect_error("test-kernels.so", "mine.toml", "6 file", "not a shared library");
  expect_error("entry = \"gelu\"", "entry = \"erfc\"", "7 entry", "exports no function 'erfc'");
  expect_error("'input0', 'output'", "'input0', 'input1', 'output'", "8 arguments", "last operand");
  expect_error("'input0', 'output'", "'input0'", "8 arguments", "lacks output");
  expect_error("'input0', 'output'", "'output'", "8 arguments", "lacks input0");
  expect_error("'output'", "'output', 'scratch'", "3 scratch_bytes", "missing");
  expect_error("'elements'", "'depth'", "9 tasks", "'depth' is not known for gelu");
  expect_error("'elements'", "'elements +'", "9 tasks", "expected");
  expect_error("tasks = 'elements'", "", "3 tasks", "missing");
  expect_error("tasks", "group_size = 4\ntasks", "9 group_size", "no groups");
  expect_error("contiguous", "strided", "11 layouts", "only contiguous");
  expect_error("ulps = 1", "ulps = nan", "13 precision.ulps", "finite");
}

TEST_F(UserKernels, CpuExample) {
  open({"cpu", "cpu"});
  options_.bindings = examples();
  const std::string_view text =
      "%x = input() : f32[n, 37]  %y = softmax(%x) {axes = [1]}  output %y";
  EXPECT_THAT(kernels_in(routed(text)), Not(HasSubstr("example.softmax")));
  options_.max_ulps = 1;
  EXPECT_EQ(kernels_in(routed(text)), "example.softmax");
  check(graph_of(text), {{{"n", 0}}, {{"n", 300}}});
}

/// Enough like launches to make a batch, which a user's GPU kernel cannot run.
std::string side_by_side(std::string_view operation, std::string_view attributes) {
  std::string text;
  for (int i = 0; i < 5; ++i)
    text += fmt::format("%x{0} = input() : f32[3, 9]  %y{0} = {1}(%x{0}) {2} ", i, operation,
                        attributes);
  for (int i = 0; i < 5; ++i) text += fmt::format("output %y{} ", i);
  return text;
}

TEST_F(UserKernels, VulkanExample) {
  if (!fs::exists(beside_the_tests("example-kernels/vulkan.toml"))) GTEST_SKIP() << "needs glslang";
  open({"vulkan_cramped", "vulkan", true});
  if (IsSkipped()) return;
  options_.bindings = examples();
  check_with("example.layer_norm", norm_in_a_chain, {{{"n", 0}}, {{"n", 23}}});
  check_with("example.layer_norm", side_by_side("layer_norm", "{axes = [1], epsilon = 0.5}"));
}

TEST_F(UserKernels, SpirvMustFitItsContract) {
  if (!fs::exists(beside_the_tests("example-kernels/vulkan.toml"))) GTEST_SKIP() << "needs glslang";
  const std::string contract = example_text("vulkan.toml");
  const std::string module = example_text("layer_norm.spv");
  const auto error_with = [&](const std::string& text, const std::string& code) {
    write_file(folder_.path() / "layer_norm.spv", code);
    return error_of([&] { read(text); });
  };
  EXPECT_EQ(error_with(contract, module), "(no error)");
  EXPECT_THAT(error_with(replaced(contract, "= 64", "= 32"), module),
              HasSubstr("local size is (64, 1, 1), and group_size is 32"));
  EXPECT_THAT(error_with(contract, replaced(module, "turnout_kernel", "another_kernel")),
              HasSubstr("no compute entry point"));
  EXPECT_THAT(error_with(contract, module.substr(0, 24)), HasSubstr("cut short"));
  EXPECT_THAT(error_with(contract, "#version 460"), HasSubstr("not SPIR-V"));
}

TEST_F(UserKernels, CudaExample) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  open({"cuda_cramped", "cuda", true});
  if (IsSkipped()) return;
  options_.bindings = examples();
  check_with("example.gelu", lone_gelu, {{{"n", 0}}, {{"n", 100003}}});
  check_with("example.gelu", gelu_in_a_chain);
  check_with("example.gelu", side_by_side("gelu", ""));
}

TEST_F(UserKernels, CudaSourceIsCompiledCheckedAndCached) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const auto build = [&](const std::string& source) {
    write_file(folder_.path() / "gelu.cu", source);
    CompileOptions options{.bindings = read(example_text("cuda.toml")),
                           .cache_folder = folder_.path() / "cache"};
    favour(options, "example.gelu");
    return compile(graph_of(lone_gelu), std::array{Destination{"cuda", cuda_target(90)}}, options);
  };
  const std::string source = example_text("gelu.cu");
  const Compilation first = build(source);
  EXPECT_EQ(first.compiled_kernels, 1);
  EXPECT_THAT(std::string(first.plan.code.at(0).bytes.text()), HasSubstr("NVVM"));
  EXPECT_EQ(build(source).compiled_kernels, 0);
  EXPECT_EQ(build(source + "\n").compiled_kernels, 1);

  const auto error_with = [&](std::string_view old_text, std::string_view new_text) {
    return error_of([&] { build(replaced(source, old_text, new_text)); });
  };
  EXPECT_THAT(error_with("normcdff", "unheard_of"),
              testing::ContainsRegex("gelu.cu.[0-9]+.: error"));
  EXPECT_THAT(error_with("extern \"C\"", ""), HasSubstr("it has no extern"));
  EXPECT_THAT(error_with("long long elements", "int elements"), HasSubstr("parameter 3 is not"));
  EXPECT_THAT(error_with("elements)", "elements, long long more)"), HasSubstr("takes 4 arguments"));
}

}  // namespace
}  // namespace turnout::test

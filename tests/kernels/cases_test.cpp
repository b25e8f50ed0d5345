#include "tests/kernels/cases.h"

#include <cstdlib>

#include "backends/cuda/narrow_stores.h"
#include "base/writing.h"
#include "ir/matrices.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

SymbolValues sizes(int64_t n, int64_t m, int64_t k) { return {{"n", n}, {"m", m}, {"k", k}}; }

class Operations : public DeviceTest,
                   public testing::WithParamInterface<std::tuple<Configuration, Case>> {
 protected:
  void SetUp() override { open(std::get<0>(GetParam())); }
};

TEST_P(Operations, MatchTheReference) {
  const Case& tested = std::get<1>(GetParam());
  for (const auto& [n, m, k] :
       {std::array{13, 67, 5}, std::array{8, 128, 132}, std::array{2, 0, 0}}) {
    // A software driver compiles slowly, and the largest sizes meet the low limits best.
    if (std::get<0>(GetParam()).cramped && device_->info().software && m != 128) continue;
    SCOPED_TRACE(fmt::format("static sizes {}, {}, {}", n, m, k));
    check(tested.graph(n, m, k));
  }
  check(tested.symbolic_graph(), {sizes(1, 1, 1), sizes(7, 37, 139), sizes(12, 64, 16),
                                  sizes(0, 5, 3), sizes(3, 0, 2), sizes(5, 3, 0)});
}

INSTANTIATE_TEST_SUITE_P(, Operations,
                         testing::Combine(testing::ValuesIn(all_configurations()),
                                          testing::ValuesIn(all_cases())),
                         [](const auto& test) {
                           return std::get<0>(test.param).name + "_" + std::get<1>(test.param).name;
                         });

TEST(Cases, CoverEveryOperationThatHasAKernel) {
  std::set<Op> seen;
  for (const Case& tested : all_cases()) {
    const Graph graph = tested.symbolic_graph();
    for (const Node& node : graph.nodes()) seen.insert(node.op);
  }
  for (const OpInfo& op : all_ops()) {
    // Vulkan has no kernel for a factorization. The audit tries those, and tests/distributed/ those
    // that need other ranks.
    EXPECT_TRUE(seen.contains(op.op) || is_matrix_operation(op.op) ||
                op.op_class >= OpClass::control || op.op == Op::bind || op.op == Op::custom ||
                is_collective(op.op) || op.op == Op::shard)
        << op.name;
  }
}

TEST(Cases, KeepTheirMeaningWhenPlannedPrintedAndParsed) {
  const std::array destinations = {Destination{"cpu", cpu_target("x86-64-v3", 2)},
                                   Destination{"cuda", cuda_target(90)}};
  for (const Case& tested : all_cases()) {
    SCOPED_TRACE(tested.name);
    const Graph graph = tested.symbolic_graph();
    const std::vector<Array> inputs = random_inputs(graph, sizes(3, 5, 4));
    for (const Destination& destination : destinations) {
      const std::string text =
          print_graph(optimize_and_route(graph, {&destination, 1}, {}).routes[0]);
      const Graph parsed = parse_graph(text);
      EXPECT_EQ(print_graph(parsed), text);
      expect_all_close(evaluate_graph(parsed, inputs), evaluate_graph(graph, inputs));
    }
  }
}

/// The cases take turns at static and open sizes, which halves the time.
std::vector<Plan::Code> code_of_all_cases(const Target& target, bool starts_open = false) {
  const Destination destination{"absent", target};
  std::vector<Plan::Code> code;
  for (bool is_open = starts_open; const Case& tested : all_cases()) {
    const Graph graph = is_open ? tested.symbolic_graph() : tested.graph(8, 128, 132);
    std::ranges::copy(compile(graph, {&destination, 1}, {}).plan.code, std::back_inserter(code));
    is_open = !is_open;
  }
  return code;
}

bool succeeds(const std::string& command) {
  return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor): a fixed command
}

class Capabilities : public testing::TestWithParam<int> {};

TEST_P(Capabilities, CompileAndAssembleEveryCase) {
  const TemporaryFolder folder;
  int count = 0;
  for (const Plan::Code& code :
       code_of_all_cases(cuda_target(GetParam()), GetParam() == oldest_capability)) {
    const auto has = [&](std::string_view text) {
      return code.bytes.text().find(text) != std::string_view::npos;
    };
    ASSERT_EQ(code.traits.waits_by_itself, has("griddepcontrol.wait"));
    ASSERT_EQ(code.traits.shared_bytes != 0, has(".extern .shared"));
    ASSERT_EQ(code.traits.architecture == "sm_90a", has("wgmma"));
    ASSERT_EQ(has(".target sm_90a"), has("wgmma"));
    write_file(folder.path() / fmt::format("{}.ptx", count++),
               cuda::guard_narrow_stores(code.bytes.text()));
  }
  EXPECT_GT(count, std::ssize(all_cases()));
  if (!succeeds("ptxas --version >/dev/null 2>&1"))
    GTEST_SKIP() << "all compile, but ptxas is not installed to assemble them";
  // It still holds older PTX to the instructions of its own target.
  EXPECT_TRUE(succeeds(
      fmt::format("cd '{}' && ls *.ptx | xargs -P 4 -I % ptxas -O0 -arch sm_90a % -o %.cubin",
                  folder.path().string())));
}

INSTANTIATE_TEST_SUITE_P(, Capabilities, testing::Values(oldest_capability, 90),
                         testing::PrintToStringParamName());

TEST(Cases, MultiplyBytesOnTheMatrixUnitsOfSm90) {
  const Destination destination{"absent", cuda_target(90)};
  const auto build = [](CaseBuilder& b) {
    return Values{b.integer_conv(b.in({b.n, 32, 32, 64}, DType::u8),
                                 b.weights({1, 3, 3, 64, 128}, DType::i8),
                                 {{1, 1}, {1, 1}, {1, 1}, {1, 1}})};
  };
  const Plan plan = compile(Case{"", build}.graph(8, 1, 1), {&destination, 1}, {}).plan;
  EXPECT_TRUE(std::ranges::any_of(plan.code, [](const Plan::Code& code) {
    return code.bytes.text().find(".s32.u8.s8") != std::string_view::npos;
  }));
}

TEST(Cases, CompileForCooperativeMatrices) {
  Destination destination{"absent", vulkan_target()};
  // With shuffles, a kernel holds both ways to get at a matrix's elements.
  destination.target.features.insert(
      {matrix_feature(DType::f16), matrix_feature(DType::bf16), "shuffles"});
  int count = 0;
  for (const Case& tested : decoder_cases()) {
    if (!tested.name.ends_with("f16")) continue;
    for (const Plan::Code& code :
         compile(tested.graph(8, 128, 132), {&destination, 1}, {}).plan.code)
      count += code.bytes.text().find("SPV_KHR_cooperative_matrix") != std::string::npos ? 1 : 0;
  }
  // For each setting the output, the same with its logsumexp, and two for the gradients, or three
  // where they are wide.
  EXPECT_EQ(count, 13);
}

TEST(Cases, CompileForNeon) {
  const std::vector<Plan::Code> code = code_of_all_cases(cpu_target("armv8-a+dotprod", 4));
  EXPECT_GT(code.size(), all_cases().size());
  for (const Plan::Code& object : code) {
    constexpr int machine_offset = 18;
    constexpr int aarch64 = 183;
    EXPECT_EQ(static_cast<int>(object.bytes.data()[machine_offset]), aarch64);
  }
}

}  // namespace
}  // namespace turnout::test

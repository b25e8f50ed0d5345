#include "executor/plan_file.h"

#include <gmock/gmock.h>

#include <random>

#include "backends/cpu/processor.h"
#include "base/writing.h"
#include "executor/open_plan.h"
#include "executor/plan_container.h"
#include "ir/control.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "planner/compile.h"
#include "planner/plan/outline.h"
#include "tests/support/support.h"
#include "turnout/turnout.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

class PlanFile : public testing::Test {
 protected:
  /// Its weights fill no whole panel, and one is read transposed, within a loop.
  static Graph model(int64_t width) {
    const Graph shell = graph_of(fmt::format("%w = input() : f32[{0}, {0}]  output %w", width));
    Graph graph;
    GraphBuilder b(graph);
    const Value x = b.input("x", {DType::f32, {Size(Symbol{"n", {1, 64}}), width}});
    const Value weights = b.constant(random_inputs(shell)[0]);
    const auto step = [](GraphBuilder& inner, const Values& in) {
      return Values{inner.apply(Op::tanh, {inner.matmul(inner.apply(Op::multiply, in[0], 0.01),
                                                        inner.permute(in[1], {1, 0}))})};
    };
    graph.add_output("y", add_for(b, {2, {b.matmul(x, weights)}, {}, {weights}}, step)[0]);
    return graph;
  }

  std::string compiled(const Graph& graph, const std::vector<std::string>& targets) const {
    write_file(source_, print_graph(graph));
    compile(source_, path_, targets);
    return std::string(Bytes::map_file(path_).text());
  }

  std::string error_for(const std::string& content) const {
    write_file(path_, content);
    return error_of([&] { load_plans(path_); });
  }

  TemporaryFolder folder_;
  std::filesystem::path source_ = folder_.path() / "model.tir";
  std::filesystem::path path_ = folder_.path() / "model.plan";
};

TEST_F(PlanFile, AChangeToAnyByteIsRefused) {
  const std::string whole =
      compiled(graph_of("%x = input() : f32[3]  %y = abs(%x)  output %y"), {"vulkan"});
  for (std::size_t position = 0; position < whole.size(); ++position) {
    const Bytes changed = Bytes::copy_of(whole);
    changed.data()[position] ^= std::byte{2};
    ASSERT_THROW(read_container(changed), Error) << position;
    ASSERT_THROW(read_container(Bytes::copy_of(whole.substr(0, position))), Error) << position;
  }
}

TEST_F(PlanFile, ARefusalNamesItsCause) {
  const std::string whole = compiled(model(5), {"vulkan"});
  const auto changed_at = [&](std::size_t position) {
    return error_for(
        std::string(whole).replace(position, 1, 1, static_cast<char>(whole[position] + 1)));
  };
  EXPECT_THAT(changed_at(0), HasSubstr("not a Turnout plan"));
  EXPECT_THAT(changed_at(8), HasSubstr("format version 3, and this release reads versions 1 to 2"));
  EXPECT_THAT(changed_at(60), HasSubstr("checksum of its table of contents"));
  EXPECT_THAT(changed_at(whole.size() - 1), HasSubstr("a kernel or a constant is wrong"));
  EXPECT_THAT(error_for(whole.substr(0, whole.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(error_for(whole + "xy"), HasSubstr("2 bytes follow its end"));
}

constexpr const char* launches_path = TURNOUT_TESTS "/tools/stored/launches1.plan";

Plan stored_launches() { return load_plans(launches_path).at(0); }

TEST_F(PlanFile, LaunchDataIsWrittenWhole) {
  const Plan plan = stored_launches();
  save_plans({&plan, 1}, path_);
  EXPECT_EQ(summarize(load_plans(path_).at(0)), summarize(plan));
}

TEST_F(PlanFile, ChangedLaunchDataOfEitherVersionIsReadOrRefused) {
  const Plan plan = stored_launches();
  save_plans({&plan, 1}, path_);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (const auto& source : {path_, std::filesystem::path(launches_path)}) {
    Container container = read_container(Bytes::copy_of(Bytes::map_file(source).text()));
    const std::string index(container.blocks[0].text());
    int refused = 0;
    constexpr int rounds = 300;
    for (int round = 0; round < rounds; ++round) {
      // In CBOR a byte below 24 is a small number, and 244 and 245 are false and true.
      std::string changed = index;
      for (int changes = 0; changes < 2;) {
        char& byte = changed[random() % changed.size()];
        if (static_cast<uint8_t>(byte + 12) >= 36) continue;
        byte = static_cast<char>((random() % 36) - 12);
        ++changes;
      }
      container.blocks[0] = Bytes::copy_of(changed);
      write_container(path_, container);
      try {
        summarize(load_plans(path_).at(0));
      } catch (const Error&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 30);
    EXPECT_LT(refused, rounds);
  }
}

template <typename Call, typename Change>
std::function<void(Plan&)> in_call(Change change) {
  return [=](Plan& plan) {
    for (Plan::Step& step : plan.steps) {
      if (!step.call || !std::holds_alternative<Call>(*step.call)) continue;
      Call call = std::get<Call>(*step.call);
      step.call.reset();
      change(call, step);
      if (!step.function.empty()) step.call = share(call);
    }
  };
}

TEST_F(PlanFile, WrongLaunchDataIsRefused) {
  using Step = Plan::Step;
  const std::vector<std::pair<std::function<void(Plan&)>, const char*>> faults = {
      {[](Plan& plan) { plan.code[0].traits.shared_bytes = -1; }, "shared memory"},
      {[](Plan& plan) { plan.code[0].traits.shared_bytes = 1 << 20; }, "shared memory"},
      {[](Plan& plan) { plan.code[0].traits.architecture = "sm_100a"; }, "another architecture"},
      {[](Plan& plan) { plan.devices[1].architecture = "sm_80"; }, "starts early"},
      {[](Plan& plan) { plan.devices[1].backend = Backend::vulkan; }, "traits"},
      {in_call<FourierArguments>([](auto&, Step& step) { step.function = ""; }), "lacks them"},
      {in_call<FourierArguments>([](auto&, Step& step) { step.function = "cudnn"; }), "of another"},
      {in_call<MatrixArguments>([](auto&, Step& step) { step.function = "lapack"; }),
       "does not have"},
      {in_call<ProductArguments>([](auto&, Step& step) { step.arguments[0].buffer = -1; }),
       "a number among"},
      {in_call<MatrixArguments>([](auto&, Step& step) { step.arguments.pop_back(); }),
       "wrong buffers"},
      {in_call<MatrixArguments>([](auto& call, Step&) { call.vectors = 3; }), "or arguments"},
      {in_call<FourierArguments>([](auto& call, Step&) { call.dtype = DType::f32; }),
       "or arguments"},
      {in_call<ProductArguments>([](auto& call, Step&) { call.result = DType::f16; }),
       "or arguments"},
      {in_call<ConvolutionArguments>([](auto& call, Step&) { call.window.clear(); }),
       "or arguments"},
      {in_call<AttentionArguments>([](auto& call, Step&) { call.keys.strides.pop_back(); }),
       "or arguments"}};
  for (const auto& [damage, message] : faults) {
    Plan plan = stored_launches();
    damage(plan);
    save_plans({&plan, 1}, path_);
    EXPECT_THAT(error_of([&] { load_plans(path_); }), HasSubstr(message));
  }
}

TEST_F(PlanFile, TargetsShareTheWeightsThatTheyPackAlike) {
  constexpr int64_t width = 300;
  constexpr int64_t weights = width * width * 4;
  const int64_t one = std::ssize(compiled(model(width), {"cuda:sm_90"}));
  EXPECT_LT(one, 2.5 * weights);
  EXPECT_LT(std::ssize(compiled(model(width), {"cuda:sm_90", "cuda:sm_80", "vulkan"})),
            one + (weights * 9 / 10));
  const std::vector<Plan> plans = load_plans(path_);
  ASSERT_EQ(plans.size(), 2);
  for (const Bytes& constant : plans[0].constants)
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(constant.data()) % 256, 0);
}

TEST_F(PlanFile, TheOrderOfTargetsDoesNotChangeTheBytes) {
  EXPECT_TRUE(compiled(model(21), {"cpu", "vulkan", "cuda:sm_90"}) ==
              compiled(model(21), {"cuda:sm_90", "cpu", "vulkan", "cpu"}));
}

TEST_F(PlanFile, NeedsOnlyTheExtensionsThatItsKernelsUse) {
  const auto needs = [](const char* types) {
    const Destination destination{"cpu", cpu_target("x86-64-v4+vnni+bf16+avxvnni", 2)};
    const Graph graph = graph_of(fmt::format("{} %y = matmul(%x, %w) output %y", types));
    return compile(graph, {&destination, 1}, {}).plan.devices[0].features;
  };
  using testing::ElementsAre;
  EXPECT_THAT(needs("%x = input() : f32[64, 64] %w = input() : f32[64, 64]"),
              ElementsAre("avx2", "avx512"));
  EXPECT_THAT(needs("%x = input() : u8[64, 64] %w = input() : i8[64, 64]"),
              ElementsAre("avx2", "avx512", "vnni"));
  EXPECT_THAT(needs("%x = input() : bf16[64, 64] %w = input() : bf16[64, 64]"),
              ElementsAre("avx2", "avx512", "bf16"));
}

TEST_F(PlanFile, OpensThePlanThatFitsTheProcessor) {
  const Graph graph = model(21);
  compiled(graph,
           {"cpu:armv8-a", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:x86-64-v4+vnni", "cuda:sm_120"});
  const auto program = open_plan(path_, {.device = "cpu"});
  EXPECT_EQ(cpu::level_of(program->plan().devices[0].architecture),
            cpu::level_of(open_device("cpu")->target().architecture));
  const std::vector<Array> inputs = random_inputs(graph, {{"n", 7}});
  expect_all_close(program->run(inputs), evaluate_graph(graph, inputs));
  expect_all_close(open_plan(path_)->run(inputs), evaluate_graph(graph, inputs));
  EXPECT_THAT(error_of([&] { program->run(std::array{Array(DType::f32, {65, 21})}); }),
              HasSubstr("n is 65, outside its bounds 1..64"));

  compiled(graph, {open_device("cpu")->target().has("neon") ? "cpu:x86-64-v3" : "cpu:armv8-a"});
  for (const char* device : {"auto", "cpu"})
    EXPECT_THAT(error_of([&] { open_plan(path_, {.device = device}); }),
                HasSubstr("which device 'cpu' lacks"));
}

TEST_F(PlanFile, GivesBackItsGraphsWithTheirWeights) {
  const Graph graph = model(21);
  compiled(graph, {"cpu", "vulkan"});
  const std::vector<Graph> routes = routes_in(load_plans(path_)[0]);
  ASSERT_GE(routes.size(), 2);
  const std::vector<Array> inputs = random_inputs(graph, {{"n", 3}});
  for (const Graph& route : routes)
    EXPECT_EQ(evaluate_graph(route, inputs), evaluate_graph(graph, inputs));
}

TEST_F(PlanFile, HoldsAJittedFunction) {
  const Tensor scale = full({3}, 2, DType::f32);
  const Function function = jit([&](const Tensors& x) { return Tensors{x[0] * scale + 1}; });
  compile(function, {{"x", {DType::f32, {Size(Symbol{"rows"}), 3}}}}, path_, {"cpu"});
  const Tensor result = load(path_).run({{"x", full({5, 3}, 4, DType::f32)}}).at("output0");
  EXPECT_EQ(result.array(), full({5, 3}, 9, DType::f32).array());
}

}  // namespace
}  // namespace turnout::test

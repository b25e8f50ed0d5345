#include <thread>

#include "executor/plan_file.h"
#include "ir/reference.h"
#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

Graph model() {
  return graph_of(R"(
    %ids = input() : i64[n]   %table = input() : f32[10, 24]
    %rows = gather(%table, %ids) {axis = [0]} "lookup"
    %turned = permute(%rows) {axes = [1, 0]}   %scores = matmul(%rows, %turned)
    %weights = softmax(%scores) {axes = [0]}   %mixed = matmul(%weights, %rows)
    %half = constant() {value = f32[2, 1] (0.5, 2)}   %flat = reshape(%mixed) : f32[2, 12*n]
    %scales = broadcast(%half) : f32[2, 12*n]   %y = multiply(%flat, %scales)   output %y "y")");
}

std::vector<Array> inputs_of_length(int64_t length) {
  return random_inputs(model(), {{"n", length}});
}

using Executor = OnEachDevice;

TEST_P(Executor, SteadyStateAllocatesNoDeviceMemory) {
  const std::unique_ptr<Program> program = load(model());
  const int64_t loaded = device_->allocations();
  for (const int64_t length : {40, 7, 16}) program->run(inputs_of_length(length));
  const int64_t warm = device_->allocations();
  EXPECT_GT(warm, loaded);
  for (int round = 0; round < 5; ++round) {
    for (const int64_t length : {7, 40, 16}) {
      const std::vector<Array> inputs = inputs_of_length(length);
      expect_all_close(program->run(inputs), evaluate_graph(model(), inputs));
    }
  }
  EXPECT_EQ(device_->allocations(), warm);
}

TEST_P(Executor, ServesMoreShapesThanItRemembers) {
  std::vector<SymbolValues> sizes;
  for (int64_t i = 0; i < 40; ++i) sizes.push_back({{"n", 1 + (i * 7 % 23)}});
  check(model(), sizes);
}

TEST_P(Executor, ServesSeveralThreadsAtOnce) {
  const std::unique_ptr<Program> program = load(model());
  std::vector<std::jthread> threads;
  for (int64_t length = 3; length < 7; ++length) {
    threads.emplace_back([&program, length] {
      const std::vector<Array> inputs = inputs_of_length(length);
      const std::vector<Array> expected = evaluate_graph(model(), inputs);
      for (int round = 0; round < 20; ++round) expect_all_close(program->run(inputs), expected);
    });
  }
}

TEST_P(Executor, AnIndexOutOfRangeIsAnErrorThatLeavesTheProgramUsable) {
  const std::unique_ptr<Program> program = load(model());
  for (const int64_t index : {int64_t{10}, int64_t{-11}, int64_t{1} << 32, INT64_MIN}) {
    std::vector<Array> inputs = inputs_of_length(5);
    inputs[0].set_integer(3, index);
    EXPECT_EQ(error_of([&] { program->run(inputs); }),
              fmt::format("gather 'lookup': index {} is out of range for size 10", index));
  }
  expect_all_close(program->run(inputs_of_length(5)), evaluate_graph(model(), inputs_of_length(5)));
}

TEST_P(Executor, ChecksRelationsBetweenSizes) {
  const auto program = load(graph_of(
      R"(%a = input() : f32[2, n]  %b = input() : f32[m, 2]  %y = matmul(%a, %b) "product"  output %y)"));
  const std::array inputs = {Array(DType::f32, {2, 3}), Array(DType::f32, {4, 2})};
  EXPECT_EQ(error_of([&] { program->run(inputs); }),
            "matmul 'product': the contracted sizes differ: 3 and 4; "
            "input 'a' has the shape [2, 3]; input 'b' has the shape [4, 2]");
}

TEST_P(Executor, TimersGiveEachStepItsOwnStretchOfTheRun) {
  const std::unique_ptr<Program> program = load(model());
  const std::vector<Array> expected = program->run(inputs_of_length(9));
  Recorder& recorder = program->recorder();
  const int64_t launches = recorder.read().launches;
  recorder.times_kernels = true;
  recorder.take_events();
  EXPECT_EQ(program->run(inputs_of_length(9)), expected);
  const std::vector<TimedStep> events = recorder.take_events();
  EXPECT_EQ(
      std::ranges::count_if(events, [](const TimedStep& event) { return event.step->launches(); }),
      launches);
  double end = 0;
  for (const TimedStep& event : events) {
    EXPECT_GE(event.microseconds, 0);
    EXPECT_GE(event.start_us, end - 1e-3);
    end = event.start_us + event.microseconds;
  }
  EXPECT_GT(end, events.front().start_us);
}

TEST_P(Executor, APlanRunsTheSameFromItsFile) {
  const TemporaryFolder folder;
  const std::unique_ptr<Program> program = load(model());
  save_plans({&program->plan(), 1}, folder.path() / "first.plan");
  const Program reloaded(load_plans(folder.path() / "first.plan")[0], program->devices());
  EXPECT_EQ(reloaded.run(inputs_of_length(9)), program->run(inputs_of_length(9)));

  save_plans({&load(model())->plan(), 1}, folder.path() / "second.plan");
  EXPECT_TRUE(Bytes::map_file(folder.path() / "first.plan").text() ==
              Bytes::map_file(folder.path() / "second.plan").text());
}

INSTANTIATE_TEST_SUITE_P(, Executor, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

Plan plan_for(const Target& target) {
  return compile(model(), std::array{Destination{"some", target}}, {}).plan;
}

TEST(Validate, FindsEveryMissingSeparationInTheArena) {
  const Plan plan = plan_for(cpu_target("x86-64-v3", 2));
  int removed = 0;
  for (std::size_t i = 0; i < plan.placements.size(); ++i) {
    for (std::size_t j = 0; j < plan.placements[i].above.size(); ++j, ++removed) {
      Plan broken = plan;
      std::erase(broken.placements[i].above, plan.placements[i].above[j]);
      EXPECT_THAT(error_of([&] { validate(broken); }),
                  HasSubstr("may overlap while both are live"));
    }
  }
  EXPECT_GT(removed, 3);
}

TEST(Validate, RefusesAKernelThatReadsAnotherDevice) {
  Plan plan = plan_for(cuda_target(90));
  std::ranges::find(plan.steps, Plan::Kind::kernel, &Plan::Step::kind)->arguments.push_back({0});
  EXPECT_THAT(error_of([&] { validate(plan); }), HasSubstr("without a copy"));
}

TEST(Program, RefusesADeviceThatLacksAFeature) {
  const std::shared_ptr<Device> device = open_device("cpu");
  const Target foreign = cpu_target(device->target().has("neon") ? "x86-64-v3" : "armv8-a", 1);
  EXPECT_THAT(error_of([&] { Program(plan_for(foreign), {device}); }),
              HasSubstr("which device 'cpu' lacks"));
}

}  // namespace
}  // namespace turnout::test

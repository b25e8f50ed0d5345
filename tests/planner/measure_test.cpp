#include <fstream>

#include "base/required.h"
#include "base/writing.h"
#include "ir/planning.h"
#include "ir/reference.h"
#include "kernels/routine.h"
#include "passes/passes.h"
#include "planner/compile.h"
#include "planner/measure/probe.h"
#include "planner/measure/records.h"
#include "planner/measure/tune.h"
#include "planner/selection/cost.h"
#include "tests/planner/choices.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;
using testing::Optional;

TEST(Records, ADamagedOneIsAMiss) {
  const TemporaryFolder cache;
  const Records records(*open_device("cpu"), cache.path());
  EXPECT_EQ(records.find("a"), std::nullopt);
  records.store("a", "12345");
  EXPECT_THAT(records.find("a"), Optional(std::string("12345")));
  const std::string whole(Bytes::map_file(records.folder() / "a").text());
  write_file(records.folder() / "b", whole);
  EXPECT_EQ(records.find("b"), std::nullopt);
  for (const std::string& damaged :
       {whole.substr(0, whole.size() - 1), whole + "6", std::string()}) {
    write_file(records.folder() / "a", damaged);
    EXPECT_EQ(records.find("a"), std::nullopt);
  }
}

TEST(Calibration, IsStoredOnceAndTouchesNeitherTheDeviceNorTheKernelCache) {
  const TemporaryFolder cache;
  const std::shared_ptr<Device> device = open_device("cpu");
  const Rates nominal = device->target().rates;
  const auto rates = [&] {
    return destination_of(device, BindingTable::built_in(), cache.path()).target.rates;
  };
  const Rates first = rates();
  EXPECT_FALSE(first.memory.empty());
  EXPECT_TRUE(first == rates());
  EXPECT_TRUE(device->target().rates == nominal);
  EXPECT_EQ(device->allocations(), 0);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache.path()), {}), 1);

  // What is stored wins over what this process has measured, unless it is damaged.
  const Records records(*device, cache.path());
  const std::filesystem::path file = *std::filesystem::directory_iterator(records.folder());
  const std::string text = records.find(file.filename()).value_or("");
  records.store(file.filename(), "123" + text.substr(text.find('\n')));
  EXPECT_EQ(rates().operations_per_second, 123);
  std::ofstream(file, std::ios::app) << "x";
  EXPECT_TRUE(first == rates());
  EXPECT_THAT(records.find(file.filename()), Optional(text));
}

TEST(Prices, FollowTheMeasuredCurvesAtAnySize) {
  Destination gpu{"cuda", cuda_target(90)};
  gpu.target.rates.upload = {{1000, 2e-6}, {11000, 3e-6}};
  gpu.target.rates.download = {{1000, 4e-6}, {11000, 9e-6}};
  const Size n(Symbol{"n"});
  const auto price = [&](int64_t bytes, Direction direction) {
    return static_cast<double>(price_transfer(n, gpu, direction).evaluate({{"n", bytes}}));
  };
  EXPECT_EQ(price(0, Direction::to_device), 0);
  EXPECT_NEAR(price(1000, Direction::to_device), 2000, 10);
  EXPECT_NEAR(price(6000, Direction::to_device), 2500, 10);
  EXPECT_NEAR(price(6000, Direction::to_host), 6500, 20);
  EXPECT_NEAR(price(6000, Direction::either), 4500, 20);
  EXPECT_NEAR(price(11'000'000'000, Direction::to_device), 3e9, 1e7);
}

constexpr std::string_view product_and_convolution = R"(
    %a = input() : f32[200, 136]  %b = input() : f32[136, 72]  %p = matmul(%a, %b)  %y = abs(%p)
    %x = input() : f32[1, 9, 7, 6]  %w = input() : f32[1, 3, 3, 6, 20]
    %z = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1]}
    output %y  output %z)";

class TileShapes : public OnEachDevice {};

TEST_P(TileShapes, AllComputeTheSame) {
  const bool is_cpu = device_->info().backend == Backend::cpu;
  const Graph graph = graph_of(fmt::format(
      "{} %c = input() : f64[70, 40]  %d = input() : f64[40, 37]  %q = matmul(%c, %d)  output %q",
      product_and_convolution));
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> expected = evaluate_graph(graph, inputs);
  Destination destination{device_->info().name, device_->target(), {}, device_};
  std::vector<std::string> schedules;
  for (const Contract& contract : options_.bindings.contracts()) {
    if (contract.entry.ends_with("_contraction") && contract.backend == device_->info().backend)
      std::ranges::copy(candidate_schedules(graph, contract, destination, options_),
                        std::back_inserter(schedules));
  }
  ASSERT_GE(schedules.size(), 5);
  std::vector<Array> first;
  for (const std::string& schedule : std::set(schedules.begin(), schedules.end())) {
    SCOPED_TRACE(schedule);
    destination.tunings.trial = schedule;
    const Probe probe(graph, destination, options_, Probe::Side::host, Probe::Side::host);
    const std::vector<Array> found = probe.program().run(inputs);
    expect_all_close(found, expected);
    if (first.empty()) first = found;
    EXPECT_TRUE(!is_cpu || found == first);
  }
}

INSTANTIATE_TEST_SUITE_P(, TileShapes,
                         testing::Values(Configuration{"cpu", "cpu"},
                                         Configuration{"vulkan", "vulkan"},
                                         Configuration{"cuda", "cuda"}),
                         testing::PrintToStringParamName());

TEST(Tuning, IsStoredAndReplacesTheFormula) {
  const TemporaryFolder cache;
  CompileOptions options{.cache_folder = cache.path()};
  Contract twin = options.bindings.named("cpu.matmul");
  twin.name = "twin.matmul";
  twin.efficiency /= 2;
  options.bindings.add({twin});
  const std::shared_ptr<Device> device = open_device("cpu");
  const auto fresh = [&] {
    Destination made = destination_of(device, options.bindings, cache.path());
    made.barred["cpu.matmul_strided"] = "it is switched off";
    return made;
  };
  const Graph graph = graph_of(
      "%a = input() : f32[24, 16]  %b = input() : f32[16, 16]  %y = matmul(%a, %b)  output %y");

  Destination destination = fresh();
  EXPECT_EQ(tune(graph, {&destination, 1}, options), 2);
  destination = fresh();
  EXPECT_EQ(tune(graph, {&destination, 1}, options), 0);

  const Graph fused = run_pipeline(graph);
  const std::string key = Tunings::key_of(fused, fused.nodes().back());
  ASSERT_TRUE(destination.tunings.find(key, twin));
  const std::string schedule = "tiles most_block_rows=192 most_tile_rows=4 turned=0";
  destination.tunings.add(key, options.bindings.named("cpu.matmul"), {"any", 2'000'000});
  destination.tunings.add(key, twin, {schedule, 1'000'000});
  destination.tunings.write(Records(*device, cache.path()), device->target().limits.units);
  const Graph routed = route_graph(graph, fresh(), options);
  EXPECT_EQ(routed.nodes().back().planning().kernel, "twin.matmul");
  EXPECT_EQ(routed.nodes().back().planning().schedule, schedule);
  EXPECT_THAT(rejections_in(routed), HasSubstr("cpu.matmul\tit would take 2000.0 us"));

  const auto last_kernel = [&](const Destination& where) {
    return std::string(compile(graph, {&where, 1}, options).plan.code.back().bytes.text());
  };
  EXPECT_NE(last_kernel(fresh()), last_kernel({"cpu", device->target()}));
}

TEST(Tuning, TakesOpenSizesAndNeedsTheDevice) {
  const Graph graph = graph_of(
      "%a = input() : f32[n, 16]  %b = input() : f32[16, 16]  %y = matmul(%a, %b)  output %y");
  const std::shared_ptr<Device> device = open_device("cpu");
  Destination destination{"cpu", device->target()};
  EXPECT_THAT(error_of([&] { tune(graph, {&destination, 1}, {}); }), HasSubstr("needs the device"));
  destination.device = device;
  EXPECT_EQ(tune(graph, {&destination, 1}, {{.tune_seconds = 0}}), 0);
  EXPECT_EQ(tune(graph, {&destination, 1}, {}), 2);
  // The measured price still grows with the size.
  const Size price =
      required(route_graph(graph, destination, {}).nodes().back().planning().nanoseconds);
  EXPECT_GT(price.evaluate({{"n", 1 << 20}}), 100 * price.evaluate({{"n", 16}}));
}

TEST(Deterministic, ChoosesTheSameKernelsAtAnyThreadCount) {
  const Graph graph = graph_of(
      "%l = input() : f32[70, 2100]  %r = input() : f32[2100, 90]  %y = matmul(%l, %r)  output %y");
  std::set<std::string> chosen;
  for (const int threads : {1, 2, 4, 64}) {
    const Destination destination{"cpu", cpu_target("x86-64-v3", threads)};
    chosen.insert(
        compile(graph, {&destination, 1}, {{.deterministic = true}}).plan.steps.back().contract);
  }
  EXPECT_EQ(chosen.size(), 1);
}

TEST(Deterministic, GivesTheSameBitsOnEveryRunAndAtAnyThreadCount) {
  const Graph graph = graph_of(fmt::format(R"({}
      %l = input() : f32[70, 2100]  %r = input() : f32[2100, 90]  %deep = matmul(%l, %r)
      %v = input() : f32[600, 1000]  %all = reduce(%v) {{combine = "add", axes = [0, 1]}}
      %down = reduce(%v) {{combine = "add", axes = [0]}}  %soft = softmax(%v) {{axes = [1]}}
      %running = scan(%v) {{combine = "add", axis = [0]}}
      %few = input() : f32[12, 2100]  %one = input() : f32[2100, 1]  %narrow = matmul(%few, %one)
      %rows = input() : f32[5, 600]  %wide = matmul(%rows, %v)
      output %narrow  output %wide  output %deep  output %all  output %down  output %soft  output %running)",
                                           product_and_convolution));
  const std::vector<Array> inputs = random_inputs(graph);
  std::vector<Array> first;
  for (const int threads : {1, 2, 4}) {
    const std::shared_ptr<Device> device = open_device("cpu", threads);
    ASSERT_EQ(device->target().limits.units, threads);
    const Probe probe(graph, {"cpu", device->target(), {}, device}, {{.deterministic = true}},
                      Probe::Side::host, Probe::Side::host);
    if (first.empty()) first = probe.program().run(inputs);
    for (int run = 0; run < 20; ++run)
      ASSERT_TRUE(probe.program().run(inputs) == first) << threads << " threads, run " << run;
  }
}

}  // namespace
}  // namespace turnout::test

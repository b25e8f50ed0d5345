// Plans that span a CPU and a GPU. Rates are set by hand, so that no outcome depends on a timing.

#include <cmath>

#include "backends/vulkan/submissions.h"
#include "executor/open_plan.h"
#include "executor/plan_file.h"
#include "ir/builder.h"
#include "ir/reference.h"
#include "planner/compile.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

/// A real device whose memory can run out, and which can be lost.
class FaultyDevice : public Device {
 public:
  explicit FaultyDevice(std::shared_ptr<Device> real) : real_(std::move(real)) {
    info_ = real_->info();
    target_ = real_->target();
  }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    real_->upload(destination, offset, source);
  }
  void download(const Memory& source, const Bytes& destination) override {
    real_->download(source, destination);
  }
  std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& traits) override {
    return real_->load(code, traits);
  }
  Queue& queue() override { return queue_; }

  std::atomic<int64_t> largest_block = INT64_MAX;
  std::atomic<bool> is_lost = false;
  std::function<void(std::string_view)> on_event = [](std::string_view) {};

 protected:
  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) override {
    if (bytes > largest_block) fail(ErrorCode::out_of_memory, "cannot allocate {} bytes", bytes);
    return real_->allocate(bytes, access);
  }
  std::unique_ptr<Recording> make_recording(std::vector<Command> commands) override {
    return real_->record(std::move(commands));
  }

 private:
  struct Watched : Queue {
    explicit Watched(FaultyDevice& device) : Queue(device), device(device) {}
    Event submit(Recording& recording, const Borrow& borrow) override {
      device.on_event("start");
      if (!device.real_->queue().submit(recording, borrow).timeline) return {};
      return {this, ++given_};
    }
    int64_t progress(int64_t wanted, bool /*waits*/) override {
      device.real_->queue().last().wait();
      device.on_event("wait");
      if (device.is_lost) fail(ErrorCode::device_failure, "the device is lost");
      return wanted;
    }

    FaultyDevice& device;
  };

  std::shared_ptr<Device> real_;
  Watched queue_{*this};
};

constexpr int64_t width = 64;
constexpr int64_t layer_bytes = 4 * width * width;

Value add_layers(GraphBuilder& b, Value x, int count) {
  for (int layer = 0; layer < count; ++layer) {
    std::vector<double> weights(width * width);
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] = std::sin(static_cast<double>(i * (i + layer))) / 8;
    x = b.apply(Op::tanh,
                {b.matmul(x, b.constant(Array::of_reals(DType::f32, {width, width}, weights)))});
  }
  return x;
}

/// A scan that only the second GPU can do, between elementwise work that only the first can.
struct TwoGpus {
  explicit TwoGpus(const Target& target) {
    const std::string_view backend = name_of(target.backend);
    for (const int i : {0, 1}) {
      candidates.push_back({fmt::format("{}:{}", backend, i), target});
      candidates[i].barred[fmt::format("{}.{}", backend, i == 0 ? "scan" : "map")] = "it is off";
    }
    GraphBuilder b(graph);
    const Value x = b.apply(Op::tanh, {b.input("x", {DType::f32, {3000, width}})});
    graph.add_output("y", b.apply(Op::add, {b.scan(Op::add, x, 1), x}));
  }

  Graph graph;
  std::vector<Destination> candidates;
};

Graph network(const Size& batch, int layers = 8) {
  Graph graph;
  GraphBuilder b(graph);
  graph.add_output("y", add_layers(b, b.input("x", {DType::f32, {batch, width}}), layers));
  return graph;
}

class Routes : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped()) return;
    gpu_ = std::make_shared<FaultyDevice>(device_);
    name_ = gpu_->info().name;
    candidates_ = {{"cpu", cpu_->target()}, {name_, gpu_->target()}};
    candidates_[0].target.rates = cpu_target("x86-64-v3", 1).rates;
    candidates_[1].target.rates = cuda_target(90).rates;
    options_.deterministic = true;
  }

  void slow_down_cpu() { candidates_[0].target.rates.launch_seconds = 1; }

  std::unique_ptr<Program> load_on_both(const Graph& graph) const {
    Plan plan = compile(graph, candidates_, options_).plan;
    auto devices = devices_for(plan, std::array<std::shared_ptr<Device>, 2>{cpu_, gpu_});
    return std::make_unique<Program>(std::move(plan), std::move(devices));
  }

  /// Checks one run against the reference, and names its route.
  static std::string run(const Program& program, const Graph& graph,
                         const SymbolValues& sizes = {}) {
    const std::vector<Array> inputs = random_inputs(graph, sizes);
    program.recorder().reset();
    expect_all_close(program.run(inputs), evaluate_graph(graph, inputs));
    return program.recorder().read().runs_by_route.begin()->first;
  }

  std::shared_ptr<FaultyDevice> cpu_ = std::make_shared<FaultyDevice>(open_device("cpu"));
  std::shared_ptr<FaultyDevice> gpu_;
  std::string name_;
  std::vector<Destination> candidates_;
};

TEST_P(Routes, OnePlanKeepsASmallBatchOnTheCpuAndSendsALargeOneAway) {
  const Graph graph = network(Size(Symbol{"n"}), 2);
  const TemporaryFolder folder;
  save_plans(std::array{compile(graph, candidates_, options_).plan}, folder.path() / "both.plan");
  const auto reload = [&](const std::string& names) {
    const auto open = [&](std::string_view name) { return name == "cpu" ? cpu_ : gpu_; };
    return open_plan(folder.path() / "both.plan", {.device = names, .open = open});
  };
  EXPECT_EQ(run(*reload("auto"), graph, {{"n", 2000}}), gpu_->info().software ? "cpu" : name_);
  const auto program = reload("cpu," + name_);
  EXPECT_EQ(run(*program, graph, {{"n", 1}}), "cpu");
  EXPECT_EQ(run(*program, graph, {{"n", 2000}}), name_);
  EXPECT_EQ(run(*reload(name_), graph, {{"n", 1}}), name_);
  EXPECT_EQ(run(*reload("cpu"), graph, {{"n", 2000}}), "cpu");
}

TEST_P(Routes, WhatADeviceLacksGoesElsewhereAndBranchesRunTogether) {
  Graph graph;
  GraphBuilder b(graph);
  const Value x = b.input("x", {DType::f32, {9, width}});
  const Value product = add_layers(b, x, 1);
  const Value beside = b.scan(Op::add, x, 0);
  graph.add_output("y", add_layers(b, b.apply(Op::add, {b.scan(Op::add, product, 1), beside}), 1));
  slow_down_cpu();
  candidates_[1].barred[fmt::format("{}.scan", name_of(gpu_->target().backend))] =
      "it is switched off";
  EXPECT_EQ(outline(optimize_and_route(graph, candidates_, options_).routes[0]),
            "copy (matmul tanh) (scan) copy (scan) copy copy (add) (matmul tanh) copy");

  std::vector<std::string> events;
  cpu_->on_event = [&](std::string_view event) {
    if (event == "start") events.emplace_back("cpu");
  };
  gpu_->on_event = [&](std::string_view event) { events.emplace_back(event); };
  EXPECT_EQ(run(*load_on_both(graph), graph), "cpu+" + name_);
  EXPECT_THAT(events, ElementsAre("start", "cpu", "wait", "cpu", "start", "wait"));
}

TEST_P(Routes, AModelBeyondTheLimitIsSplitOrStreamed) {
  const Graph graph = network(4);
  const int64_t limit = 4 * layer_bytes;
  options_.memory_limits[name_] = limit;
  const auto check = [&](const std::string& route) {
    const auto program = load_on_both(graph);
    EXPECT_EQ(run(*program, graph), route);
    const Telemetry counts = program->recorder().read();
    EXPECT_LE(counts.peak_bytes.at(name_), limit);
    EXPECT_GT(counts.peak_bytes.at(name_), limit / 2);
    return counts.bytes_to_device;
  };
  // Its layout would take a second buffer for each streamed weight.
  candidates_[1].barred[fmt::format("{}.matmul_columns", name_of(gpu_->target().backend))] =
      "it is switched off";
  candidates_[0].target.rates.launch_seconds = 1e-2;
  EXPECT_GT(check(name_), limit);
  candidates_[1].target.rates.link_bytes_per_second = 1e6;
  EXPECT_LT(check("cpu+" + name_), layer_bytes);

  candidates_.erase(candidates_.begin());
  options_.memory_limits[name_] = 1000;
  EXPECT_THAT(error_of([&] { load_on_both(graph); }),
              HasSubstr("of working memory, but its limit is 1000"));
}

TEST_P(Routes, WorkMovesWhenMemoryRunsOutOrElseFailsWithTheSizes) {
  const Graph graph = network(Size(Symbol{"n"}), 2);
  slow_down_cpu();
  const auto program = load_on_both(graph);
  gpu_->largest_block = 100'000;
  EXPECT_EQ(run(*program, graph, {{"n", 3}}), name_);
  testing::internal::CaptureStderr();
  EXPECT_EQ(run(*program, graph, {{"n", 500}}), "cpu");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("the work moves away from " + name_));
  EXPECT_EQ(run(*program, graph, {{"n", 3}}), name_);

  gpu_->largest_block = 1000;
  EXPECT_EQ(run(*load_on_both(graph), graph, {{"n", 3}}), "cpu");
  candidates_.erase(candidates_.begin());
  EXPECT_THAT(error_of([&] { load_on_both(graph); }),
              HasSubstr("loading 32768 bytes of constants on " + name_));
  gpu_->largest_block = 100'000;
  const auto alone = load_on_both(graph);
  EXPECT_THAT(error_of([&] { run(*alone, graph, {{"n", 500}}); }),
              HasSubstr("bytes of working memory on " + name_));
  EXPECT_EQ(run(*alone, graph, {{"n", 3}}), name_);
}

TEST_P(Routes, ALostDeviceIsAnErrorForEveryRequest) {
  const Graph graph = network(4, 2);
  slow_down_cpu();
  const auto program = load_on_both(graph);
  const std::vector<Array> inputs = random_inputs(graph);
  gpu_->is_lost = true;
  std::vector<std::future<std::vector<Array>>> results;
  for (int i = 0; i < 6; ++i)
    results.push_back(program->submit([&] { return program->run(inputs); }));
  for (auto& result : results) EXPECT_EQ(error_of([&] { result.get(); }), "the device is lost");
}

TEST_P(Routes, SubmittedRequestsOverlapAndKeepTheirOwnResults) {
  const Graph graph = network(Size(Symbol{"n"}), 2);
  slow_down_cpu();
  const auto program = load_on_both(graph);
  std::atomic<int> started = 0;
  // The first request goes on only once the second has come as far.
  gpu_->on_event = [&](std::string_view event) {
    if (event == "start" && ++started == 1) started.wait(1);
    started.notify_all();
  };
  std::vector<std::future<std::vector<Array>>> results;
  for (int n = 1; n <= 9; ++n)
    results.push_back(
        program->submit([&, n] { return program->run(random_inputs(graph, {{"n", n}})); }));
  for (int n = 1; n <= 9; ++n)
    expect_all_close(results[n - 1].get(), evaluate_graph(graph, random_inputs(graph, {{"n", n}})));
}

TEST_P(Routes, AnInputOnTheDeviceDrawsTheWorkThereAndIsNotCopied) {
  const Graph graph = graph_of(
      R"(%x = input() : f32[n]  %y = reduce(%x) {combine = "maximum", axes = [0]}  output %y)");
  const auto program = load_on_both(graph);
  EXPECT_EQ(run(*program, graph, {{"n", 1'000'000}}), "cpu");
  const std::vector<Array> inputs = random_inputs(graph, {{"n", 1'000'000}});
  const std::array resident = {std::make_shared<Allocator>(gpu_)->upload(inputs[0])};
  program->recorder().reset();
  EXPECT_EQ(program->run(resident, {})[0].array, evaluate_graph(graph, inputs)[0]);
  const Telemetry counts = program->recorder().read();
  EXPECT_THAT(counts.runs_by_route, ElementsAre(Pair(name_, 1)));
  EXPECT_EQ(counts.bytes_to_device, 0);
  EXPECT_EQ(counts.bytes_to_host, 4);
}

TEST_P(Routes, ThePickerKeepsWhatItSawToBeFastestUnlessResultsMustRepeat) {
  for (const bool deterministic : {false, true}) {
    options_.deterministic = deterministic;
    const Plan plan = compile(network(1, 2), candidates_, options_).plan;
    const LoadedPlan loaded(plan, {cpu_, gpu_});
    Picker picker(loaded);
    const Picker::Situation situation{{}, {nullptr}};
    for (int run = 0; run < 8; ++run) {
      const std::size_t route = picker.pick(situation).route;
      picker.observe(situation, route, loaded.routes[route].name == "cpu" ? 1e9 : 1e8);
    }
    EXPECT_FALSE(picker.pick(situation).is_trial);
    EXPECT_EQ(loaded.routes[picker.pick(situation).route].name, deterministic ? "cpu" : name_);
  }
}

/// The same GPU, opened twice, stands for both.
TEST_P(Routes, ValuesPassBetweenTwoGpus) {
  const TwoGpus two(device_->target());
  const Program program(compile(two.graph, two.candidates, options_).plan,
                        {cpu_, device_, open_device(name_)});
  // Each result is the next input, so a copy that came too early would give a stale value.
  std::vector<Array> inputs = random_inputs(two.graph);
  for (int run = 0; run < 4; ++run) {
    const std::vector<Array> expected = evaluate_graph(two.graph, inputs);
    inputs = program.run(inputs);
    expect_all_close(inputs, expected);
  }
}

TEST(Peers, ACopyBetweenCudaDevicesSkipsTheHost) {
  const auto copies = [](const Target& target) {
    const TwoGpus two(target);
    const Plan plan = compile(two.graph, two.candidates, {}).plan;
    return std::ranges::count(plan.steps, Plan::Kind::copy, &Plan::Step::kind);
  };
  EXPECT_EQ(copies(cuda_target(90)), 4);
  EXPECT_EQ(copies(vulkan_target()), 6);
}

std::vector<Configuration> gpus() { return {{"vulkan", "vulkan"}, {"cuda", "cuda"}}; }

INSTANTIATE_TEST_SUITE_P(, Routes, testing::ValuesIn(gpus()), testing::PrintToStringParamName());

TEST(Submissions, StayBelowTheLimitAndCoverEveryGroup) {
  const std::vector<Command> commands = {{.tasks = 5, .nanoseconds = 60},
                                         {.tasks = 5, .nanoseconds = 30},
                                         {.tasks = 10, .nanoseconds = 250}};
  std::vector<std::string> found;
  for (const vulkan::Submission& submission :
       vulkan::split_into_submissions(commands, {.max_submission_nanoseconds = 100})) {
    std::string& text = found.emplace_back();
    for (const auto& [command, first, count] : submission)
      text += fmt::format("{}:{}+{} ", command - commands.data(), first, count);
  }
  EXPECT_THAT(found, ElementsAre("0:0+5 1:0+5 ", "2:0+3 ", "2:3+3 ", "2:6+4 "));
}

}  // namespace
}  // namespace turnout::test

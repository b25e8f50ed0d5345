#include <gmock/gmock.h>

#include <thread>

#include "executor/background.h"
#include "executor/kept_state.h"
#include "executor/verdict.h"
#include "ir/reference.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

/// It finishes work only when it is waited for.
class StalledQueue : public Queue {
 public:
  using Queue::Queue;
  int64_t finished = 0;

 private:
  int64_t progress(int64_t wanted, bool waits) override {
    return finished = waits ? wanted : finished;
  }
};

struct Nothing : Recording {
  void start(Queue& /*queue*/, const Borrow& /*borrow*/) override {}
};

TEST(Queue, TheHostRunsOnlySoFarAhead) {
  const std::shared_ptr<Device> device = open_device("cpu");
  for (const auto& [nanoseconds, each] : {std::pair(1'000'000, 1), {0, 16}}) {
    StalledQueue queue(*device);
    Nothing work;
    work.nanoseconds = nanoseconds;
    int64_t lead = 0;
    for (int i = 0; i < 1000; ++i)
      lead = std::max(lead, queue.submit(work, {}).position - queue.finished);
    const auto pieces = static_cast<int64_t>(Queue::most_pieces_ahead);
    EXPECT_GE(lead, pieces * each);
    EXPECT_LE(lead, (pieces + 1) * each);
  }
}

TEST(Queue, ActionsFollowTheirEventsInOrder) {
  const std::shared_ptr<Device> device = open_device("cpu");
  StalledQueue queue(*device);
  Nothing work;
  const std::array events = {queue.submit(work, {}), queue.submit(work, {}),
                             queue.submit(work, {})};
  std::string done;
  for (const int i : {2, 0, 1}) events[i].then([&done, i] { done += std::to_string(i); });
  queue.poll();
  EXPECT_EQ(done, "");
  events[1].wait();
  EXPECT_EQ(done, "01");
  events[0].then([&] { done += 'a'; });
  EXPECT_EQ(done, "01a");
  EXPECT_FALSE(events[2].is_past());
  events[2].wait();
}

Graph layers() {
  return graph_of(R"(
    %x = input() : f32[n, 32]   %w = input() : f32[32, 32]   %ids = input() : i64[n]
    %a = matmul(%x, %w)   %b = tanh(%a)   %c = gather(%b, %ids) {axis = [0]} "lookup"
    %d = matmul(%c, %w)   %e = softmax(%d) {axes = [0]}   %y = add(%e, %b)   output %y "y")");
}

class Queued : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped()) return;
    allocator_ = std::make_shared<Allocator>(device_);
    program_ = load(layers());
  }

  static std::vector<Array> inputs_for(int64_t rows, int64_t first_index = 0) {
    std::vector<Array> inputs = random_inputs(layers(), {{"n", rows}});
    for (int64_t i = 0; i < rows; ++i) inputs[2].set_integer(i, i == 0 ? first_index : rows - i);
    return inputs;
  }

  DeviceArray queue(std::vector<DeviceArray> inputs) const {
    return start(program_, std::move(inputs),
                 {.allocator = allocator_.get(), .keeps_outputs = true})[0];
  }

  std::shared_ptr<Allocator> allocator_;
  std::shared_ptr<const Program> program_;
};

TEST_P(Queued, OneRecordingServesEverNewAddresses) {
  std::vector<Array> inputs = inputs_for(24);
  std::vector<DeviceArray> placed;
  for (const Array& input : inputs) placed.push_back(allocator_->upload(input));
  std::vector<DeviceArray> results;
  for (int round = 0; round < 40; ++round) {
    placed[1] = allocator_->upload(inputs[1]);
    placed[0] = results.emplace_back(queue(placed));
  }
  for (const DeviceArray& result : results) {
    const Array found = result.download();
    expect_close(found, evaluate_graph(layers(), inputs)[0], 64);
    inputs[0] = found;
  }
  EXPECT_EQ(program_->recorder().read().cache_hits, 39);
}

TEST_P(Queued, AnArrayMayTakeTheLargestBlock) {
  const int64_t most = device_->target().limits.max_block_bytes;
  if (most > int64_t{1} << 33) GTEST_SKIP() << "the device has no such limit within reach";
  EXPECT_EQ(allocator_->allocate(DType::u8, {most - 256}).array.size(), most - 256);
}

TEST_P(Queued, HostInputsAreReadForTheirOwnRun) {
  std::vector<std::pair<DeviceArray, Array>> results;
  for (int64_t round = 0; round < 30; ++round) {
    const std::vector<Array> inputs = inputs_for(round % 3 == 0 ? 3000 : 5, round % 5);
    results.emplace_back(queue(on_host(inputs)), evaluate_graph(layers(), inputs)[0]);
  }
  for (const auto& [found, expected] : results) expect_close(found.download(), expected, 64);
}

TEST_P(Queued, AFailureTravelsWithItsResultsAlone) {
  const std::vector<Array> good = inputs_for(6);
  const DeviceArray before = queue(on_host(good));
  const DeviceArray failed = queue(on_host(inputs_for(6, 77)));
  const DeviceArray after = queue(on_host(good));
  const DeviceArray derived = queue({failed, {good[1]}, {good[2]}});
  EXPECT_EQ(after.download(), before.download());
  for (const DeviceArray& result : {derived, failed, derived})
    EXPECT_THAT(error_of([&] { result.download(); }), HasSubstr("index 77 is out of range"));
  EXPECT_NO_THROW(raise_all_failures());
}

TEST_P(Queued, AFailureThatNobodyCanReadIsRaisedOnceByItsThread) {
  const DeviceArray good = queue(on_host(inputs_for(6)));
  queue(on_host(inputs_for(6, 77))).ready.wait();
  std::jthread([&] { EXPECT_NO_THROW(good.download()); }).join();
  EXPECT_THAT(error_of([&] { good.download(); }),
              HasSubstr("earlier work has failed: gather 'lookup': index 77"));
  EXPECT_NO_THROW(good.download());
}

TEST_P(Queued, FillsTheCallersArraysWhereverTheyAre) {
  const std::vector<Array> inputs = inputs_for(9);
  const Array expected = evaluate_graph(layers(), inputs)[0];
  for (const DeviceArray& own :
       {allocator_->allocate(DType::f32, {9, 32}), DeviceArray{Array(DType::f32, {9, 32})}}) {
    program_->run(on_host(inputs), {.outputs = {own}});
    expect_close(own.download(), expected, 64);
  }
  EXPECT_EQ(error_of([&] {
              program_->run(on_host(inputs), {.outputs = {DeviceArray{Array(DType::f32, {9})}}});
            }),
            "output 'y' is f32[9, 32], but the array for it is f32[9]");
}

TEST_P(Queued, AStateOnTheHostIsUpdatedToo) {
  const std::unique_ptr<Program> program = load(graph_of(R"(
      %total = input() {donated_to = [0]} : f32[2]   %x = input() : f32[2]
      %next = add(%total, %x)   %twice = add(%next, %next)   output %next   output %twice)"));
  KeptState state(*program);
  const DeviceArray x{Array::of_reals(DType::f32, {2}, {1, 2})};
  for (int round = 0; round < 5; ++round)
    state.run({{}, x}, {.allocator = allocator_.get(), .waits = false, .keeps_outputs = true});
  EXPECT_EQ(state.get(0), Array::of_reals(DType::f32, {2}, {5, 10}));
}

TEST_P(Queued, ThreadsShareTheQueue) {
  std::vector<std::jthread> threads;
  for (int64_t rows = 3; rows < 7; ++rows) {
    threads.emplace_back([this, rows] {
      const std::vector<Array> inputs = inputs_for(rows * 100);
      const Array expected = evaluate_graph(layers(), inputs)[0];
      std::vector<DeviceArray> results(20);
      for (DeviceArray& result : results) result = queue(on_host(inputs));
      for (const DeviceArray& result : results) expect_close(result.download(), expected, 64);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Queued, testing::ValuesIn(all_configurations()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace turnout::test

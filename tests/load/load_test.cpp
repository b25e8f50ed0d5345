// Many threads and many runs. These are brief unless TURNOUT_FULL_LOAD is set.
#include <malloc.h>
#include <turnout/turnout.h>

#include <fstream>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "base/writing.h"
#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

bool is_full() { return std::getenv("TURNOUT_FULL_LOAD") != nullptr; }

constexpr int64_t width = 64;

/// Each element is `first` plus its row, so that sums in f32 are exact.
Array counting(int64_t rows, int64_t first) {
  Array array(DType::f32, {rows, width});
  auto* const elements = reinterpret_cast<float*>(array.bytes().data());
  for (int64_t row = 0; row < rows; ++row)
    std::fill_n(elements + (row * width), width, static_cast<float>(first + row));
  return array;
}

/// Whether row i holds `factor` times `first` + i.
bool holds_multiples(const Array& found, int64_t rows, int64_t first, int64_t factor) {
  bool is_right = found.extents().at(0) == rows;
  for (int64_t i = 0, count = found.size(); i < count; i += 7) {
    const int64_t row = i / (count / rows);
    is_right &= found.real(i) == static_cast<double>(factor * (first + row));
  }
  return is_right;
}

class Load : public Lazy {
 protected:
  /// It multiplies by 8 times the width, through a product and a loop of several kernels.
  Model model() const {
    write_file(folder_.path() / "model.tir", R"(turnout 1 symbol n from 1 graph {
      %x = input() : f32[n, 64] "x"
      %one = constant() {value = f32[1, 1] (1)}
      %ones = broadcast(%one) : f32[64, 64]
      %product = matmul(%x, %ones)
      %y = while(%product) {count = [3], body = graph {
        %state = input() : f32[n, 64]
        %most = reduce(%state) {axes = [1], combine = "maximum"}
        %spread = broadcast(%most) : f32[n, 64]
        %twice = add(%state, %spread)
        output %twice
      }}
      output %y "y" })");
    return turnout::load(folder_.path() / "model.tir", {.device = GetParam()});
  }

  TemporaryFolder folder_;
};

TEST_P(Load, EightThreadsShareAModelWhileEightTrace) {
  const Model shared = model();
  const Function doubled = jit([](const Tensors& in) { return Tensors{in[0] + in[0]}; });
  const Tensor weights = ones({width, width}).to(GetParam()) * 1;  // all race to compute it
  const Stopwatch clock;
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> wrong = 0;
  const auto work = [&](int64_t thread) {
    for (int64_t turn = 0; turn < 6 || clock.milliseconds() < (is_full() ? 60'000 : 1000); ++turn) {
      const int64_t rows = 2 + (((turn * 37) + thread) % 90);
      const int64_t first = (turn % 100) + (100 * thread);
      const Tensor x(counting(rows, first));
      Tensor y = x;
      if (thread < 8) {
        y = (turn % 3 == 0 ? shared.submit({{"x", x}}).get() : shared.run({{"x", x}})).at("y");
        if (turn % 50 == 0) shared.telemetry();
      } else if (turn % 2 == 0) {
        y = doubled({matmul(x.to(GetParam()), weights) * 4})[0];
      } else {
        const auto loss = [&](const Tensors& in) { return Tensors{sum(in[0] * in[0] * 4)}; };
        y = matmul(grad(loss)({x.to(GetParam())})[0], weights);
      }
      wrong += holds_multiples(y.array(), rows, first, 8 * width) ? 0 : 1;
      ++runs;
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t thread = 0; thread < 16; ++thread) threads.emplace_back(work, thread);
  }
  EXPECT_EQ(wrong, 0);
  fmt::print("{} runs\n", runs.load());
}

TEST_P(Load, EightThreadsEvaluateTracesThatOverlap) {
  constexpr int64_t rows = 4;
  const Tensor formula = arange(0, width, 1, DType::f32);  // which stays lazy for all of them
  const Tensor unpinned(counting(rows, 0));                // of which devices get copies
  // Each link may take over the memory of the one before it, once no thread holds that.
  std::mutex mutex;
  std::pair<Tensor, int64_t> latest(Tensor(counting(rows, 0)).to(GetParam()), 0);
  const auto next_link = [&] {
    const std::scoped_lock lock(mutex);
    if (latest.second == 100'000) latest = {latest.first - latest.second, 0};
    return latest = {latest.first + 1, latest.second + 1};
  };
  const Stopwatch clock;
  std::atomic<int64_t> wrong = 0;
  const auto work = [&](int64_t thread) {
    const OptionsScope scope([&](Options& options) {
      if (thread % 4 == 1) options.device = GetParam();
      if (thread % 4 == 2) options.device = "cpu," + GetParam();
      options.deterministic = thread == 7;
    });
    for (int64_t turn = 0; turn < 6 || clock.milliseconds() < (is_full() ? 30'000 : 1000); ++turn) {
      const auto [link, count] = next_link();
      const Tensor twice = link * 2 + (formula * 0);
      const Tensor local = unpinned + (turn % 100);
      if (turn % 2 == 0) eval({local, twice});
      wrong += holds_multiples(twice.array(), rows, count, 2) ? 0 : 1;
      wrong += holds_multiples(local.array(), rows, turn % 100, 1) ? 0 : 1;
      if (thread == 0 && turn % 50 == 5) telemetry();
      if (thread == 4 && turn % 2000 == 5) release_memory();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t thread = 0; thread < 8; ++thread) threads.emplace_back(work, thread);
  }
  EXPECT_EQ(wrong, 0);
}

/// The bytes that malloc has handed out, and those that are resident. A software Vulkan driver's
/// device memory is among them.
std::pair<int64_t, int64_t> host_bytes() {
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return {heap.uordblks + heap.hblkhd, resident * getpagesize()};
}

TEST_P(Load, ManyShapesLeaveMemoryFlat) {
  const Model shared = model();
  const int64_t shapes = is_full() ? 1000 : 40;
  const int64_t rounds = is_full() ? 100 : 12;
  const Tensor weights = ones({width, width}).to(GetParam());
  const auto measure_after = [&](int64_t count) {
    for (int64_t turn = 0; turn < count * shapes; ++turn) {
      const int64_t rows = 2 + (turn * 37 % shapes);
      const Tensor x(counting(rows, 1));
      EXPECT_TRUE(holds_multiples(shared.run({{"x", x}}).at("y").array(), rows, 1, 8 * width));
      EXPECT_TRUE(holds_multiples((matmul(x.to(GetParam()), weights) * 2).array(), rows, 1, 128));
    }
    const auto [heap, resident] = host_bytes();
    const MemoryUse tensors = memory_use(GetParam());
    const int64_t device =
        tensors.in_use + tensors.cached + shared.telemetry().peak_bytes.at(shared.device());
    fmt::print("{} bytes of heap, {} resident, {} on the device\n", heap, resident, device);
    return std::array{heap, resident, device};
  };
  const auto before = measure_after(2);
  const auto after = measure_after(rounds);
  constexpr int64_t noise = 256 << 10;
  EXPECT_LE(after[0], before[0] + noise);
  EXPECT_LE(after[1], before[1] + (32 * noise));
  EXPECT_LE(after[2], before[2] + noise);
}

INSTANTIATE_TEST_SUITE_P(, Load, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace turnout::test

// Short array programs in plain Turnout code. fused.py has the same ones for the peers, and runs
// this.
#include <turnout/turnout.h>

#include <CLI/App.hpp>
#include <algorithm>
#include <barrier>
#include <nlohmann/json.hpp>
#include <numbers>
#include <thread>

#include "base/stopwatch.h"
#include "tools/common/run_flags.h"

namespace turnout::tools {
namespace {

/// One call of a workload.
using Step = std::function<Tensor()>;

struct Inputs {
  std::string device;
  int64_t seed = 0;

  /// Numbers in [0, 1) from an integer hash, so that every side makes the same ones by itself.
  Tensor next(const Extents& shape, DType dtype = DType::f32) {
    Tensor x = arange(0, element_count(shape)) + Tensor(++seed * 7919).to(device);
    x = bitwise_and(bitwise_right_shift(x * (x + 12345) + x * 2654435761, 7), 0xffffff);
    x = reshape(astype(x, dtype) / (1 << 24), shape);
    eval({x});
    return x;
  }
  bool is_large() const { return device != "cpu"; }
  int64_t length() const { return 1 << (is_large() ? 28 : 24); }
};

Step chain(Inputs& in) {
  const Tensor x = in.next({in.length()}) * (4 * std::numbers::pi);
  eval({x});
  return [x] {
    Tensor y = sin(x) * exp(-x / 10);
    y = y * cos(x / 4) + 0.25 * y * y;
    return tanh(y) + 0.1 * y;
  };
}

Step image(Inputs& in) {
  return [x = in.next({in.is_large() ? 64 : 4, 2160, 3840})] {
    const Tensor centred = x - mean(x, Extents{1, 2}, true);
    const Tensor sigma = sqrt(mean(square(centred), Extents{1, 2}, true) + 1e-6);
    return mean(square(pow(maximum(1.0123 * centred / sigma - 0.02, 0), 1.8) - x));
  };
}

Step adamw(Inputs& in) {
  Tensors parameters = {in.next({in.length()})};
  const Tensor gradient = in.next({in.length()});
  return [=, optimizer = std::make_shared<optim::AdamW>()]() mutable {
    return (parameters = optimizer->step(parameters, {gradient}, true))[0];
  };
}

Step hvp(Inputs& in) {
  constexpr int64_t rows = 195000;
  const Tensor h = in.next({rows, 20, 20}, DType::f64);
  const Tensor x = in.next({rows, 13}, DType::f64);
  const Tensor g = in.next({rows, 13}, DType::f64);
  const Tensor v = in.next({44}, DType::f64);
  return [=] {
    const auto part = [](const Tensor& t, int64_t start, int64_t stop) {
      return t[{Ellipsis{}, Slice{start, stop}}];
    };
    const Extents across = {1};
    const Extents down = {0};
    const Tensor pv =
        concat({sum(x * part(v, 0, 13), across, true), sum(g * part(v, 13, 26), across, true),
                broadcast_to(part(v, 26, 44), {rows, 18})},
               1);
    const Tensor t = sum(h * expand_dims(pv, 1), Extents{2});
    return concat(
        {sum(x * part(t, 0, 1), down), sum(g * part(t, 1, 2), down), sum(part(t, 2, 20), down)});
  };
}

Step tiny(Inputs& in) {
  return [x = in.next({4}), y = in.next({4})] {
    return tanh((x * y + x) * (x - y) - y * 2) * x + y / 3;
  };
}

void measure(const Step& step, double seconds) {
  const Stopwatch compile;
  const int64_t launched = statistics().launches;
  nlohmann::ordered_json report;
  {
    const Tensor first = step();
    eval({first});
    report = {{"compile_ms", compile.milliseconds()},
              {"kernels", statistics().launches - launched}};
    const Array sample = reshape(first, {-1})[{Slice{.step = (first.size() / 1000) + 1}}].array();
    for (int64_t i = 0; i < sample.size(); ++i) report["sample"].push_back(sample.real(i));
  }

  for (int i = 0; i < 5; ++i) eval({step()});
  std::vector<double> times;
  for (const Stopwatch total; times.size() < 5 || total.milliseconds() < seconds * 1e3;) {
    const Stopwatch one;
    eval({step()});
    times.push_back(one.milliseconds());
  }
  std::ranges::sort(times);
  report["median_ms"] = times[times.size() / 2];
  fmt::print("{}\n", report.dump());
}

/// Evaluations a second of `count` threads together, each with inputs of its own.
double rate_of(int count, Step (*workload)(Inputs&), const Inputs& inputs, double seconds) {
  std::atomic<double> rate = 0;
  std::barrier start(count);
  const auto work = [&, own = inputs]() mutable {
    const Step step = workload(own);
    for (int i = 0; i < 100; ++i) eval({step()});
    start.arrive_and_wait();
    const Stopwatch clock;
    double done = 0;
    for (; clock.milliseconds() < seconds * 1e3; ++done) eval({step()});
    rate += done / clock.milliseconds() * 1e3;
  };
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(work);
  }
  return rate;
}

/// The counts take turns, and each has the median of its turns.
void measure_threads(const std::vector<int>& counts, Step (*workload)(Inputs&),
                     const Inputs& inputs, double seconds) {
  constexpr int rounds = 5;
  Inputs first = inputs;
  eval({workload(first)()});  // so that any error is this thread's
  std::map<int, std::vector<double>> rates;
  for (int round = 0; round < rounds; ++round) {
    for (const int count : counts)
      rates[count].push_back(rate_of(count, workload, inputs, seconds / rounds));
  }
  nlohmann::ordered_json report;
  for (auto& [count, own] : rates) {
    std::ranges::sort(own);
    report.push_back({{"threads", count},
                      {"evaluations_a_second", own[own.size() / 2]},
                      {"ratio", own[own.size() / 2] / rates.begin()->second[rounds / 2]}});
  }
  fmt::print("{}\n", report.dump());
}

}  // namespace
}  // namespace turnout::tools

int main(int argc, char** argv) {
  using namespace turnout::tools;
  const std::map<std::string, Step (*)(Inputs&)> workloads = {{"chain", chain},
                                                              {"image", image},
                                                              {"adamw", adamw},
                                                              {"hvp", turnout::tools::hvp},
                                                              {"tiny", tiny}};
  std::string name;
  Inputs inputs{"cpu"};
  double seconds = 1;
  std::vector<int> threads;
  return run_program(
      "turnout-bench-arrays", "Times one array workload, and prints JSON.", argc, argv,
      [&](CLI::App& app) {
        app.add_option("WORKLOAD", name)->required()->check([&](const std::string& given) {
          return workloads.contains(given) ? "" : "no such workload";
        });
        app.add_option("--device", inputs.device);
        app.add_option("--seconds", seconds);
        app.add_option("--threads", threads, "Compares the rates of so many threads, as in 1,2,4")
            ->delimiter(',');
        add_verbose_flag(app);
        app.callback([&] {
          if (threads.empty()) return measure(workloads.at(name)(inputs), seconds);
          if (std::ranges::min(threads) < 1)
            turnout::fail(turnout::ErrorCode::invalid_argument, "--threads takes counts from 1");
          measure_threads(threads, workloads.at(name), inputs, seconds);
        });
      });
}

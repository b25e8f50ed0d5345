#include <algorithm>
#include <fstream>

#include "base/stopwatch.h"
#include "planner/measure/probe.h"
#include "tools/cli/commands.h"
#include "tools/common/json.h"

namespace turnout::tools {
namespace {

int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes * 1024;
  }
  fail(ErrorCode::io, "cannot read the peak memory from /proc/self/status");
}

/// The time for each of `count` requests that are all submitted at once.
double stream(const Program& program, std::span<const Array> inputs, int count) {
  const auto time = [&](int requests) {
    const Stopwatch clock;
    std::vector<std::future<void>> results;
    for (int i = 0; i < requests; ++i)
      results.push_back(program.submit([&] { program.run(inputs); }));
    for (const auto& result : results) result.wait();
    for (auto& result : results) result.get();
    return clock.milliseconds() / requests;
  };
  time(8);  // each request that runs beside others records its own commands
  return time(count);
}

Probe compile_resident(const ModelFlags& model) {
  if (model.is_plan())
    fail(ErrorCode::invalid_argument, "{}: --resident needs a model, not a plan", model.path);
  const std::vector<Destination> destinations = model.destinations();
  if (destinations.size() != 1)
    fail(ErrorCode::invalid_argument, "--resident needs --device to name one device");
  return {model.read_graph(), destinations[0], model.options()};
}

/// With `resident`, that holds the `program`.
Json measure(const Program& program, const std::optional<Probe>& resident,
             std::span<const Array> inputs, const BenchFlags& flags) {
  std::vector<DeviceArray> placed;
  for (const Array& input : inputs)
    placed.push_back(resident ? resident->place(input) : DeviceArray{input});
  const auto run = [&] { resident ? resident->run(placed) : program.run(placed, {}); };
  const Stopwatch first;
  run();
  const double first_ms = first.milliseconds();
  if (!resident) program.warm_up(placed);
  for (const Stopwatch warm_up; warm_up.milliseconds() < flags.seconds * 100;) run();
  std::vector<double> times;
  for (const Stopwatch total; times.size() < 5 || total.milliseconds() < flags.seconds * 1e3;) {
    const Stopwatch one;
    run();
    times.push_back(one.milliseconds());
  }
  std::ranges::sort(times);

  const SymbolValues symbols = bind_symbols(program.plan(), inputs);
  const Route& route = resident ? program.main_route() : program.route_for(inputs);
  Json result = {{"median_ms", times[times.size() / 2]},
                 {"min_ms", times.front()},
                 {"first_ms", first_ms},
                 {"route", route.name},
                 {"predicted_ms", predict_nanoseconds(program.plan(), route.steps, symbols) / 1e6},
                 {"kernels", std::ranges::count_if(route.steps, [&](const Plan::Step& step) {
                    return step.launches() && step.tasks.evaluate(symbols) > 0;
                  })}};
  for (const Array& input : inputs) result["inputs"].push_back(to_string(input.type()));
  if (flags.requests > 0) result["streamed_ms"] = stream(program, inputs, flags.requests);
  if (!flags.steps) return result;
  for (const auto& [step, microseconds, work] : program.time_steps(inputs)) {
    result["steps"].push_back({{"node", step->node},
                               {"kernel", label_of(*step)},
                               {"us", microseconds},
                               {"operations", work}});
  }
  return result;
}

}  // namespace

void bench(const ModelFlags& model, const BenchFlags& flags) {
  InputFlags first = flags.inputs;
  if (first.archives.size() > 1) first.archives.resize(1);
  const ModelFlags given = model.given(first);
  const Stopwatch clock;
  const std::optional<Probe> resident =
      flags.resident ? std::optional(compile_resident(given)) : std::nullopt;
  const LoadedModel loaded =
      resident ? LoadedModel{nullptr, resident->compiled_kernels()} : given.load();
  const double compile_ms = clock.milliseconds();
  const Program& program = resident ? resident->program() : *loaded.program;

  // Each archive is one set of inputs, and `--input` adds to them all.
  Json runs;
  for (std::size_t i = 0; i < std::max<std::size_t>(flags.inputs.archives.size(), 1); ++i) {
    InputFlags set = flags.inputs;
    if (!set.archives.empty()) set.archives = {flags.inputs.archives[i]};
    runs.push_back(measure(program, resident, set.read_or_draw(program.plan().inputs), flags));
  }
  const Telemetry telemetry = program.recorder().read();
  const std::set<int>& used = program.main_route().devices;
  const Device& device = *program.devices()[used.empty() ? 0 : *used.rbegin()];
  const Json report = {{"median_ms", runs[0]["median_ms"]},
                       {"compile_ms", compile_ms},
                       {"peak_bytes", peak_resident_bytes()},
                       {"kernels", runs[0]["kernels"]},
                       {"compiled_kernels", loaded.compiled_kernels},
                       {"device", runs[0]["route"]},
                       {"device_bytes", device.allocated_bytes()},
                       {"peak_bytes_by_device", telemetry.peak_bytes},
                       {"runs", runs}};
  fmt::print("{}\n", to_text(report));
}

}  // namespace turnout::tools

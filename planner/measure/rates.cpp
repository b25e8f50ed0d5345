#include "planner/measure/rates.h"

#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "ir/builder.h"
#include "planner/measure/probe.h"
#include "planner/selection/cost.h"

namespace turnout {
namespace {

using Side = Probe::Side;

constexpr int64_t kibibyte = 1 << 10;
constexpr int64_t mebibyte = 1 << 20;
constexpr int64_t tiny_bytes = 16;

/// Reads a vector and writes one.
Graph stream_graph(const Size& count) {
  Graph graph;
  GraphBuilder b(graph);
  graph.add_output("y", b.apply(Op::add, b.input("x", {DType::f32, {count}}), 1.0));
  return graph;
}

Graph product_graph(DType dtype, int64_t rows, int64_t width) {
  Graph graph;
  GraphBuilder b(graph);
  const Value left = b.input("x", {dtype, {rows, width}});
  graph.add_output("y", b.matmul(left, b.constant(filler_array(dtype, {width, width}))));
  return graph;
}

double last_rate(const Curve& curve) {
  return static_cast<double>(curve.back().bytes) / curve.back().seconds;
}

/// Noise can only have lengthened a time, so a sample that is slower than a larger one is too slow.
Curve without_dips(Curve curve) {
  constexpr double resolution = 1e-9;
  for (std::size_t i = curve.size(); i-- > 0;) {
    if (i + 1 < curve.size()) curve[i].seconds = std::min(curve[i].seconds, curve[i + 1].seconds);
    curve[i].seconds = std::max(curve[i].seconds, resolution);
  }
  return curve;
}

class RateMeter {
 public:
  RateMeter(const std::shared_ptr<Device>& device, Effort effort)
      : is_quick_(effort == Effort::quick),
        is_cpu_(device->info().backend == Backend::cpu),
        is_software_(device->info().software),
        matmul_(BindingTable::built_in().named(
            fmt::format("{}.matmul", name_of(device->info().backend)))),
        destination_(forcing({device->info().name, device->target(), {}, device}, matmul_,
                             BindingTable::built_in())),
        rows_((is_cpu_ ? 192 : 256) * int64_t{device->target().limits.units}),
        width_(is_software_ ? 64 : 512) {
    const Size count(
        Symbol{.name = "n", .bounds = {4, 1 << 28}, .multiple = 4, .typical = 1 << 22});
    const auto stream = [&](std::optional<Probe>& probe, Side inputs, Side outputs) {
      probe.emplace(stream_graph(count), destination_, CompileOptions{}, inputs, outputs);
    };
    const auto product = [&](std::optional<Probe>& probe, DType dtype) {
      const std::string_view feature = destination_.target.feature_for(dtype);
      if (feature.empty() || destination_.target.has(feature))
        probe.emplace(product_graph(dtype, rows_, width_), destination_, CompileOptions{});
    };
    const std::vector<std::function<void()>> builders = {
        [&] { product(narrow_, DType::f32); },
        [&] { product(wide_, DType::f64); },
        [&] { load_matrix_product(); },
        [&] {
          tiny_.emplace(stream_graph(tiny_bytes / 4), destination_, CompileOptions{}, Side::device,
                        is_cpu_ ? Side::host : Side::device);
        },
        [&] { stream(resident_, Side::device, Side::device); },
        [&] {
          if (!is_cpu_) stream(downloading_, Side::device, Side::host);
        },
        [&] {
          if (!is_cpu_) stream(uploading_, Side::host, Side::device);
        }};
    parallel_for(builders.size(), [&](std::size_t i) { builders[i](); });
  }

  /// Each call measures again, and answers from the least times so far.
  Rates measure() {
    Rates rates = destination_.target.rates;
    measure_latencies(rates);
    measure_curves(rates);
    rates.operations_per_second = arithmetic_rate(compiled(narrow_), matmul_, DType::f32, width_);
    const auto share = [&](const Probe& probe, const Contract& contract, DType dtype,
                           int64_t width) {
      return arithmetic_rate(probe, contract, dtype, width) / rates.operations_per_second;
    };
    rates.wide_share = wide_ ? share(*wide_, matmul_, DType::f64, width_) : 0.5;
    if (matrices_)
      rates.matrix_share = share(*matrices_, matrix_contract(), DType::f16, 4 * width_);
    return rates;
  }

 private:
  const Contract& matrix_contract() const {
    return BindingTable::built_in().named(matmul_.name + "_matrix_columns");
  }

  void load_matrix_product() {
    const Target& target = destination_.target;
    if (is_cpu_ || is_software_ || !target.has(matrix_feature(DType::f16, target.limits.matrices)))
      return;
    matrices_.emplace(product_graph(DType::f16, rows_, 4 * width_),
                      forcing(destination_, matrix_contract(), BindingTable::built_in()),
                      CompileOptions{});
  }

  double keep_least(const void* what, int64_t size, double seconds) {
    double& least = least_.try_emplace({what, size}, seconds).first->second;
    return least = std::min(least, seconds);
  }

  static const Probe& compiled(const std::optional<Probe>& probe) {
    if (!probe) fail(ErrorCode::internal, "a probe was not compiled");
    return *probe;
  }

  double budget() const { return is_quick_ ? 0.003 : 0.01; }

  double time(const std::optional<Probe>& probe, const DeviceArray& input) {
    return keep_least(&probe, input.array.size(), compiled(probe).seconds({&input, 1}, budget()));
  }

  /// The start of one large block, which spares filling a new one for each size.
  Array on_host(int64_t bytes) {
    if (std::cmp_less(block_.bytes().size(), bytes))
      block_ = filler_array(DType::f32, {std::max(bytes, largest_link_bytes()) / 4});
    return {DType::f32, {bytes / 4}, block_.bytes().slice(0, bytes)};
  }

  DeviceArray on_device(int64_t bytes) {
    if (is_cpu_) return {on_host(bytes)};
    // A GPU is as fast on any values, and uploading would take longer than all the rest.
    return std::make_shared<Allocator>(destination_.device)->allocate(DType::f32, {bytes / 4});
  }

  int64_t largest_link_bytes() const {
    if (is_software_) return (is_quick_ ? 2 : 16) * mebibyte;
    return (is_quick_ ? 32 : 256) * mebibyte;
  }

  void measure_latencies(Rates& rates) {
    const Array tiny = on_host(tiny_bytes);
    empty_run_ = time(resident_, on_device(tiny_bytes));
    // Sizes that are not fixed take time to work out, which most runs do not spend.
    const Program& program = compiled(tiny_).program();
    const double whole_run =
        is_cpu_ ? keep_least(&program, 0, least_seconds([&] { program.run({&tiny, 1}); }, budget()))
                : time(tiny_, on_device(tiny_bytes));
    rates.launch_seconds = launch_seconds();
    rates.link_seconds = std::max(whole_run - rates.launch_seconds, 0.0);
  }

  /// What one more kernel adds to a chain, each of which waits for the one before.
  double launch_seconds() {
    const Program& program = compiled(resident_).program();
    const Plan& plan = program.plan();
    const Plan::Step& step = *std::ranges::find_if(plan.steps, &Plan::Step::launches);
    Device& device = *destination_.device;
    const std::unique_ptr<Module> module =
        device.load(plan.code[step.code].bytes, plan.code[step.code].traits);
    const std::unique_ptr<Memory> memory = device.allocate(tiny_bytes, Access::device_only);
    device.upload(*memory, 0, on_host(tiny_bytes).bytes());
    Command command{.module = module.get(), .group_size = step.group_size};
    for (const Plan::Argument& argument : step.arguments) {
      command.arguments.push_back({argument.buffer < 0 ? nullptr : memory.get(),
                                   argument.value.evaluate({{"n", tiny_bytes / 4}})});
    }
    const auto chain = [&](int length) {
      const std::unique_ptr<Recording> recording = device.record(std::vector(length, command));
      return keep_least(&step, length, least_seconds([&] { device.run(*recording); }, budget()));
    };
    constexpr int length = 64;
    const double whole = chain(length);
    return std::max((whole - chain(1)) / (length - 1), whole / (4 * length));
  }

  void measure_curves(Rates& rates) {
    const int64_t largest_bytes =
        is_cpu_ || is_software_ ? largest_link_bytes() : (is_quick_ ? 128 : 256) * mebibyte;
    for (const int64_t bytes : {tiny_bytes, 16 * kibibyte, 128 * kibibyte, 448 * kibibyte, mebibyte,
                                2 * mebibyte, 4 * mebibyte, 8 * mebibyte, 16 * mebibyte,
                                32 * mebibyte, 128 * mebibyte, 256 * mebibyte}) {
      if (bytes > largest_bytes) break;
      compiled(resident_).release_results();
      const DeviceArray input = on_device(bytes);
      const double resident = time(resident_, input);
      if (bytes != tiny_bytes) rates.memory.push_back({2 * bytes, resident - empty_run_});
      if (bytes > largest_link_bytes() || is_cpu_) continue;
      const double more = std::max(time(downloading_, input) - resident, 0.0);

      rates.download.push_back({bytes, more});
      rates.upload.push_back({bytes, time(uploading_, {on_host(bytes)}) - resident});
    }
    for (Curve* curve : {&rates.memory, &rates.upload, &rates.download})
      *curve = without_dips(std::move(*curve));
    rates.bytes_per_second = last_rate(rates.memory);
    if (!is_cpu_)
      rates.link_bytes_per_second =
          2 / (1 / last_rate(rates.upload) + 1 / last_rate(rates.download));
  }

  /// The rate at which the contract of the generated matmul predicts the time that it takes.
  double arithmetic_rate(const Probe& probe, const Contract& contract, DType dtype, int64_t width) {
    const DeviceArray input =
        is_cpu_ ? probe.filler(dtype, {rows_, width})
                : on_device(rows_ * width * byte_width(dtype)).viewed_as(dtype, {rows_, width});
    const double whole = keep_least(&probe, 0, probe.seconds({&input, 1}, budget()));
    constexpr double trial_rate = 1e9;
    Destination trial = destination_;
    trial.target.rates = {
        .operations_per_second = trial_rate, .bytes_per_second = 1e12, .wide_share = 1};
    Facts facts = {{"batches", 1},           {"rows", rows_},
                   {"columns", width},       {"depth", width},
                   {"input_bytes", 0},       {"output_bytes", 0},
                   {"scalar_operations", 0}, {"element_bytes", byte_width(dtype)}};
    // Only its multiplications count, whatever else the contract asks about.
    for (const Size& formula : {contract.operations, contract.bytes})
      formula.for_each_symbol([&](const Symbol& fact) { facts.emplace(fact.name, 0); });
    const double predicted =
        1e-9 * static_cast<double>(price_kernel(contract, facts, trial).value());
    return trial_rate * predicted / std::max(whole - empty_run_, whole / 2);
  }

  bool is_quick_, is_cpu_, is_software_;
  const Contract& matmul_;
  Destination destination_;
  int64_t rows_, width_;
  std::optional<Probe> tiny_, resident_, uploading_, downloading_, narrow_, wide_, matrices_;
  Array block_;
  double empty_run_ = 0;
  std::map<std::pair<const void*, int64_t>, double> least_;
};

}  // namespace

Rates measure_rates(const std::shared_ptr<Device>& device, Effort effort) {
  RateMeter meter(device, effort);
  // Rounds spread each measurement over time, and so outlast a burst of other work.
  for (int round = 1; effort == Effort::thorough && round < 4; ++round) meter.measure();
  return meter.measure();
}

}  // namespace turnout

#include "tests/support/support.h"

#include <cmath>
#include <random>

#include "ir/reference.h"
#include "ir/text.h"
#include "planner/audit/values.h"
#include "planner/compile.h"
#include "planner/measure/probe.h"

namespace turnout::test {
namespace {

double epsilon_of(DType dtype) {
  if (dtype == DType::f64) return 0x1p-52;
  if (dtype == DType::f32) return 0x1p-23;
  // Half types compute in f32 and round only when they are stored.
  return (dtype == DType::f16 ? 0x1p-10 : 0x1p-7) / 8;
}

/// Opening a GPU takes longer than most tests do, so each is opened once.
class Devices : public testing::Environment {
 public:
  static std::map<std::string, std::shared_ptr<Device>>& open() {
    static std::map<std::string, std::shared_ptr<Device>> devices;
    return devices;
  }
  void TearDown() override { open().clear(); }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): how GoogleTest registers an environment
[[maybe_unused]] const auto* const devices = testing::AddGlobalTestEnvironment(new Devices);

}  // namespace

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

Graph graph_of(std::string_view body) {
  return parse_graph(fmt::format("turnout 1 symbol n symbol m symbol k graph {{ {} }}", body));
}

std::string outline(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::fused) {
      names.push_back(fmt::format("({})", outline(node.body())));
    } else if (!is_view(node.op) && info(node.op).op_class != OpClass::source) {
      names.emplace_back(info(node.op).name);
    }
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::vector<Array> random_inputs(const Graph& graph, const SymbolValues& sizes) {
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  std::normal_distribution<double> normal;
  std::vector<Array> arrays;
  for (const auto& [name, type] : graph.input_ports()) {
    if (is_quantized(type.dtype)) {
      arrays.push_back(audit::random_blocks(type.dtype, evaluate(type.shape, sizes)));
      continue;
    }
    Array array = arrays.emplace_back(type.dtype, evaluate(type.shape, sizes)).parts();
    std::uniform_int_distribution<int> digit(is_signed(array.dtype()) ? -9 : 0,
                                             type.dtype == DType::boolean ? 1 : 9);
    for (int64_t i = 0, count = array.size(); i < count; ++i) {
      array.set_real(i, is_float(array.dtype()) ? normal(generator) : digit(generator));
    }
  }
  return arrays;
}

void expect_close(const Array& found, const Array& expected, double roundings) {
  ASSERT_EQ(to_string(found.type()), to_string(expected.type()));
  if (is_pair(expected.dtype())) return expect_close(found.parts(), expected.parts(), roundings);
  if (is_float8(expected.dtype())) {
    EXPECT_TRUE(found == expected);
    return;
  }
  const int64_t count = expected.size();
  const bool exact = !is_float(expected.dtype());
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(expected.real(i))) largest = std::max(largest, std::abs(expected.real(i)));
  }
  const double tolerance = roundings * epsilon_of(expected.dtype()) * largest;
  for (int64_t i = 0; i < count; ++i) {
    const double a = found.real(i);
    const double b = expected.real(i);
    if (exact ? found.integer(i) == expected.integer(i)
              : a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance) {
      continue;
    }
    FAIL() << fmt::format("element {} of {} is {}, expected {}", i, to_string(found.type()), a, b);
  }
}

void expect_all_close(const std::vector<Array>& found, const std::vector<Array>& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    SCOPED_TRACE(fmt::format("output {}", i));
    expect_close(found[i], expected[i]);
  }
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "turnout-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail(ErrorCode::io, "cannot make a temporary folder");
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

const std::vector<Configuration>& all_configurations() {
  static const std::vector<Configuration> configurations = {
      {"cpu", "cpu"},
      {"cpu_avx2", "cpu:x86-64-v3"},
      {"vulkan", "vulkan"},
      {"vulkan_cramped", "vulkan", true},
      {"cuda", "cuda"},
      {"cuda_cramped", "cuda", true},
      {"cuda_libraries", "cuda", false, true},
      {"cuda_oldest", "cuda"},
  };
  return configurations;
}

void PrintTo(const Configuration& configuration, std::ostream* stream) {
  *stream << configuration.name;
}

void DeviceTest::open(const Configuration& configuration) {
  std::shared_ptr<Device>& device = Devices::open()[configuration.name];
  try {
    if (!device) device = open_device(configuration.device);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::device_unavailable) throw;
    GTEST_SKIP() << error.what();
  }
  device_ = device;
  // Any GPU runs the PTX of an earlier one.
  if (configuration.name == "cuda_oldest")
    device->target() = cuda_target(oldest_capability, device->target().limits.units);
  if (configuration.cramped) {
    Limits& limits = device->target().limits;
    limits.max_groups = 7;
    if (device->target().has("wide_index")) limits.max_narrow_index = 0;
    limits.units = 1000;
    limits.max_block_bytes = 1 << 14;
    // What the device then does is what older or plainer ones do.
    for (const char* feature : {warpgroup_feature, cluster_feature, fused_feature, atomics_feature,
                                "shuffles", "large_groups"})
      device->target().features.erase(feature);
    if (device->info().backend == Backend::vulkan) {
      // That leaves the least that Vulkan promises, which the kernels for matrix units exceed.
      std::erase_if(device->target().features, [](const std::string& feature) {
        return feature == "medium_groups" || feature.find("_matrices") != std::string::npos;
      });
    }
    limits.max_submission_nanoseconds = 3000;
  }
  std::vector<Contract> contracts = options_.bindings.contracts();
  for (Contract& contract : contracts) {
    if (!contract.fuses_epilogue) contract.launches = configuration.libraries ? -1e9 : 1e9;
  }
  options_.bindings.add(std::move(contracts));
}

std::unique_ptr<Program> DeviceTest::load(const Graph& graph) const {
  Destination destination{device_->info().name, device_->target()};
  destination.tunings.trial = schedule_;
  Plan plan = compile(graph, {&destination, 1}, options_).plan;
  std::vector<std::shared_ptr<Device>> used = devices_for(plan, {&device_, 1});
  return std::make_unique<Program>(std::move(plan), std::move(used));
}

void DeviceTest::check_schedules(const Graph& graph, std::string_view entry, std::size_t step) {
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> expected = evaluate_graph(graph, inputs);
  int tried = 0;
  for (const Contract& contract : options_.bindings.contracts()) {
    if (contract.entry != entry || contract.backend != device_->info().backend) continue;
    const std::vector<std::string> schedules =
        candidate_schedules(graph, contract, {device_->info().name, device_->target()}, options_);
    for (std::size_t i = 0; i < schedules.size(); i += step, ++tried) {
      SCOPED_TRACE(schedule_ = schedules[i]);
      expect_all_close(load(graph)->run(inputs), expected);
    }
  }
  schedule_.clear();
  EXPECT_GT(tried, 0) << entry << " generates nothing for it";
}

void DeviceTest::check(const Graph& graph, const std::vector<SymbolValues>& sizes) const {
  const std::unique_ptr<Program> program = load(graph);
  for (const SymbolValues& values : sizes) {
    std::string where = "sizes:";
    for (const auto& [name, value] : values) where += fmt::format(" {}={}", name, value);
    SCOPED_TRACE(where);
    const std::vector<Array> inputs = random_inputs(graph, values);
    expect_all_close(program->run(inputs), evaluate_graph(graph, inputs));
  }
}

}  // namespace turnout::test

#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>

#include "backends/cuda/cuda_device.h"
#include "backends/vulkan/vulkan_device.h"
#include "executor/program.h"
#include "ir/graph.h"
#include "planner/options.h"

namespace turnout::test {

/// The message of the Error that `action` throws, or a remark that it throws none.
std::string error_of(const std::function<void()>& action);

/// Parses the body of a text graph, with the symbols n, m and k declared.
Graph graph_of(std::string_view body);
/// The operations of `graph` in order, views and sources aside. A fused node shows its body.
std::string outline(const Graph& graph);

/// Floats are normal, and integers lie in -9..9 (0..9 without a sign). The same on every call.
std::vector<Array> random_inputs(const Graph& graph, const SymbolValues& sizes = {});

/// Floats must agree within `roundings` times the type's epsilon times the largest expected
/// magnitude. NaNs, infinities and every other type must match exactly.
void expect_close(const Array& found, const Array& expected, double roundings = 16);
void expect_all_close(const std::vector<Array>& found, const std::vector<Array>& expected);

/// A new empty folder, removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// A device, and a way of compiling for it.
struct Configuration {
  std::string name;
  std::string device;
  /// Sets the device's limits so low that grids fold, indices widen and every depth is split.
  bool cramped = false;
  /// Makes the vendor libraries the cheapest routes.
  bool libraries = false;
};

const std::vector<Configuration>& all_configurations();
void PrintTo(const Configuration& configuration, std::ostream* stream);

/// Skips the test, saying why, where the device is absent.
class DeviceTest : public testing::Test {
 protected:
  void open(const Configuration& configuration);
  std::unique_ptr<Program> load(const Graph& graph) const;
  /// Compiles, runs on random inputs, and compares with the reference.
  /// Checks `graph` in every `step`th schedule of the kernels that `entry` generates for it.
  void check_schedules(const Graph& graph, std::string_view entry, std::size_t step = 1);
  void check(const Graph& graph, const std::vector<SymbolValues>& sizes = {{}}) const;

  std::shared_ptr<Device> device_;
  CompileOptions options_;
  std::string schedule_;  // that kernels take where it is valid
};

class OnEachDevice : public DeviceTest, public testing::WithParamInterface<Configuration> {
 protected:
  void SetUp() override { open(GetParam()); }
};

}  // namespace turnout::test

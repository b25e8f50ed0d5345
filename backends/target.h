#pragma once

#include <set>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/dtype.h"
#include "base/error.h"

namespace turnout {

/// The product that a GPU's matrix units compute in one step, and the threads that share it.
struct MatrixShape {
  int rows = 16, columns = 16, depth = 16;
  int threads = 32;
  bool operator==(const MatrixShape&) const = default;
};

/// What the schedules may assume of a device. Tests lower these to reach the rare paths.
struct Limits {
  int vector_bytes = 16;
  int vector_registers = 32;
  /// Threads of a CPU, or multiprocessors of a GPU.
  int units = 1;
  /// Along one axis of a grid.
  int64_t max_groups = 65535;
  /// The most elements that a GPU kernel addresses with 32-bit indices.
  int64_t max_narrow_index = (int64_t{1} << 31) - (int64_t{1} << 20);
  /// The loop passes after which a driver abandons a thread; 0 where it never does.
  int64_t max_loop_passes = 0;
  /// The most predicted work in one Vulkan submission. Drivers reset a GPU after about two seconds.
  int64_t max_submission_nanoseconds = 100'000'000;
  /// The most bytes that one allocation gives.
  int64_t max_block_bytes = int64_t{1} << 62;
  /// It holds where the target has a `matrix_feature` for it.
  MatrixShape matrices;
};

/// How long a count of bytes took.
struct Sample {
  int64_t bytes;
  double seconds;
  bool operator==(const Sample&) const = default;
};

/// Samples of growing size and time. No single rate describes both caches and memory.
using Curve = std::vector<Sample>;

/// What the planner prices routes with. They are nominal until the device has been calibrated.
struct Rates {
  double operations_per_second = 0;
  double bytes_per_second = 0;
  double launch_seconds = 0;
  /// To or from the host.
  double link_bytes_per_second = 0;
  /// Handing steps to the device, and waiting for them.
  double link_seconds = 0;

  /// Of 64-bit types, as a share of `operations_per_second`.
  double wide_share = 0.5;
  /// The same for half types on the matrix units.
  double matrix_share = 1;

  /// Where they have samples, these replace `bytes_per_second` and `link_bytes_per_second`.
  Curve memory, upload, download;

  bool operator==(const Rates&) const = default;
};

/// All that the compiler knows of a device. It needs no such device to be present.
struct Target {
  Backend backend = Backend::cpu;
  /// As in x86-64-v3, armv8-a, spirv-1.5 or sm_90.
  std::string architecture;
  /// Instruction sets, libraries, `wide_index` for 64-bit indices on a GPU, and the element types
  /// that Vulkan leaves optional.
  std::set<std::string, std::less<>> features;
  Limits limits;
  Rates rates;

  const BackendDescriptor& descriptor() const { return descriptor_of(backend); }
  /// Takes away the features that stand for vendor libraries.
  void drop_libraries();
  bool has(std::string_view feature) const { return features.contains(feature); }
  /// The feature that `dtype` needs on this backend; empty if it needs none.
  std::string_view feature_for(DType dtype) const;
};

/// `architecture` is x86-64-v3, x86-64-v4 or armv8-a, and any extensions, as in x86-64-v4+vnni.
Target cpu_target(std::string_view architecture, int threads);
/// What the GPU backends start from.
Target gpu_target(Backend backend, std::string architecture, int units, double launch_seconds);
/// The feature that stands for matrix units of this shape, for a half type with sums in f32.
std::string matrix_feature(DType dtype, const MatrixShape& shape = {});
/// The feature that stands for PTX's wgmma, which sm_90 alone has.
constexpr const char* warpgroup_feature = "warpgroup_matrices";
/// The feature that stands for Vulkan's matrices of any size, which a whole group multiplies.
constexpr const char* group_matrices_feature = "group_matrices";
/// The feature that stands for groups of threads that reach one another's shared memory.
constexpr const char* cluster_feature = "clusters";
/// The feature that stands for atomic sums of f32 and of 64-bit integers.
constexpr const char* atomics_feature = "atomics";
/// The feature of a Vulkan driver that is known to fuse a multiply-add, and to divide f64 as IEEE
/// 754 says. Vulkan promises neither.
constexpr const char* fused_feature = "fused_multiply_add";
/// 90 for sm_90, and 0 for an architecture of another backend.
int capability_of(std::string_view architecture);

}  // namespace turnout

#include <charconv>

#include "backends/cuda/cuda_device.h"

namespace turnout {
namespace {

constexpr std::array examples = {"cuda:sm_80", "cuda:sm_90"};

std::optional<Target> find_target(std::string_view name) {
  constexpr std::string_view prefix = "cuda:sm_";
  if (!name.starts_with(prefix)) return std::nullopt;
  int capability = 0;
  const char* end = std::from_chars(name.begin() + prefix.size(), name.end(), capability).ptr;
  const bool is_exact = name == "cuda:sm_90a";
  if ((end != name.end() && !is_exact) || capability < oldest_capability || capability >= 1000)
    return std::nullopt;
  Target target = cuda_target(capability);
  if (!is_exact) target.features.erase(warpgroup_feature);  // later GPUs lack it
  target.features.insert(cuda_libraries.begin(), cuda_libraries.end());
  return target;
}

}  // namespace

Target cuda_target(int capability, int multiprocessors) {
  Target target =
      gpu_target(Backend::cuda, fmt::format("sm_{}", capability), multiprocessors, 2e-6);
  target.limits.max_groups = (int64_t{1} << 31) - 1;
  target.rates.matrix_share = 14;
  target.features.insert({"shuffles", "large_groups"});
  if (capability >= 60) target.features.insert(atomics_feature);
  if (capability >= 61) target.features.insert("byte_products");
  if (capability >= 90) target.features.insert({"early_launch", cluster_feature});
  if (capability == 90) target.features.insert(warpgroup_feature);
  if (capability >= 80)
    target.features.insert({matrix_feature(DType::f16), matrix_feature(DType::bf16)});
  return target;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit
constinit const BackendDescriptor cuda::descriptor = {
    .name = "cuda",
    .reach = BackendDescriptor::Reach::vendor,
    .code = CodeFormat::ptx,
    .list = list,
    .open = [](std::optional<std::string_view> detail, int) { return open(device_number(detail)); },
    .find_target = find_target,
    .target_form = "cuda:sm_NN",
    .target_examples = examples,
    .libraries = cuda_libraries,
    .visibility_variable = "CUDA_VISIBLE_DEVICES",
    .driver_prefix = "NVIDIA",
    .dlpack_device = 2,
    .copies_between_peers = true,
    .shared_bytes = 48 << 10,
    .most_user_threads = 1024,
    .most_lanes = 8,
    .matrices = MatrixAccess::fragments,
};

}  // namespace turnout

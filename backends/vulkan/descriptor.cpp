#include "backends/vulkan/vulkan_device.h"

namespace turnout {

Target vulkan_target(int multiprocessors) {
  Target target = gpu_target(Backend::vulkan, "spirv-1.5", multiprocessors, 5e-6);
  target.rates.matrix_share = 6;
  target.features.insert({"i8", "i16", "f16", "f64"});
  return target;
}

namespace {

std::optional<Target> named_target(std::string_view name) {
  if (name != "vulkan" && name != "vulkan:matrices") return std::nullopt;
  Target target = vulkan_target();
  if (name != "vulkan")
    target.features.insert({matrix_feature(DType::f16), matrix_feature(DType::bf16), "shuffles"});
  return target;
}

constexpr std::array vulkan_examples = {"vulkan", "vulkan:matrices"};

}  // namespace

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit
constinit const BackendDescriptor vulkan::descriptor = {
    .name = "vulkan",
    .reach = BackendDescriptor::Reach::portable,
    .code = CodeFormat::spirv,
    .list = list,
    .open = [](std::optional<std::string_view> detail, int) { return open(device_number(detail)); },
    .find_target = named_target,
    .target_form = "vulkan[:matrices]",
    .target_examples = vulkan_examples,
    .has_optional_types = true,
    .has_optional_groups = true,
    .shared_bytes = 16 << 10,
    .most_user_threads = 256,
};

}  // namespace turnout

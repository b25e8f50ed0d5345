#include "backends/vulkan/vulkan_device.h"

namespace turnout {

Target vulkan_target(int multiprocessors) {
  Target target = gpu_target(Backend::vulkan, "spirv-1.5", multiprocessors, 5e-6);
  target.rates.matrix_share = 6;
  target.features.insert({"i8", "i16", "f16", "f64"});
  return target;
}

constexpr std::array vulkan_examples = {"vulkan"};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit
constinit const BackendDescriptor vulkan::descriptor = {
    .name = "vulkan",
    .reach = BackendDescriptor::Reach::portable,
    .code = CodeFormat::spirv,
    .list = list,
    .open = [](std::optional<std::string_view> detail, int) { return open(device_number(detail)); },
    .find_target =
        [](std::string_view name) {
          return name == "vulkan" ? std::optional(vulkan_target()) : std::nullopt;
        },
    .target_form = "vulkan",
    .target_examples = vulkan_examples,
    .has_optional_types = true,
    .has_optional_groups = true,
    .shared_bytes = 16 << 10,
    .most_user_threads = 256,
};

}  // namespace turnout

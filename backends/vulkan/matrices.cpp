#include "backends/vulkan/matrices.h"

#include <algorithm>

namespace turnout::vulkan {
namespace {

constexpr const char* matrix_extension = "VK_KHR_cooperative_matrix";
constexpr const char* bfloat16_extension = "VK_KHR_shader_bfloat16";

struct MatrixShape {
  uint32_t type = 1000506001;
  void* next = nullptr;
  std::array<uint32_t, 3> sides{};
  std::array<uint32_t, 4> components{};  // left, right, sums and result
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

bool multiplies(VkInstance instance, VkPhysicalDevice device, uint32_t component) {
  const auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, uint32_t*, MatrixShape*)>(
      api().vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0;
  if (!list || list(device, &count, nullptr) < 0) return false;
  std::vector<MatrixShape> shapes(count);
  if (list(device, &count, shapes.data()) < 0) return false;
  constexpr uint32_t f32 = 1;
  constexpr uint32_t subgroup = 3;
  return std::ranges::any_of(shapes, [&](const MatrixShape& shape) {
    return shape.sides == std::array<uint32_t, 3>{16, 16, 16} &&
           shape.components == std::array{component, component, f32, f32} &&
           shape.saturates == VK_FALSE && shape.scope == subgroup;
  });
}

}  // namespace

MatrixFeatures::MatrixFeatures(const Target& target, void* next) : chain_(next) {
  if (target.has(matrix_feature(DType::f16))) {
    matrices_.next = std::exchange(chain_, &matrices_);
    extensions_.push_back(matrix_extension);
  }
  if (target.has(matrix_feature(DType::bf16))) {
    bfloat16_.next = std::exchange(chain_, &bfloat16_);
    extensions_.push_back(bfloat16_extension);
  }
}

void MatrixFeatures::offer(VkInstance instance, VkPhysicalDevice device,
                           std::span<const VkExtensionProperties> extensions, Target& target) {
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const VkExtensionProperties& extension) {
      return extension.extensionName == name;
    });
  };
  if (!has(matrix_extension) || !target.has("f16")) return;
  BFloat16 bfloat16{.has_matrices = VK_FALSE};
  Matrices matrices{.next = has(bfloat16_extension) ? &bfloat16 : nullptr,
                    .has_matrices = VK_FALSE};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                       &matrices};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v12};
  api().vkGetPhysicalDeviceFeatures2(device, &features);
  VkPhysicalDeviceSubgroupProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups};
  api().vkGetPhysicalDeviceProperties2(device, &all);

  constexpr uint32_t f16 = 0;
  constexpr uint32_t bf16 = 1000141000;
  if (!matrices.has_matrices || !v12.vulkanMemoryModel || subgroups.subgroupSize != 32 ||
      all.properties.limits.maxComputeSharedMemorySize < (48 << 10) ||
      !multiplies(instance, device, f16)) {
    return;
  }
  target.features.insert(matrix_feature(DType::f16));
  if (bfloat16.has_matrices && multiplies(instance, device, bf16))
    target.features.insert(matrix_feature(DType::bf16));
}

}  // namespace turnout::vulkan

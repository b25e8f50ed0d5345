#include "backends/vulkan/matrices.h"

#include <algorithm>

namespace turnout::vulkan {
namespace {

constexpr const char* matrix_extension = "VK_KHR_cooperative_matrix";
constexpr const char* group_extension = "VK_NV_cooperative_matrix2";
constexpr const char* bfloat16_extension = "VK_KHR_shader_bfloat16";

constexpr uint32_t f16 = 0, f32 = 1, bf16 = 1000141000;  // types of components

struct GroupOffer {
  uint32_t type = 1000593001;
  void* next = nullptr;
  std::array<uint32_t, 3> steps{};  // of which the sides must be multiples
  std::array<uint32_t, 4> components{};
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
  uint32_t threads = 0;
};

struct GroupLimits {
  uint32_t type = 1000593002;
  void* next = nullptr;
  uint32_t most_threads = 0, longest_side = 0, reserved_bytes = 0;
};

struct Offer {
  uint32_t type = 1000506001;
  void* next = nullptr;
  std::array<uint32_t, 3> sides{};
  std::array<uint32_t, 4> components{};  // left, right, sums and result
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

template <typename Entry>
std::vector<Entry> offers_of(VkInstance instance, VkPhysicalDevice device, const char* function) {
  const auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, uint32_t*, Entry*)>(
      api().vkGetInstanceProcAddr(instance, function));
  uint32_t count = 0;
  if (!list || list(device, &count, nullptr) < 0) return {};
  std::vector<Entry> offers(count);
  if (list(device, &count, offers.data()) < 0) return {};
  offers.resize(count);
  return offers;
}

/// The shapes in which the device multiplies `component`, of those that the schedules can tile
/// with.
std::vector<MatrixShape> shapes_for(VkInstance instance, VkPhysicalDevice device,
                                    uint32_t component, uint32_t threads) {
  constexpr uint32_t subgroup = 3;
  const auto suits = [](uint32_t side) { return side == 8 || side == 16; };
  std::vector<MatrixShape> shapes;
  for (const Offer& offer :
       offers_of<Offer>(instance, device, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")) {
    const auto [rows, columns, depth] = offer.sides;
    if (std::ranges::all_of(offer.sides, suits) && rows <= threads && threads <= 64 &&
        offer.components == std::array{component, component, f32, f32} &&
        offer.saturates == VK_FALSE && offer.scope == subgroup) {
      shapes.push_back({static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(depth),
                        static_cast<int>(threads)});
    }
  }
  return shapes;
}

}  // namespace

MatrixFeatures::MatrixFeatures(const Target& target, void* next) : chain_(next) {
  if (target.has(matrix_feature(DType::f16, target.limits.matrices))) {
    matrices_.next = std::exchange(chain_, &matrices_);
    extensions_ = {matrix_extension};
  }
  if (target.has(matrix_feature(DType::bf16, target.limits.matrices))) {
    bfloat16_.next = std::exchange(chain_, &bfloat16_);
    extensions_.push_back(bfloat16_extension);
  }
  if (target.has(group_matrices_feature)) {
    group_matrices_.next = std::exchange(chain_, &group_matrices_);
    extensions_.push_back(group_extension);
  }
}

/// For each half type, in groups of 128 threads, with sides of 64 and 128 and 8 KiB of
/// shared memory for the driver.
bool MatrixFeatures::has_group_matrices(VkInstance instance, const Adapter& adapter) {
  GroupMatrices group{.has_group_scope = VK_FALSE, .has_any_sizes = VK_FALSE};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &group};
  api().vkGetPhysicalDeviceFeatures2(adapter.handle, &features);
  GroupLimits limits;
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &limits};
  api().vkGetPhysicalDeviceProperties2(adapter.handle, &properties);
  if (!group.has_group_scope || !group.has_any_sizes || limits.longest_side < 128 ||
      limits.reserved_bytes > (8 << 10))
    return false;
  const auto offers =
      offers_of<GroupOffer>(instance, adapter.handle,
                            "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV");
  const auto multiplies = [&](uint32_t component) {
    constexpr uint32_t workgroup = 2;
    return std::ranges::any_of(offers, [&](const GroupOffer& offer) {
      return offer.components == std::array{component, component, f32, f32} && !offer.saturates &&
             offer.scope == workgroup && offer.threads == 128 &&
             std::ranges::max(offer.steps) <= 64;
    });
  };
  return multiplies(f16) && (!adapter.target.has(matrix_feature(DType::bf16)) || multiplies(bf16));
}

void MatrixFeatures::offer(VkInstance instance, std::span<const VkExtensionProperties> extensions,
                           Adapter& adapter) {
  VkPhysicalDevice device = adapter.handle;
  Target& target = adapter.target;
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const VkExtensionProperties& extension) {
      return extension.extensionName == name;
    });
  };
  if (!has(matrix_extension) || !adapter.subgroups.can_be_full || !target.has("f16") ||
      !target.has("medium_groups"))
    return;
  BFloat16 bfloat16{.has_matrices = VK_FALSE};
  Matrices matrices{.next = has(bfloat16_extension) ? &bfloat16 : nullptr,
                    .has_matrices = VK_FALSE};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                       &matrices};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v12};
  api().vkGetPhysicalDeviceFeatures2(device, &features);

  if (!matrices.has_matrices || !v12.vulkanMemoryModel || !v12.vulkanMemoryModelDeviceScope) return;
  std::vector<MatrixShape> shapes = shapes_for(instance, device, f16, adapter.subgroups.size);
  // The kernels for the usual shape count on more shared memory than Vulkan promises.
  if (adapter.max_shared_bytes < (48 << 10)) std::erase(shapes, MatrixShape{});
  if (shapes.empty()) return;
  const MatrixShape largest = std::ranges::max(shapes, {}, [](const MatrixShape& shape) {
    return shape.rows * shape.columns * shape.depth;
  });
  target.limits.matrices = largest;
  target.features.insert(matrix_feature(DType::f16, largest));
  if (bfloat16.has_matrices &&
      std::ranges::count(shapes_for(instance, device, bf16, adapter.subgroups.size), largest) != 0)
    target.features.insert(matrix_feature(DType::bf16, largest));
  if (has(group_extension) && largest == MatrixShape{} && has_group_matrices(instance, adapter))
    target.features.insert(group_matrices_feature);
}

}  // namespace turnout::vulkan

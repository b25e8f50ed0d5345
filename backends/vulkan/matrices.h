#pragma once

#include "backends/vulkan/instance.h"

// VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16. Their few declarations are written out,
// since they are newer than the oldest headers that the build takes.

namespace turnout::vulkan {

/// What a device is opened with, so that its kernels may use the matrix units.
class MatrixFeatures {
 public:
  /// `next` ends the chain of features.
  MatrixFeatures(const Target& target, void* next);
  MatrixFeatures(const MatrixFeatures&) = delete;
  MatrixFeatures& operator=(const MatrixFeatures&) = delete;
  ~MatrixFeatures() = default;

  void* chain() const { return chain_; }
  const std::vector<const char*>& extensions() const { return extensions_; }

  /// Adds to `target` the matrix features that the device has.
  static void offer(VkInstance instance, VkPhysicalDevice device,
                    std::span<const VkExtensionProperties> extensions, Target& target);

  /// What the pipeline of a SPIR-V module needs. Before SPIR-V 1.6, one with matrices must ask for
  /// full subgroups.
  static VkPipelineShaderStageCreateFlags stage_flags(std::span<const uint32_t> module);

 private:
  struct Matrices {
    uint32_t type = 1000506000;
    void* next = nullptr;
    VkBool32 has_matrices = VK_TRUE;
    VkBool32 robust_access = VK_FALSE;
  };
  struct BFloat16 {
    uint32_t type = 1000141000;
    void* next = nullptr;
    VkBool32 has_type = VK_TRUE;
    VkBool32 has_dot_product = VK_FALSE;
    VkBool32 has_matrices = VK_TRUE;
  };

  Matrices matrices_;
  BFloat16 bfloat16_;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups_{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
      .computeFullSubgroups = VK_TRUE};
  void* chain_;
  std::vector<const char*> extensions_;
};

}  // namespace turnout::vulkan

#pragma once

#include "backends/vulkan/instance.h"

// VK_KHR_cooperative_matrix, VK_NV_cooperative_matrix2 and VK_KHR_shader_bfloat16. Their few
// declarations are written out, since they are newer than the oldest headers that the build takes.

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

  /// Adds to the adapter's target the matrix features that it has.
  static void offer(VkInstance instance, std::span<const VkExtensionProperties> extensions,
                    Adapter& adapter);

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

  struct GroupMatrices {
    uint32_t type = 1000593000;
    void* next = nullptr;
    VkBool32 has_group_scope = VK_TRUE;
    VkBool32 has_any_sizes = VK_TRUE;
    std::array<VkBool32, 5> others{};
  };

  static bool has_group_matrices(VkInstance instance, const Adapter& adapter);

  Matrices matrices_;
  GroupMatrices group_matrices_;
  BFloat16 bfloat16_;
  void* chain_;
  std::vector<const char*> extensions_;
};

}  // namespace turnout::vulkan

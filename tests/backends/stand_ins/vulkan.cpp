// A Vulkan loader that shows lavapipe as the GPUs in STAND_IN_VULKAN. Their traits:
//   busy     it does not open
//   partial  it reports subgroups of 32, runs fewer threads, and has no way to ask for more
//   varying  the same, but a pipeline may ask. That is only noted: lavapipe still runs fewer
//   tied     floats of all widths share their rounding mode
//   tied64   f16 and f64 do
//   nvidia   its driver is called that
#include <array>
#include <cstring>
#include <map>
#include <span>
#include <utility>

#include "backends/vulkan/instance.h"
#include "tests/backends/stand_ins/stand_in.h"

namespace {

using namespace stand_in;

void* real(const char* name) {
  static void* const loader = dlopen(REAL_LOADER, RTLD_NOW | RTLD_LOCAL);
  return dlsym(loader, name);
}

#define REAL(name) reinterpret_cast<PFN_##name>(real(#name))

/// What a VkPhysicalDevice points to.
struct Gpu {
  VkPhysicalDevice lavapipe;
  int number;
  std::string traits;

  bool is(const std::string& trait) const { return has_trait(traits, trait); }
};

const Gpu& gpu_of(VkPhysicalDevice device) { return *reinterpret_cast<const Gpu*>(device); }

template <typename T>
T* find_in(void* chain, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(chain);
  while (link && link->sType != type) link = link->pNext;
  return reinterpret_cast<T*>(link);
}

VkResult enumerate(VkInstance instance, uint32_t* count, VkPhysicalDevice* devices) {
  std::array<VkPhysicalDevice, 16> present{};
  uint32_t found = present.size();
  REAL(vkEnumeratePhysicalDevices)(instance, &found, present.data());
  *count = 0;
  for (VkPhysicalDevice device : std::span(present).first(found)) {
    VkPhysicalDeviceProperties properties;
    REAL(vkGetPhysicalDeviceProperties)(device, &properties);
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU || *count != 0) continue;
    for (const std::string& traits : gpus_in("STAND_IN_VULKAN")) {
      const auto number = static_cast<int>((*count)++);
      if (devices)
        devices[number] = reinterpret_cast<VkPhysicalDevice>(new Gpu{device, number, traits});
    }
  }
  return VK_SUCCESS;
}

void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  const Gpu& gpu = gpu_of(device);
  REAL(vkGetPhysicalDeviceProperties2)(gpu.lavapipe, all);
  all->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  all->properties.vendorID = gpu.is("nvidia") ? 0x10de : 0x1234;
  all->properties.limits.maxComputeSharedMemorySize = 32 << 10;
  std::strncpy(all->properties.deviceName, gpu_name, VK_MAX_PHYSICAL_DEVICE_NAME_SIZE);
  if (auto* v11 = find_in<VkPhysicalDeviceVulkan11Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)) {
    write_uuid(v11->deviceUUID, gpu.number);
    if (gpu.is("partial") || gpu.is("varying")) v11->subgroupSize = 32;
  }
  if (auto* v12 = find_in<VkPhysicalDeviceVulkan12Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)) {
    if (gpu.is("nvidia")) std::strncpy(v12->driverName, "NVIDIA", VK_MAX_DRIVER_NAME_SIZE);
    v12->roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
    if (gpu.is("tied")) v12->roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
    if (gpu.is("tied64"))
      v12->roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY;
  }
  auto* sizes = find_in<VkPhysicalDeviceSubgroupSizeControlProperties>(
      all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
  if (sizes && gpu.is("varying"))
    *sizes = {sizes->sType, sizes->pNext, 8, 32, 64, VK_SHADER_STAGE_COMPUTE_BIT};
}

/// It shows no extension but the control of subgroups.
VkResult list_extensions(VkPhysicalDevice device, const char* /*layer*/, uint32_t* count,
                         VkExtensionProperties* extensions) {
  *count = gpu_of(device).is("partial") ? 0 : 1;
  if (extensions && *count != 0) *extensions = {VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, 2};
  return VK_SUCCESS;
}

void list_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  REAL(vkGetPhysicalDeviceFeatures2)(gpu_of(device).lavapipe, all);
}

void list_memories(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memories) {
  REAL(vkGetPhysicalDeviceMemoryProperties)(gpu_of(device).lavapipe, memories);
}

void list_queues(VkPhysicalDevice device, uint32_t* count, VkQueueFamilyProperties* families) {
  REAL(vkGetPhysicalDeviceQueueFamilyProperties)(gpu_of(device).lavapipe, count, families);
}

VkResult open_device(VkPhysicalDevice device, const VkDeviceCreateInfo* settings,
                     const VkAllocationCallbacks* allocator, VkDevice* opened) {
  const Gpu& gpu = gpu_of(device);
  if (gpu.is("busy")) return VK_ERROR_INITIALIZATION_FAILED;
  note("open vulkan:" + std::to_string(gpu.number));
  return REAL(vkCreateDevice)(gpu.lavapipe, settings, allocator, opened);
}

thread_local bool last_module_shuffles = false;

VkResult load(VkDevice device, const VkShaderModuleCreateInfo* source,
              const VkAllocationCallbacks* allocator, VkShaderModule* module) {
  constexpr uint32_t execution_mode = 16;
  constexpr uint32_t shuffle_xor = 346;
  constexpr uint32_t to_nearest = 4462;
  const uint32_t* words = source->pCode;
  std::string widths;
  last_module_shuffles = false;
  for (std::size_t at = 5; at < source->codeSize / 4; at += words[at] >> 16U) {
    const uint32_t opcode = words[at] & 0xffffU;
    last_module_shuffles |= opcode == shuffle_xor;
    if (opcode == execution_mode && words[at + 2] == to_nearest)
      widths += ' ' + std::to_string(words[at + 3]);
  }
  if (!widths.empty()) note("round" + widths);
  return REAL(vkCreateShaderModule)(device, source, allocator, module);
}

VkResult compile(VkDevice device, VkPipelineCache cache, uint32_t /*count*/,
                 const VkComputePipelineCreateInfo* settings,
                 const VkAllocationCallbacks* allocator, VkPipeline* pipeline) {
  VkComputePipelineCreateInfo plain = *settings;
  const auto* size = static_cast<const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo*>(
      std::exchange(plain.stage.pNext, nullptr));
  const bool is_full = std::exchange(plain.stage.flags, 0) ==
                       VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (last_module_shuffles) {
    note(std::string("shuffle in ") + (is_full ? "full" : "any") + " subgroups of " +
         (size ? std::to_string(size->requiredSubgroupSize) : "any size"));
  }
  return REAL(vkCreateComputePipelines)(device, cache, 1, &plain, allocator, pipeline);
}

void* function_called(const char* name) {
  const auto any = [](auto* function) { return reinterpret_cast<void*>(function); };
  const std::map<std::string, void*> own = {
      {"vkEnumeratePhysicalDevices", any(enumerate)},
      {"vkGetPhysicalDeviceProperties2", any(describe)},
      {"vkEnumerateDeviceExtensionProperties", any(list_extensions)},
      {"vkGetPhysicalDeviceFeatures2", any(list_features)},
      {"vkGetPhysicalDeviceMemoryProperties", any(list_memories)},
      {"vkGetPhysicalDeviceQueueFamilyProperties", any(list_queues)},
      {"vkCreateDevice", any(open_device)},
      {"vkCreateShaderModule", any(load)},
      {"vkCreateComputePipelines", any(compile)}};
  return own.contains(name) ? own.at(name) : real(name);
}

}  // namespace

// `dlsym` asks an indirect function for its address, which spares writing out each signature.
#define EXPORT(name)                                                \
  extern "C" void* find_##name() { return function_called(#name); } \
  extern "C" [[gnu::ifunc("find_" #name)]] void name();
TURNOUT_VULKAN_FUNCTIONS(EXPORT)  // NOLINT(readability-identifier-naming): Vulkan's names

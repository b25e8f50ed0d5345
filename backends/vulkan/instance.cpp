#include "backends/vulkan/instance.h"

#include <algorithm>
#include <optional>

#include "backends/inheritance.h"
#include "backends/vulkan/matrices.h"
#include "backends/vulkan/vulkan_device.h"
#include "base/log.h"

namespace turnout::vulkan {
namespace {

/// Makes the two calls by which Vulkan returns a list.
template <typename T, typename Call>
std::vector<T> enumerate(std::string_view what, Call call) {
  uint32_t count = 0;
  const auto ask = [&](T* items) {
    if (const VkResult result = call(&count, items); result < 0)
      fail(ErrorCode::device_unavailable, "Vulkan cannot list {}: error {}", what, int{result});
  };
  ask(nullptr);
  std::vector<T> items(count);
  if (count > 0) ask(items.data());
  items.resize(count);
  return items;
}

std::vector<VkQueueFamilyProperties> queue_families(VkPhysicalDevice device) {
  return enumerate<VkQueueFamilyProperties>("the queues", [&](uint32_t* count, auto items) {
    api().vkGetPhysicalDeviceQueueFamilyProperties(device, count, items);
    return VK_SUCCESS;
  });
}

/// On a queue without graphics, NVIDIA's driver runs more groups at once.
std::optional<uint32_t> compute_family(VkPhysicalDevice device) {
  const auto families = queue_families(device);
  for (const VkQueueFlags looked_at :
       {VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT, +VK_QUEUE_COMPUTE_BIT}) {
    for (uint32_t i = 0; i < families.size(); ++i) {
      if ((families[i].queueFlags & looked_at) == VK_QUEUE_COMPUTE_BIT) return i;
    }
  }
  return std::nullopt;
}

std::vector<VkExtensionProperties> extensions_of(VkPhysicalDevice device) {
  return enumerate<VkExtensionProperties>("the extensions", [&](uint32_t* count, auto items) {
    return api().vkEnumerateDeviceExtensionProperties(device, nullptr, count, items);
  });
}

bool has_extension(VkPhysicalDevice device, std::string_view name) {
  return std::ranges::any_of(extensions_of(device), [&](const VkExtensionProperties& extension) {
    return extension.extensionName == name;
  });
}

/// The properties that an extension adds, where the device has it.
template <typename Properties>
std::optional<Properties> properties_of(VkPhysicalDevice device, std::string_view name,
                                        VkStructureType type) {
  if (!has_extension(device, name)) return std::nullopt;
  Properties added{type};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &added};
  api().vkGetPhysicalDeviceProperties2(device, &all);
  return added;
}

/// Core Vulkan does not tell; where no extension does, the target keeps its default.
Target sized_target(VkPhysicalDevice device) {
  const auto units = properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
      device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
  return units ? vulkan_target(static_cast<int>(units->shaderSMCount)) : vulkan_target();
}

uint64_t max_buffer_bytes(VkPhysicalDevice device) {
  const auto buffers = properties_of<VkPhysicalDeviceMaintenance4PropertiesKHR>(
      device, VK_KHR_MAINTENANCE_4_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR);
  return buffers ? buffers->maxBufferSize : UINT64_MAX;
}

Subgroups subgroups_of(VkPhysicalDevice device, uint32_t size) {
  const auto sizes = properties_of<VkPhysicalDeviceSubgroupSizeControlPropertiesEXT>(
      device, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
  if (!sizes || size < sizes->minSubgroupSize || size > sizes->maxSubgroupSize) return {size};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &control};
  api().vkGetPhysicalDeviceFeatures2(device, &all);
  const bool can_be_fixed = control.subgroupSizeControl &&
                            sizes->minSubgroupSize < sizes->maxSubgroupSize &&
                            (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  return {size, control.computeFullSubgroups != VK_FALSE,
          can_be_fixed ? sizes->maxComputeWorkgroupSubgroups : 0};
}

/// Empty if f16 cannot be rounded to nearest, by itself or with the widths that are tied to it.
std::optional<std::vector<uint32_t>> widths_to_round_with_halves(
    const VkPhysicalDeviceVulkan12Properties& floats, bool has_f64) {
  if (!floats.shaderRoundingModeRTEFloat16) return std::nullopt;
  std::vector<uint32_t> widths;
  if (floats.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) return widths;
  if (floats.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) {
    if (!floats.shaderRoundingModeRTEFloat32) return std::nullopt;
    widths.push_back(32);
  }
  if (has_f64 && !floats.shaderRoundingModeRTEFloat64) return std::nullopt;
  if (floats.shaderRoundingModeRTEFloat64) widths.push_back(64);
  return widths;
}

/// By its PCI number, or by that of Khronos for one without.
std::string vendor_of(uint32_t number) {
  switch (number) {
    case 0x1002: return "AMD";
    case 0x1010: return "Imagination";
    case 0x106b: return "Apple";
    case 0x10de: return "NVIDIA";
    case 0x13b5: return "Arm";
    case 0x14e4: return "Broadcom";
    case 0x5143: return "Qualcomm";
    case 0x8086: return "Intel";
    case VK_VENDOR_ID_MESA: return "Mesa";
    default: return fmt::format("{:#06x}", number);
  }
}

/// The largest of its own heaps. A smaller one is mostly a window into that.
int64_t own_memory_of(VkPhysicalDevice device) {
  VkPhysicalDeviceMemoryProperties memory{};
  api().vkGetPhysicalDeviceMemoryProperties(device, &memory);
  VkDeviceSize most = 0;
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) most = std::max(most, heap.size);
  }
  return static_cast<int64_t>(most);
}

bool adds_floats_atomically(VkPhysicalDevice device) {
  if (!has_extension(device, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME)) return false;
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &atomics};
  api().vkGetPhysicalDeviceFeatures2(device, &features);
  return atomics.shaderBufferFloat32AtomicAdd && atomics.shaderSharedFloat32AtomicAdd;
}

std::optional<Adapter> examine(VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  api().vkGetPhysicalDeviceProperties2(device, &all);
  const std::optional<uint32_t> family = compute_family(device);
  if (all.properties.apiVersion < VK_API_VERSION_1_2 || !family) return std::nullopt;

  VkPhysicalDeviceVulkan12Properties floats{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties sizes{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                           &floats};
  all.pNext = &sizes;
  api().vkGetPhysicalDeviceProperties2(device, &all);
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &v12};
  VkPhysicalDeviceFeatures2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
  api().vkGetPhysicalDeviceFeatures2(device, &v10);
  if (!v12.bufferDeviceAddress || !v10.features.shaderInt64 ||
      !floats.shaderSignedZeroInfNanPreserveFloat32) {
    return std::nullopt;
  }

  const bool software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  Target target = software ? vulkan_target(1) : sized_target(device);
  target.limits.max_groups = all.properties.limits.maxComputeWorkGroupCount[0];
  target.limits.max_block_bytes = static_cast<int64_t>(
      std::min<uint64_t>({sizes.maxMemoryAllocationSize, max_buffer_bytes(device),
                          static_cast<uint64_t>(target.limits.max_block_bytes)}));
  if (floats.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) target.limits.max_loop_passes = 65535;
  target.features.clear();
  const auto offer = [&](const char* feature, bool present) {
    if (present) target.features.insert(feature);
  };
  // NVIDIA's driver 580 gets many kernels wrong that count and compare in 64 bits. The same SPIR-V
  // is right on lavapipe, and the same schedules through CUDA.
  offer("wide_index", floats.driverID != VK_DRIVER_ID_NVIDIA_PROPRIETARY);
  offer(fused_feature, floats.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY);
  // Full subgroups must divide the smallest group that shuffles.
  const Subgroups subgroups = subgroups_of(device, sizes.subgroupSize);
  offer("shuffles", subgroups.can_be_full && subgroups.size >= 32 && subgroups.size <= 128 &&
                        (sizes.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                        (sizes.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0);
  const VkPhysicalDeviceLimits& limits = all.properties.limits;
  const uint32_t threads =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  offer("medium_groups", threads >= 256 && limits.maxComputeSharedMemorySize >= (32 << 10));
  offer("large_groups", threads >= 1024 && target.has("medium_groups"));
  offer(atomics_feature, v12.shaderBufferInt64Atomics && v12.shaderSharedInt64Atomics &&
                             adds_floats_atomically(device));
  // A device with this extension must have its feature.
  offer("byte_products", has_extension(device, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
  offer("i8", v12.shaderInt8 && v12.storageBuffer8BitAccess);
  offer("i16", v10.features.shaderInt16 && v11.storageBuffer16BitAccess);
  const auto tied = widths_to_round_with_halves(floats, v10.features.shaderFloat64 != VK_FALSE);
  // A kernel that only moves f16 does so as integers.
  offer("f16", v12.shaderFloat16 && v10.features.shaderInt16 && v11.storageBuffer16BitAccess &&
                   floats.shaderSignedZeroInfNanPreserveFloat16 && tied);
  offer("f64", v10.features.shaderFloat64 && floats.shaderSignedZeroInfNanPreserveFloat64);
  const std::string uuid(std::begin(sizes.deviceUUID), std::end(sizes.deviceUUID));
  return Adapter{device,
                 *family,
                 {"", all.properties.deviceName, Backend::vulkan, software,
                  fmt::format("{} {}", floats.driverName, floats.driverInfo), uuid,
                  vendor_of(all.properties.vendorID), own_memory_of(device), uuid_text(uuid)},
                 target,
                 all.properties.limits.timestampPeriod,
                 queue_families(device)[*family].timestampValidBits,
                 limits.maxMemoryAllocationCount,
                 limits.maxComputeWorkGroupCount[1],
                 limits.maxComputeSharedMemorySize,
                 subgroups,
                 tied.value_or(std::vector<uint32_t>{})};
}

}  // namespace

const Api& api() {
  static const Api functions;
  return functions;
}

Instance::Instance() {
  refuse_if_inherited(Backend::vulkan);
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Turnout",
                                      .apiVersion = VK_API_VERSION_1_2};
  const char* extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;  // the loader itself provides it
  const VkInstanceCreateInfo create{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application,
                                    .enabledExtensionCount = 1,
                                    .ppEnabledExtensionNames = &extension};
  if (const VkResult result = api().vkCreateInstance(&create, nullptr, &handle_); result < 0) {
    fail(ErrorCode::device_unavailable, "no Vulkan driver starts (error {})", int{result});
  }
  note_driver_started();
  const VkDebugUtilsMessengerCreateInfoEXT listen{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = on_message,
      .pUserData = this};
  const auto create_messenger = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      api().vkGetInstanceProcAddr(handle_, "vkCreateDebugUtilsMessengerEXT"));
  if (const VkResult result = create_messenger(handle_, &listen, nullptr, &messenger_);
      result < 0) {
    api().vkDestroyInstance(handle_, nullptr);
    fail(ErrorCode::device_unavailable, "Vulkan cannot report its errors (error {})", int{result});
  }
}

Instance::~Instance() {
  if (is_inherited(Backend::vulkan)) return;
  // No check follows the destruction of the last objects.
  if (!validation_error_.empty()) log(LogLevel::warning, "Vulkan reports: {}", validation_error_);
  reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(api().vkGetInstanceProcAddr(
      handle_, "vkDestroyDebugUtilsMessengerEXT"))(handle_, messenger_, nullptr);
  api().vkDestroyInstance(handle_, nullptr);
}

VkBool32 Instance::on_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                              VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                              const VkDebugUtilsMessengerCallbackDataEXT* data, void* self) {
  auto& instance = *static_cast<Instance*>(self);
  const std::scoped_lock lock(instance.mutex_);
  if (instance.validation_error_.empty()) {
    instance.validation_error_ = data->pMessage;
    std::ranges::replace(instance.validation_error_, '\n', ' ');
  }
  return VK_FALSE;
}

void Instance::check(VkResult result, std::string_view action) const {
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY) {
    fail(ErrorCode::out_of_memory, "Vulkan has too little memory to {}", action);
  }
  if (result == VK_ERROR_TOO_MANY_OBJECTS)
    fail(ErrorCode::out_of_memory, "Vulkan has too many objects to {}", action);
  const std::scoped_lock lock(mutex_);
  if (!validation_error_.empty()) {
    fail(ErrorCode::device_failure, "Vulkan cannot {}: {}", action,
         std::exchange(validation_error_, {}));
  }
  if (result < 0)
    fail(ErrorCode::device_failure, "Vulkan cannot {}: error {}", action, int{result});
}

std::vector<Adapter> Instance::adapters() const {
  std::vector<Adapter> usable;
  const auto devices = enumerate<VkPhysicalDevice>("the devices", [&](uint32_t* count, auto items) {
    return api().vkEnumeratePhysicalDevices(handle_, count, items);
  });
  for (VkPhysicalDevice device : devices) {
    std::optional<Adapter> adapter = examine(device);
    if (!adapter) continue;
    MatrixFeatures::offer(handle_, extensions_of(device), *adapter);
    const auto first_software =
        std::ranges::find_if(usable, [](const Adapter& found) { return found.info.software; });
    usable.insert(adapter->info.software ? usable.end() : first_software, std::move(*adapter));
  }
  if (usable.empty()) {
    fail(ErrorCode::device_unavailable,
         "no device has Vulkan 1.2 with buffer addresses, 64-bit integers and IEEE NaNs");
  }
  for (std::size_t i = 0; i < usable.size(); ++i) usable[i].info.name = fmt::format("vulkan:{}", i);
  return usable;
}

}  // namespace turnout::vulkan

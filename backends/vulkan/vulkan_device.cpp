#include "backends/vulkan/vulkan_device.h"

#include "backends/vulkan/matrices.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/queue.h"
#include "backends/vulkan/recording.h"
#include "backends/vulkan/spirv.h"

namespace turnout::vulkan {
namespace {

class VulkanDevice : public Device {
 public:
  explicit VulkanDevice(unsigned index) {
    const std::vector<Adapter> adapters = connection_.instance.adapters();
    if (index >= adapters.size()) {
      fail(ErrorCode::device_unavailable, "the last Vulkan device is {}",
           adapters.back().info.name);
    }
    connection_.adapter = adapters[index];
    info_ = connection_.adapter.info;
    target_ = connection_.adapter.target;
    create_device();
    memory_ = std::make_unique<MemorySource>(connection_);
    queue_ = std::make_unique<VulkanQueue>(*this, connection_);
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
    const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &range};
    connection_.layout.device = connection_.handle;
    check(connection_.layout.create(api().vkCreatePipelineLayout, layout), "create a layout");
  }

  Queue& queue() override { return *queue_; }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    in_parts(source, [&](int64_t done, const Bytes& part) {
      queue_->upload({&destination, offset + done}, part).wait();
    });
  }

  void download(const Memory& source, const Bytes& destination) override {
    in_parts(destination, [&](int64_t done, const Bytes& part) {
      const std::shared_ptr<Memory> staging = queue_->stage(std::ssize(part));
      queue_->copy({staging.get()}, {&source, done}, std::ssize(part)).wait();
      copy_bytes(part.data(), staging->host, std::ssize(part));
    });
  }

  std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& /*traits*/) override {
    refuse_if_inherited(Backend::vulkan);
    const Adapter& adapter = connection_.adapter;
    SpirvModule spirv(code);
    // A software driver has no such memory, and gives a group what it asks for.
    if (!info_.software && spirv.shared_bytes() > adapter.max_shared_bytes) {
      fail(ErrorCode::unsupported, "a kernel needs {} bytes of shared memory, and {} has {}",
           spirv.shared_bytes(), info_.name, adapter.max_shared_bytes);
    }
    spirv.round_like_halves(adapter.round_with_halves);
    const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                          .codeSize = spirv.words().size_bytes(),
                                          .pCode = spirv.words().data()};
    Owned<VkShaderModule> shader(connection_.handle, api().vkDestroyShaderModule);
    check(shader.create(api().vkCreateShaderModule, source), "load a kernel");
    VkComputePipelineCreateInfo pipeline{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = shader.handle,
                  .pName = abi::entry_point},
        .layout = connection_.layout.handle};
    const Subgroups& subgroups = adapter.subgroups;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT fixed_size{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT, nullptr,
        subgroups.size};
    if (subgroups.can_be_full && spirv.uses_subgroups() &&
        spirv.group_width() % subgroups.size == 0) {
      pipeline.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
      if (spirv.group_width() / subgroups.size <= subgroups.most_of_fixed_size)
        pipeline.stage.pNext = &fixed_size;
    }
    auto module = std::make_unique<VulkanModule>(connection_.handle);
    check(api().vkCreateComputePipelines(connection_.handle, VK_NULL_HANDLE, 1, &pipeline, nullptr,
                                         &module->pipeline.handle),
          "compile a kernel");
    return module;
  }

 protected:
  std::unique_ptr<Recording> make_recording(std::vector<Command> commands) override {
    return vulkan::record(*this, connection_, std::move(commands));
  }

  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) override {
    return memory_->allocate(bytes, access);
  }

 private:
  void check(VkResult result, std::string_view action) const { connection_.check(result, action); }

  void create_device() {
    VkPhysicalDeviceVulkan12Features v12{.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    v12.bufferDeviceAddress = v12.timelineSemaphore = VK_TRUE;
    v12.shaderInt8 = v12.storageBuffer8BitAccess = target_.has("i8");
    v12.shaderFloat16 = target_.has("f16");
    v12.vulkanMemoryModel = target_.has(matrix_feature(DType::f16, target_.limits.matrices));
    VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         &v12};
    v11.storageBuffer16BitAccess = target_.has("i16") || target_.has("f16");
    VkPhysicalDeviceFeatures2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
    v10.features.shaderInt64 = VK_TRUE;
    v10.features.shaderInt16 = target_.has("i16");
    v10.features.shaderFloat64 = target_.has("f64");
    const bool has_atomics = target_.has(atomics_feature);
    v12.shaderBufferInt64Atomics = v12.shaderSharedInt64Atomics = has_atomics;
    v12.vulkanMemoryModelDeviceScope = v12.vulkanMemoryModel;
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT,
        .shaderBufferFloat32AtomicAdd = VK_TRUE,
        .shaderSharedFloat32AtomicAdd = VK_TRUE};
    if (has_atomics) v12.pNext = &atomics;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR products{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR, v12.pNext,
        VK_TRUE};
    if (target_.has("byte_products")) v12.pNext = &products;
    const MatrixFeatures matrices(target_, &v10);
    std::vector<const char*> extensions = matrices.extensions();
    if (has_atomics) extensions.push_back(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
    if (target_.has("byte_products"))
      extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    const Subgroups& subgroups = connection_.adapter.subgroups;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT control{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
        .pNext = matrices.chain(),
        .subgroupSizeControl = subgroups.most_of_fixed_size != 0,
        .computeFullSubgroups = VK_TRUE};
    if (subgroups.can_be_full) extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                        .queueFamilyIndex = connection_.adapter.queue_family,
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
    const VkDeviceCreateInfo device{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = subgroups.can_be_full ? &control : matrices.chain(),
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
        .ppEnabledExtensionNames = extensions.data()};
    VkDevice opened = VK_NULL_HANDLE;
    const VkResult result =
        api().vkCreateDevice(connection_.adapter.handle, &device, nullptr, &opened);
    if (result >= 0) connection_.handle.handle = opened;
    check(result, "open the device");
  }

  Connection connection_;
  std::unique_ptr<MemorySource> memory_;
  std::unique_ptr<VulkanQueue> queue_;
};

}  // namespace

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  for (const Adapter& adapter : Instance().adapters()) devices.push_back(adapter.info);
  return devices;
}

std::shared_ptr<Device> open(unsigned index) { return std::make_shared<VulkanDevice>(index); }

}  // namespace turnout::vulkan

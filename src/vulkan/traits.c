// What a device says of itself.
#include "vulkan/gpu.h"
#include "vulkan/state.h"

void read_properties(const Gpu *gpu, void *properties) {
  vk.GetPhysicalDeviceProperties2(
      gpu->physical,
      &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                     .pNext = properties});
}

GpuTraits vulkan_traits(const Device *device) {
  const Gpu *gpu = (const Gpu *)device;
  VkPhysicalDeviceSubgroupProperties subgroup = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  read_properties(gpu, &subgroup);
  return (GpuTraits){.is_integrated =
                         gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                     .subgroup_size = subgroup.subgroupSize,
                     .has_shuffle = subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
                     .has_vote = subgroup.supportedOperations & VK_SUBGROUP_FEATURE_VOTE_BIT,
                     .fragment_edge = gpu->fragment_edge,
                     .push_constant_bytes = gpu->properties.limits.maxPushConstantsSize};
}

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
  return (GpuTraits){.subgroup_size = gpu->subgroup_size,
                     .has_shuffle = gpu->subgroup_operations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
                     .has_vote = gpu->subgroup_operations & VK_SUBGROUP_FEATURE_VOTE_BIT,
                     .fragment_edge = gpu->fragment_edge,
                     .push_constant_bytes = gpu->properties.limits.maxPushConstantsSize};
}

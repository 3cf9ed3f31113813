// Finding out whether a device has matrix units for f16.
#include "vulkan/state.h"

const char *const matrix_extensions[2] = {"VK_KHR_cooperative_matrix",
                                          "VK_EXT_subgroup_size_control"};

// The edge of the largest cube of f16 factors with f32 sums that the shader can use, or 0.
static uint32_t find_edge(const Gpu *gpu) {
  typedef PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR ListShapes;
  ListShapes list =
      (ListShapes)vk.find(vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  VkCooperativeMatrixPropertiesKHR shapes[64];
  uint32_t count = LENGTH_OF(shapes), best = 0;
  for (uint32_t i = 0; i < count; i++) {
    shapes[i] = (VkCooperativeMatrixPropertiesKHR){
        .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  }
  if (!list || list(gpu->physical, &count, shapes) < 0) return 0;
  for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++) {
    uint32_t edge = shape->MSize;
    bool is_cube = (edge == 8 || edge == 16) && shape->NSize == edge && shape->KSize == edge;
    // Each invocation must have a whole run of eight to load.
    if (is_cube && shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
        shape->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
        shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        shape->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        shape->scope == VK_SCOPE_SUBGROUP_KHR && gpu->subgroup_size <= 8 * edge) {
      best = (uint32_t)larger(best, edge);
    }
  }
  return best;
}

void enable_matrix_units(Gpu *gpu, VkPhysicalDeviceVulkan12Features *enabled) {
  static VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
  static VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
  matrices = (VkPhysicalDeviceCooperativeMatrixFeaturesKHR){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  subgroups = (VkPhysicalDeviceSubgroupSizeControlFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .pNext = &matrices};
  VkPhysicalDeviceVulkan12Features offered = {.sType = enabled->sType, .pNext = &subgroups};
  vk.GetPhysicalDeviceFeatures2(
      gpu->physical, &(VkPhysicalDeviceFeatures2){
                         .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &offered});
  VkPhysicalDeviceVulkan12Properties rounding = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  read_properties(gpu, &rounding);
  bool has_all = rounding.shaderRoundingModeRTEFloat16 && matrices.cooperativeMatrix &&
                 subgroups.computeFullSubgroups && offered.shaderFloat16 &&
                 offered.vulkanMemoryModel;
  gpu->fragment_edge = has_all ? find_edge(gpu) : 0;
  if (gpu->fragment_edge == 0) return;
  matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  enabled->shaderFloat16 = enabled->vulkanMemoryModel = VK_TRUE;
  enabled->vulkanMemoryModelDeviceScope = offered.vulkanMemoryModelDeviceScope;
  enabled->pNext = &subgroups;
  gpu->device.multiplies_halves = true;
}

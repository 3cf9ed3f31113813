// Finding out whether a device has matrix units for f16. Headers before 1.3.255 lack the extension,
// so the little that is needed of it is declared here.
#include "vulkan/state.h"

enum { FEATURES_TYPE = 1000506000, SHAPE_TYPE = 1000506001, F16 = 0, F32 = 1, SUBGROUP_SCOPE = 3 };

typedef struct {
  VkStructureType type;
  void *next;
  VkBool32 is_supported, checks_bounds;
} MatrixFeatures;

typedef struct {
  VkStructureType type;
  void *next;
  uint32_t sizes[3], a_type, b_type, sum_type, result_type, saturates, scope;
} MatrixShape;

typedef VkResult(VKAPI_PTR *ListShapes)(VkPhysicalDevice, uint32_t *, MatrixShape *);

const char *const matrix_extensions[2] = {"VK_KHR_cooperative_matrix",
                                          VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};

// The edge of the largest cube of f16 factors with f32 sums that the shader can use, or 0.
static uint32_t find_edge(const Gpu *gpu) {
  ListShapes list =
      (ListShapes)vk.find(vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  MatrixShape shapes[64];
  uint32_t count = LENGTH_OF(shapes), best = 0;
  for (uint32_t i = 0; i < count; i++) {
    shapes[i] = (MatrixShape){.type = (VkStructureType)SHAPE_TYPE};
  }
  if (!list || list(gpu->physical, &count, shapes) < 0) return 0;
  for (const MatrixShape *shape = shapes; shape < shapes + count; shape++) {
    uint32_t edge = shape->sizes[0];
    bool is_cube = (edge == 8 || edge == 16) && shape->sizes[1] == edge && shape->sizes[2] == edge;
    // Each invocation must have a whole run of eight to load.
    if (is_cube && shape->a_type == F16 && shape->b_type == F16 && shape->sum_type == F32 &&
        shape->result_type == F32 && shape->scope == SUBGROUP_SCOPE &&
        gpu->subgroup_size <= 8 * edge) {
      best = (uint32_t)larger(best, edge);
    }
  }
  return best;
}

void enable_matrix_units(Gpu *gpu, VkPhysicalDeviceVulkan12Features *enabled) {
  static MatrixFeatures matrices;
  static VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
  matrices = (MatrixFeatures){.type = (VkStructureType)FEATURES_TYPE};
  subgroups = (VkPhysicalDeviceSubgroupSizeControlFeaturesEXT){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
      .pNext = &matrices};
  VkPhysicalDeviceVulkan12Features offered = {.sType = enabled->sType, .pNext = &subgroups};
  vk.GetPhysicalDeviceFeatures2(
      gpu->physical, &(VkPhysicalDeviceFeatures2){
                         .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &offered});
  VkPhysicalDeviceVulkan12Properties rounding = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  read_properties(gpu, &rounding);
  bool has_all = rounding.shaderRoundingModeRTEFloat16 && matrices.is_supported &&
                 subgroups.computeFullSubgroups && offered.shaderFloat16 &&
                 offered.vulkanMemoryModel;
  gpu->fragment_edge = has_all ? find_edge(gpu) : 0;
  if (gpu->fragment_edge == 0) return;
  matrices.checks_bounds = VK_FALSE;
  enabled->shaderFloat16 = enabled->vulkanMemoryModel = VK_TRUE;
  enabled->vulkanMemoryModelDeviceScope = offered.vulkanMemoryModelDeviceScope;
  enabled->pNext = &subgroups;
  gpu->device.multiplies_halves = true;
}

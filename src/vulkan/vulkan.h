// The part of Vulkan's C interface that the back end uses, so that a build needs no Vulkan SDK.
// Names and values are the specification's, for 64-bit systems. Members that are never used are
// merged into ones named `unused`, of the same size. To use more, add it here:
// tools/vulkan-header.R compares every declaration with the official header.
#pragma once

#include <stddef.h>
#include <stdint.h>

// ---- Numbers and handles ----

typedef uint32_t VkBool32;
typedef uint32_t VkFlags;
typedef uint64_t VkDeviceSize;

typedef struct VkBuffer_T *VkBuffer;
typedef struct VkCommandBuffer_T *VkCommandBuffer;
typedef struct VkCommandPool_T *VkCommandPool;
typedef struct VkDevice_T *VkDevice;
typedef struct VkDeviceMemory_T *VkDeviceMemory;
typedef struct VkFence_T *VkFence;
typedef struct VkInstance_T *VkInstance;
typedef struct VkPhysicalDevice_T *VkPhysicalDevice;
typedef struct VkPipeline_T *VkPipeline;
typedef struct VkPipelineCache_T *VkPipelineCache;
typedef struct VkPipelineLayout_T *VkPipelineLayout;
typedef struct VkQueryPool_T *VkQueryPool;
typedef struct VkQueue_T *VkQueue;
typedef struct VkShaderModule_T *VkShaderModule;

// Only ever passed as NULL.
typedef struct VkAllocationCallbacks VkAllocationCallbacks;
typedef struct VkBufferMemoryBarrier VkBufferMemoryBarrier;
typedef struct VkImageMemoryBarrier VkImageMemoryBarrier;

// ---- Constants ----

#define VK_FALSE 0U
#define VK_TRUE 1U
#define VK_NULL_HANDLE NULL
#define VK_WHOLE_SIZE (~0ULL)
#define VK_API_VERSION_1_2 (1U << 22 | 2U << 12)

typedef enum {
  VK_ERROR_INCOMPATIBLE_DRIVER = -9,
  VK_ERROR_DEVICE_LOST = -4,
  VK_ERROR_OUT_OF_DEVICE_MEMORY = -2,
  VK_ERROR_OUT_OF_HOST_MEMORY = -1,
  VK_SUCCESS = 0,
  VK_NOT_READY = 1,
  VK_TIMEOUT = 2,
} VkResult;

typedef enum {
  VK_STRUCTURE_TYPE_APPLICATION_INFO = 0,
  VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO = 1,
  VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO = 2,
  VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO = 3,
  VK_STRUCTURE_TYPE_SUBMIT_INFO = 4,
  VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO = 5,
  VK_STRUCTURE_TYPE_FENCE_CREATE_INFO = 8,
  VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO = 11,
  VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO = 12,
  VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO = 16,
  VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO = 17,
  VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO = 18,
  VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO = 29,
  VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO = 30,
  VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO = 39,
  VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO = 40,
  VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO = 41,
  VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO = 42,
  VK_STRUCTURE_TYPE_MEMORY_BARRIER = 46,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES = 50,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES = 51,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES = 52,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2 = 1000059000,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2 = 1000059001,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2 = 1000059006,
  VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO = 1000060000,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES = 1000225002,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT = 1000237000,
  VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO = 1000244001,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR = 1000506000,
  VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR = 1000506001,
} VkStructureType;

typedef enum {
  VK_PHYSICAL_DEVICE_TYPE_OTHER = 0,
  VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1,
  VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2,
  VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3,
  VK_PHYSICAL_DEVICE_TYPE_CPU = 4,
} VkPhysicalDeviceType;

typedef enum {
  VK_COMMAND_BUFFER_LEVEL_PRIMARY = 0,
  VK_COMMAND_BUFFER_LEVEL_SECONDARY = 1,
} VkCommandBufferLevel;

enum {
  VK_ACCESS_HOST_READ_BIT = 0x2000,
  VK_ACCESS_SHADER_READ_BIT = 0x20,
  VK_ACCESS_SHADER_WRITE_BIT = 0x40,
  VK_ACCESS_TRANSFER_READ_BIT = 0x800,
  VK_ACCESS_TRANSFER_WRITE_BIT = 0x1000,
  VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000,
  VK_BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20,
  VK_BUFFER_USAGE_TRANSFER_DST_BIT = 0x2,
  VK_BUFFER_USAGE_TRANSFER_SRC_BIT = 0x1,
  VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT = 0x1,
  VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 0x4,
  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT = 0x2,
  VK_COMPONENT_TYPE_FLOAT16_KHR = 0,
  VK_COMPONENT_TYPE_FLOAT32_KHR = 1,
  VK_DRIVER_ID_MOLTENVK = 14,
  VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 0x2,
  VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 0x1,
  VK_MEMORY_PROPERTY_HOST_CACHED_BIT = 0x8,
  VK_MEMORY_PROPERTY_HOST_COHERENT_BIT = 0x4,
  VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT = 0x2,
  VK_PIPELINE_BIND_POINT_COMPUTE = 1,
  VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 0x2,
  VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT = 0x800,
  VK_PIPELINE_STAGE_HOST_BIT = 0x4000,
  VK_PIPELINE_STAGE_TRANSFER_BIT = 0x1000,
  VK_QUERY_RESULT_64_BIT = 0x1,
  VK_QUERY_RESULT_WAIT_BIT = 0x2,
  VK_QUERY_TYPE_TIMESTAMP = 2,
  VK_QUEUE_COMPUTE_BIT = 0x2,
  VK_SCOPE_SUBGROUP_KHR = 3,
  VK_SHADER_STAGE_COMPUTE_BIT = 0x20,
  VK_SUBGROUP_FEATURE_SHUFFLE_BIT = 0x10,
  VK_SUBGROUP_FEATURE_VOTE_BIT = 0x2,
};

// ---- What a driver tells of itself and of a device ----

typedef struct {
  char extensionName[256];
  uint32_t unused;
} VkExtensionProperties;

typedef struct {
  uint32_t unused_1[8], maxPushConstantsSize, maxMemoryAllocationCount, unused_2[44];
  uint32_t maxComputeSharedMemorySize, unused_3[3];
  uint32_t maxComputeWorkGroupInvocations, maxComputeWorkGroupSize[3], unused_4[44];
  float timestampPeriod;
  uint64_t unused_5[9];
} VkPhysicalDeviceLimits;

typedef struct {
  uint32_t apiVersion, driverVersion, vendorID, deviceID;
  VkPhysicalDeviceType deviceType;
  char deviceName[256];
  uint32_t unused_1[4];
  VkPhysicalDeviceLimits limits;
  uint32_t unused_2[5];
} VkPhysicalDeviceProperties;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkPhysicalDeviceProperties properties;
} VkPhysicalDeviceProperties2;

typedef struct {
  VkStructureType sType;
  void *pNext;
  uint32_t unused_1[12], subgroupSize, unused_2, subgroupSupportedOperations, unused_3[6];
  VkDeviceSize maxMemoryAllocationSize;
} VkPhysicalDeviceVulkan11Properties;

typedef struct {
  VkStructureType sType;
  void *pNext;
  uint32_t driverID, unused_1[140];
  VkBool32 shaderRoundingModeRTEFloat16;
  uint64_t unused_2[19];
} VkPhysicalDeviceVulkan12Properties;

typedef struct {
  VkBool32 unused_1[39], shaderFloat64, shaderInt64, unused_2[14];
} VkPhysicalDeviceFeatures;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkPhysicalDeviceFeatures features;
} VkPhysicalDeviceFeatures2;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkBool32 unused_1[7], shaderFloat16, unused_2[30], bufferDeviceAddress, unused_3[2];
  VkBool32 vulkanMemoryModel, vulkanMemoryModelDeviceScope, unused_4[4];
} VkPhysicalDeviceVulkan12Features;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkBool32 unused, computeFullSubgroups;
} VkPhysicalDeviceSubgroupSizeControlFeatures;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} VkPhysicalDeviceCooperativeMatrixFeaturesKHR;

typedef struct {
  VkStructureType sType;
  void *pNext;
  uint32_t MSize, NSize, KSize, AType, BType, CType, ResultType, unused, scope;
} VkCooperativeMatrixPropertiesKHR;

typedef struct {
  VkFlags queueFlags;
  uint32_t unused_1, timestampValidBits, unused_2[3];
} VkQueueFamilyProperties;

// ---- Opening ----

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint64_t unused_1[2];
  const char *pEngineName;
  uint32_t unused_2, apiVersion;
} VkApplicationInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags flags;
  const VkApplicationInfo *pApplicationInfo;
  uint64_t unused[2];
  uint32_t enabledExtensionCount;
  const char *const *ppEnabledExtensionNames;
} VkInstanceCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused, queueFamilyIndex, queueCount;
  const float *pQueuePriorities;
} VkDeviceQueueCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused_1, queueCreateInfoCount;
  const VkDeviceQueueCreateInfo *pQueueCreateInfos;
  uint64_t unused_2[2];
  uint32_t enabledExtensionCount;
  const char *const *ppEnabledExtensionNames;
  const VkPhysicalDeviceFeatures *pEnabledFeatures;
} VkDeviceCreateInfo;

// ---- Memory ----

typedef struct {
  VkFlags propertyFlags;
  uint32_t heapIndex;
} VkMemoryType;

typedef struct {
  VkDeviceSize size;
  uint32_t unused;
} VkMemoryHeap;

typedef struct {
  uint32_t memoryTypeCount;
  VkMemoryType memoryTypes[32];
  uint32_t memoryHeapCount;
  VkMemoryHeap memoryHeaps[16];
} VkPhysicalDeviceMemoryProperties;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkPhysicalDeviceMemoryProperties memoryProperties;
} VkPhysicalDeviceMemoryProperties2;

typedef struct {
  VkStructureType sType;
  void *pNext;
  VkDeviceSize heapBudget[16], heapUsage[16];
} VkPhysicalDeviceMemoryBudgetPropertiesEXT;

typedef struct {
  VkDeviceSize size, unused;
  uint32_t memoryTypeBits;
} VkMemoryRequirements;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkDeviceSize allocationSize;
  uint32_t memoryTypeIndex;
} VkMemoryAllocateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags flags, unused;
} VkMemoryAllocateFlagsInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused_1;
  VkDeviceSize size;
  VkFlags usage, unused_2[5];
} VkBufferCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkBuffer buffer;
} VkBufferDeviceAddressInfo;

// ---- Pipelines ----

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused;
  size_t codeSize;
  const uint32_t *pCode;
} VkShaderModuleCreateInfo;

typedef struct {
  uint32_t constantID, offset;
  size_t size;
} VkSpecializationMapEntry;

typedef struct {
  uint32_t mapEntryCount;
  const VkSpecializationMapEntry *pMapEntries;
  size_t dataSize;
  const void *pData;
} VkSpecializationInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags flags, stage;
  VkShaderModule module;
  const char *pName;
  const VkSpecializationInfo *pSpecializationInfo;
} VkPipelineShaderStageCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused_1;
  VkPipelineShaderStageCreateInfo stage;
  VkPipelineLayout layout;
  uint64_t unused_2[2];
} VkComputePipelineCreateInfo;

typedef struct {
  VkFlags stageFlags;
  uint32_t offset, size;
} VkPushConstantRange;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused[4], pushConstantRangeCount;
  const VkPushConstantRange *pPushConstantRanges;
} VkPipelineLayoutCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused;
  size_t initialDataSize;
  const void *pInitialData;
} VkPipelineCacheCreateInfo;

// ---- Commands ----

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags flags;
  uint32_t queueFamilyIndex;
} VkCommandPoolCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkCommandPool commandPool;
  VkCommandBufferLevel level;
  uint32_t commandBufferCount;
} VkCommandBufferAllocateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint64_t unused[5];
} VkCommandBufferInheritanceInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags flags;
  const VkCommandBufferInheritanceInfo *pInheritanceInfo;
} VkCommandBufferBeginInfo;

typedef struct {
  VkDeviceSize srcOffset, dstOffset, size;
} VkBufferCopy;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  VkFlags srcAccessMask, dstAccessMask;
} VkMemoryBarrier;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint64_t unused_1[3];
  uint32_t commandBufferCount;
  const VkCommandBuffer *pCommandBuffers;
  uint64_t unused_2[2];
} VkSubmitInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused;
} VkFenceCreateInfo;

typedef struct {
  VkStructureType sType;
  const void *pNext;
  uint32_t unused_1, queryType, queryCount, unused_2;
} VkQueryPoolCreateInfo;

// ---- Functions ----

typedef void (*PFN_vkVoidFunction)(void);
typedef PFN_vkVoidFunction (*PFN_vkGetInstanceProcAddr)(VkInstance, const char *);
typedef VkResult (*PFN_vkEnumerateInstanceExtensionProperties)(const char *, uint32_t *,
                                                               VkExtensionProperties *);
typedef VkResult (*PFN_vkCreateInstance)(const VkInstanceCreateInfo *,
                                         const VkAllocationCallbacks *, VkInstance *);
typedef VkResult (*PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(
    VkPhysicalDevice, uint32_t *, VkCooperativeMatrixPropertiesKHR *);

// Those that every instance has, as X(result, name without "vk", parameters).
// clang-format off
#define VULKAN_FUNCTIONS(X) \
  X(VkResult, AllocateCommandBuffers, VkDevice, const VkCommandBufferAllocateInfo *, \
    VkCommandBuffer *) \
  X(VkResult, AllocateMemory, VkDevice, const VkMemoryAllocateInfo *, \
    const VkAllocationCallbacks *, VkDeviceMemory *) \
  X(VkResult, BeginCommandBuffer, VkCommandBuffer, const VkCommandBufferBeginInfo *) \
  X(VkResult, BindBufferMemory, VkDevice, VkBuffer, VkDeviceMemory, VkDeviceSize) \
  X(void, CmdBindPipeline, VkCommandBuffer, uint32_t, VkPipeline) \
  X(void, CmdCopyBuffer, VkCommandBuffer, VkBuffer, VkBuffer, uint32_t, const VkBufferCopy *) \
  X(void, CmdDispatch, VkCommandBuffer, uint32_t, uint32_t, uint32_t) \
  X(void, CmdExecuteCommands, VkCommandBuffer, uint32_t, const VkCommandBuffer *) \
  X(void, CmdFillBuffer, VkCommandBuffer, VkBuffer, VkDeviceSize, VkDeviceSize, uint32_t) \
  X(void, CmdPipelineBarrier, VkCommandBuffer, VkFlags, VkFlags, VkFlags, uint32_t, \
    const VkMemoryBarrier *, uint32_t, const VkBufferMemoryBarrier *, uint32_t, \
    const VkImageMemoryBarrier *) \
  X(void, CmdPushConstants, VkCommandBuffer, VkPipelineLayout, VkFlags, uint32_t, uint32_t, \
    const void *) \
  X(void, CmdResetQueryPool, VkCommandBuffer, VkQueryPool, uint32_t, uint32_t) \
  X(void, CmdWriteTimestamp, VkCommandBuffer, VkFlags, VkQueryPool, uint32_t) \
  X(VkResult, CreateBuffer, VkDevice, const VkBufferCreateInfo *, const VkAllocationCallbacks *, \
    VkBuffer *) \
  X(VkResult, CreateCommandPool, VkDevice, const VkCommandPoolCreateInfo *, \
    const VkAllocationCallbacks *, VkCommandPool *) \
  X(VkResult, CreateComputePipelines, VkDevice, VkPipelineCache, uint32_t, \
    const VkComputePipelineCreateInfo *, const VkAllocationCallbacks *, VkPipeline *) \
  X(VkResult, CreateDevice, VkPhysicalDevice, const VkDeviceCreateInfo *, \
    const VkAllocationCallbacks *, VkDevice *) \
  X(VkResult, CreateFence, VkDevice, const VkFenceCreateInfo *, const VkAllocationCallbacks *, \
    VkFence *) \
  X(VkResult, CreatePipelineCache, VkDevice, const VkPipelineCacheCreateInfo *, \
    const VkAllocationCallbacks *, VkPipelineCache *) \
  X(VkResult, CreatePipelineLayout, VkDevice, const VkPipelineLayoutCreateInfo *, \
    const VkAllocationCallbacks *, VkPipelineLayout *) \
  X(VkResult, CreateQueryPool, VkDevice, const VkQueryPoolCreateInfo *, \
    const VkAllocationCallbacks *, VkQueryPool *) \
  X(VkResult, CreateShaderModule, VkDevice, const VkShaderModuleCreateInfo *, \
    const VkAllocationCallbacks *, VkShaderModule *) \
  X(void, DestroyBuffer, VkDevice, VkBuffer, const VkAllocationCallbacks *) \
  X(void, DestroyCommandPool, VkDevice, VkCommandPool, const VkAllocationCallbacks *) \
  X(void, DestroyDevice, VkDevice, const VkAllocationCallbacks *) \
  X(void, DestroyFence, VkDevice, VkFence, const VkAllocationCallbacks *) \
  X(void, DestroyInstance, VkInstance, const VkAllocationCallbacks *) \
  X(void, DestroyPipeline, VkDevice, VkPipeline, const VkAllocationCallbacks *) \
  X(void, DestroyPipelineCache, VkDevice, VkPipelineCache, const VkAllocationCallbacks *) \
  X(void, DestroyPipelineLayout, VkDevice, VkPipelineLayout, const VkAllocationCallbacks *) \
  X(void, DestroyQueryPool, VkDevice, VkQueryPool, const VkAllocationCallbacks *) \
  X(void, DestroyShaderModule, VkDevice, VkShaderModule, const VkAllocationCallbacks *) \
  X(VkResult, DeviceWaitIdle, VkDevice) \
  X(VkResult, EndCommandBuffer, VkCommandBuffer) \
  X(VkResult, EnumerateDeviceExtensionProperties, VkPhysicalDevice, const char *, uint32_t *, \
    VkExtensionProperties *) \
  X(VkResult, EnumeratePhysicalDevices, VkInstance, uint32_t *, VkPhysicalDevice *) \
  X(void, FreeCommandBuffers, VkDevice, VkCommandPool, uint32_t, const VkCommandBuffer *) \
  X(void, FreeMemory, VkDevice, VkDeviceMemory, const VkAllocationCallbacks *) \
  X(uint64_t, GetBufferDeviceAddress, VkDevice, const VkBufferDeviceAddressInfo *) \
  X(void, GetBufferMemoryRequirements, VkDevice, VkBuffer, VkMemoryRequirements *) \
  X(void, GetDeviceQueue, VkDevice, uint32_t, uint32_t, VkQueue *) \
  X(VkResult, GetFenceStatus, VkDevice, VkFence) \
  X(void, GetPhysicalDeviceFeatures2, VkPhysicalDevice, VkPhysicalDeviceFeatures2 *) \
  X(void, GetPhysicalDeviceMemoryProperties2, VkPhysicalDevice, \
    VkPhysicalDeviceMemoryProperties2 *) \
  X(void, GetPhysicalDeviceProperties, VkPhysicalDevice, VkPhysicalDeviceProperties *) \
  X(void, GetPhysicalDeviceProperties2, VkPhysicalDevice, VkPhysicalDeviceProperties2 *) \
  X(void, GetPhysicalDeviceQueueFamilyProperties, VkPhysicalDevice, uint32_t *, \
    VkQueueFamilyProperties *) \
  X(VkResult, GetPipelineCacheData, VkDevice, VkPipelineCache, size_t *, void *) \
  X(VkResult, GetQueryPoolResults, VkDevice, VkQueryPool, uint32_t, uint32_t, size_t, void *, \
    VkDeviceSize, VkFlags) \
  X(VkResult, MapMemory, VkDevice, VkDeviceMemory, VkDeviceSize, VkDeviceSize, VkFlags, void **) \
  X(VkResult, QueueSubmit, VkQueue, uint32_t, const VkSubmitInfo *, VkFence) \
  X(VkResult, ResetFences, VkDevice, uint32_t, const VkFence *) \
  X(VkResult, WaitForFences, VkDevice, uint32_t, const VkFence *, VkBool32, uint64_t)
// clang-format on

// Vulkan's functions, found at run time so that one binary runs with or without a loader.
#pragma once

#define VK_NO_PROTOTYPES
#include <stdbool.h>
#include <vulkan/vulkan_core.h>

// clang-format off
#define VULKAN_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdExecuteCommands) X(CmdFillBuffer) \
  X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdResetQueryPool) X(CmdWriteTimestamp) \
  X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) X(CreateDevice) X(CreateFence) \
  X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule) \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDevice) X(DestroyFence) X(DestroyInstance) \
  X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout) X(DestroyQueryPool) \
  X(DestroyShaderModule) X(DeviceWaitIdle) X(EndCommandBuffer) \
  X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(FreeCommandBuffers) \
  X(FreeMemory) X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) \
  X(GetFenceStatus) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties2) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPipelineCacheData) X(GetQueryPoolResults) \
  X(MapMemory) X(QueueSubmit) X(ResetFences) X(WaitForFences)
// clang-format on

typedef struct {
  VkInstance instance;
  PFN_vkGetInstanceProcAddr find; // for the functions of extensions
#define DECLARE(name) PFN_vk##name name;
  VULKAN_FUNCTIONS(DECLARE)
#undef DECLARE
} Api;

extern Api vk;

// Opens the loader and creates the instance.
bool api_open(void);

// True for VK_SUCCESS; otherwise fails, naming what was being done.
bool api_check(VkResult result, const char *action);

bool has_extension(const VkExtensionProperties *extensions, uint32_t count, const char *name);

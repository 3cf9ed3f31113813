// Command buffers, barriers and fences.
#include "base/system.h"
#include "vulkan/gpu.h"
#include "vulkan/state.h"

// Blocking on a fence costs 25 us more than polling it, and up to a millisecond if the processor
// has gone to sleep meanwhile.
static const double POLL_SECONDS = 20e-3;
static const uint64_t SLICE_NANOSECONDS = 50000000;

static double submit_count;

double vulkan_submit_count(void) { return submit_count; }

void command_barrier(VkCommandBuffer commands, Barrier barrier) {
  if (!commands) return; // a rehearsal
  enum {
    KERNELS = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
    ALL_WORK = KERNELS | VK_PIPELINE_STAGE_TRANSFER_BIT,
    ALL_WRITES = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
    KERNEL_ACCESS = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT,
    ALL_ACCESS = KERNEL_ACCESS | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
  };
  static const struct {
    uint32_t earlier, later, written, accessed;
  } scopes[] = {
      [BARRIER_BETWEEN_KERNELS] = {KERNELS, KERNELS, VK_ACCESS_SHADER_WRITE_BIT, KERNEL_ACCESS},
      [BARRIER_AFTER_EVERYTHING] = {ALL_WORK, ALL_WORK, ALL_WRITES, ALL_ACCESS},
      [BARRIER_BEFORE_HOST] = {ALL_WORK, VK_PIPELINE_STAGE_HOST_BIT, ALL_WRITES,
                               VK_ACCESS_HOST_READ_BIT},
  };
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, scopes[barrier].written,
                            scopes[barrier].accessed};
  vk.CmdPipelineBarrier(commands, scopes[barrier].earlier, scopes[barrier].later, 0, 1, &memory, 0,
                        NULL, 0, NULL);
}

bool commands_allocate(Gpu *gpu, VkCommandBufferLevel level, VkCommandBuffer *commands) {
  VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = gpu->pool,
                                      .level = level,
                                      .commandBufferCount = 1};
  return gpu_check(gpu, vk.AllocateCommandBuffers(gpu->handle, &info, commands), "record commands");
}

VkResult commands_begin(VkCommandBuffer commands, VkFlags usage) {
  VkCommandBufferInheritanceInfo nothing = {.sType =
                                                VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                   .flags = usage,
                                   .pInheritanceInfo = &nothing};
  return vk.BeginCommandBuffer(commands, &info);
}

// A fence alone does not make a device's writes visible to the host.
VkResult commands_end(VkCommandBuffer commands) {
  command_barrier(commands, BARRIER_BEFORE_HOST);
  return vk.EndCommandBuffer(commands);
}

VkResult commands_submit(const Gpu *gpu, VkCommandBuffer commands, VkFence fence) {
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .commandBufferCount = 1,
                       .pCommandBuffers = &commands};
  submit_count++;
  return vk.QueueSubmit(gpu->queue, 1, &info, fence);
}

bool fence_create(Gpu *gpu, VkFence *fence) {
  VkFenceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  return gpu_check_made(gpu, vk.CreateFence(gpu->handle, &info, NULL, fence), fence,
                        "create a fence");
}

// Also resets the fence. Polling a software device would only take a processor from it.
bool fence_wait(Gpu *gpu, VkFence fence, Patience patience) {
  double end = gpu_is_software(gpu) ? 0 : system_seconds() + POLL_SECONDS;
  VkResult status = vk.GetFenceStatus(gpu->handle, fence);
  while (status == VK_NOT_READY && system_seconds() < end) {
    status = vk.GetFenceStatus(gpu->handle, fence);
  }
  while (status == VK_NOT_READY || status == VK_TIMEOUT) {
    if (status == VK_TIMEOUT && patience == WAIT_UNTIL_INTERRUPTED && is_interrupt_pending &&
        is_interrupt_pending()) {
      return FAIL(FAILURE_INTERRUPT, "the wait for the GPU was interrupted");
    }
    status = vk.WaitForFences(gpu->handle, 1, &fence, VK_TRUE, SLICE_NANOSECONDS);
  }
  if (status == VK_SUCCESS) status = vk.ResetFences(gpu->handle, 1, &fence);
  return gpu_check_vital(gpu, status, "finish its work");
}

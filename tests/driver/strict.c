// A Vulkan driver for tests: lavapipe, made as unforgiving as the specification allows.
//
// It reports the least limits, and the memory of a discrete card whose own memory cannot be mapped.
// Since it lies below the validation layer, that layer enforces both. Mapped memory is absent in a
// forked child, as on real cards. R's tests set its faults through .C().
#define _GNU_SOURCE // for madvise
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

// clang-format off
#define WRAPPED(X) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceMemoryProperties2) \
  X(GetBufferMemoryRequirements) X(AllocateMemory) X(MapMemory) X(FreeMemory) X(CreateBuffer) \
  X(CreateCommandPool) X(CreateFence) X(CreatePipelineLayout) X(CreateQueryPool) \
  X(CreateShaderModule) X(CreateComputePipelines) X(AllocateCommandBuffers) X(QueueSubmit) \
  X(DestroyPipeline) X(GetFenceStatus) X(WaitForFences) X(GetDeviceQueue)
// clang-format on

static struct {
#define DECLARE(name) PFN_vk##name name;
  WRAPPED(DECLARE)
} real;

// ---- Faults ----

enum { NEVER = -1 };

// Pipelines are made on several threads at once.
static atomic_int objects_left = NEVER, calls_left = NEVER, live_pipelines;
static bool is_stalled, is_own_heap_full;

// That many more objects can be made. Gives back whether the last allowance was used up.
void allow_objects(int *count) {
  int was_used_up = objects_left == 0;
  objects_left = *count;
  *count = was_used_up;
}

// The device is lost after that many more submits and waits.
void allow_calls(const int *count) { calls_left = *count; }

// While stalled, no fence seems to signal.
void stall(const int *on) { is_stalled = *on; }

// The device's own heap is full, and the host's is not.
void fill_own_heap(const int *on) { is_own_heap_full = *on; }

void count_pipelines(int *count) { *count = live_pipelines; }

static bool is_used_up(atomic_int *left) {
  int seen = *left;
  while (seen > 0 && !atomic_compare_exchange_weak(left, &seen, seen - 1)) continue;
  return seen == 0;
}

// ---- The journal, which shows whether devices work at the same time ----

enum { MOST_DEVICES = 16, LONGEST_JOURNAL = 256 };

// In the order that they were opened. With both of the Makefile's manifests there are two.
static struct {
  VkDevice device;
  VkQueue queue;
} opened[MOST_DEVICES];
static int opened_count;

// A submit is the number of its device, from 1, and a wait is minus that number.
static int journal[LONGEST_JOURNAL], journal_length;

// Fills LONGEST_JOURNAL events, with 0 after the last, and starts a new journal.
void take_journal(int *events) {
  memcpy(events, journal, sizeof journal);
  memset(journal, 0, sizeof journal);
  journal_length = 0;
}

static void note(VkQueue submitted_to, VkDevice waited_for) {
  for (int i = 0; i < opened_count && journal_length < LONGEST_JOURNAL; i++) {
    if (opened[i].queue == submitted_to) journal[journal_length++] = i + 1;
    if (opened[i].device == waited_for) journal[journal_length++] = -(i + 1);
  }
}

static void GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *queue) {
  real.GetDeviceQueue(device, family, index, queue);
  // The validation layer asks for the same queue too.
  bool is_known = opened_count > 0 && opened[opened_count - 1].queue == *queue;
  if (is_known || opened_count == MOST_DEVICES) return;
  opened[opened_count].device = device;
  opened[opened_count++].queue = *queue;
}

// ---- Limits ----

static void lower_limits(VkPhysicalDeviceLimits *limits) {
  limits->maxComputeWorkGroupInvocations = 128;
  limits->maxComputeSharedMemorySize = 16 << 10;
  limits->maxPushConstantsSize = 128;
  limits->maxMemoryAllocationCount = 4096;
  for (int axis = 0; axis < 3; axis++) {
    limits->maxComputeWorkGroupCount[axis] = 65535;
    limits->maxComputeWorkGroupSize[axis] = axis < 2 ? 128 : 64;
  }
}

// GGMLR_DRIVER_KINDS has a letter for each device, in the order that they are first asked about: i
// to pass for an integrated GPU, d for a discrete one.
static void disguise(VkPhysicalDevice device, VkPhysicalDeviceProperties *told) {
  static VkPhysicalDevice seen[MOST_DEVICES];
  const char *kinds = getenv("GGMLR_DRIVER_KINDS"), *moltenvk = getenv("GGMLR_DRIVER_MOLTENVK");
  if (moltenvk) told->driverVersion = (uint32_t)strtol(moltenvk, NULL, 10);
  if (!kinds) return;
  int at = 0;
  while (seen[at] && seen[at] != device) at++;
  seen[at] = device;
  told->deviceType = kinds[at] == 'i' ? VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
                                      : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  snprintf(told->deviceName, sizeof told->deviceName, "card %c", kinds[at]);
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *told) {
  real.GetPhysicalDeviceProperties(device, told);
  lower_limits(&told->limits);
  disguise(device, told);
  if (getenv("GGMLR_DRIVER_IS_OLD")) told->apiVersion = VK_API_VERSION_1_1;
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device,
                                         VkPhysicalDeviceProperties2 *told) {
  real.GetPhysicalDeviceProperties2(device, told);
  lower_limits(&told->properties.limits);
  for (VkBaseOutStructure *part = told->pNext; part; part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES &&
        getenv("GGMLR_DRIVER_MOLTENVK")) {
      ((VkPhysicalDeviceVulkan12Properties *)part)->driverID = VK_DRIVER_ID_MOLTENVK;
    }
    if (part->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) continue;
    ((VkPhysicalDeviceVulkan11Properties *)part)->maxMemoryAllocationSize = 1 << 30;
  }
}

// ---- Memory ----

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device,
                                              VkPhysicalDeviceMemoryProperties *told) {
  real.GetPhysicalDeviceMemoryProperties(device, told);
  told->memoryTypeCount = told->memoryHeapCount = 2;
  told->memoryHeaps[1] = (VkMemoryHeap){told->memoryHeaps[0].size, 0};
  told->memoryTypes[0] = (VkMemoryType){VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0};
  told->memoryTypes[1] =
      (VkMemoryType){VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 1};
}

static void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device,
                                               VkPhysicalDeviceMemoryProperties2 *told) {
  real.GetPhysicalDeviceMemoryProperties2(device, told);
  GetPhysicalDeviceMemoryProperties(device, &told->memoryProperties);
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                        VkMemoryRequirements *needs) {
  real.GetBufferMemoryRequirements(device, buffer, needs);
  needs->memoryTypeBits = 3;
}

typedef struct {
  VkDeviceMemory memory;
  char *start;
  size_t bytes;
} Allocation;

// NULL finds a free entry. The validation layer keeps their number within the limit.
static Allocation *allocation_of(VkDeviceMemory memory) {
  static Allocation allocations[4097];
  Allocation *found = allocations;
  while (found->memory != memory) found++;
  return found;
}

static void advise_whole_pages(const Allocation *allocation, int advice) {
  size_t page = (size_t)getpagesize(), skipped = page - (size_t)allocation->start % page;
  madvise(allocation->start + skipped, (allocation->bytes - skipped) / page * page, advice);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
  if (is_used_up(&objects_left)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (is_own_heap_full && info->memoryTypeIndex == 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo of_lavapipe = *info;
  of_lavapipe.memoryTypeIndex = 0;
  VkResult result = real.AllocateMemory(device, &of_lavapipe, callbacks, memory);
  if (result == VK_SUCCESS) {
    *allocation_of(NULL) = (Allocation){*memory, NULL, info->allocationSize};
  }
  return result;
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                          VkDeviceSize size, VkMemoryMapFlags flags, void **start) {
  if (is_used_up(&objects_left)) return VK_ERROR_OUT_OF_HOST_MEMORY;
  VkResult result = real.MapMemory(device, memory, offset, size, flags, start);
  allocation_of(memory)->start = *start;
  advise_whole_pages(allocation_of(memory), MADV_DONTFORK);
  return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory,
                       const VkAllocationCallbacks *callbacks) {
  Allocation *allocation = allocation_of(memory);
  if (allocation->start) advise_whole_pages(allocation, MADV_DOFORK);
  *allocation = (Allocation){0};
  real.FreeMemory(device, memory, callbacks);
}

// ---- Other objects ----

// After a failure the handle is undefined, so here it is rubbish.
#define CREATOR(name)                                                                              \
  static VkResult Create##name(VkDevice device, const Vk##name##CreateInfo *info,                  \
                               const VkAllocationCallbacks *callbacks, Vk##name *made) {           \
    memset((void *)made, 0x55, sizeof(Vk##name));                                                  \
    return is_used_up(&objects_left) ? VK_ERROR_OUT_OF_HOST_MEMORY                                 \
                                     : real.Create##name(device, info, callbacks, made);           \
  }

CREATOR(Buffer)
CREATOR(CommandPool)
CREATOR(Fence)
CREATOR(PipelineLayout)
CREATOR(QueryPool)

// If GGMLR_DRIVER_SHADERS names a folder, each module is also written there.
static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *callbacks, VkShaderModule *made) {
  static int count;
  const char *folder = getenv("GGMLR_DRIVER_SHADERS");
  if (folder) {
    char path[4096];
    snprintf(path, sizeof path, "%s/made-%d.spv", folder, count++);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(info->pCode, info->codeSize, 1, file) != 1 || fclose(file) != 0) abort();
  }
  memset((void *)made, 0x55, sizeof(VkShaderModule));
  return is_used_up(&objects_left) ? VK_ERROR_OUT_OF_HOST_MEMORY
                                   : real.CreateShaderModule(device, info, callbacks, made);
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos,
                                       const VkAllocationCallbacks *callbacks, VkPipeline *made) {
  if (is_used_up(&objects_left)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  live_pipelines += (int)count;
  return real.CreateComputePipelines(device, cache, count, infos, callbacks, made);
}

static void DestroyPipeline(VkDevice device, VkPipeline pipeline,
                            const VkAllocationCallbacks *callbacks) {
  live_pipelines--;
  real.DestroyPipeline(device, pipeline, callbacks);
}

static VkResult AllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo *info,
                                       VkCommandBuffer *made) {
  return is_used_up(&objects_left) ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                                   : real.AllocateCommandBuffers(device, info, made);
}

// ---- Work ----

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *work,
                            VkFence fence) {
  note(queue, NULL);
  return is_used_up(&calls_left) ? VK_ERROR_DEVICE_LOST
                                 : real.QueueSubmit(queue, count, work, fence);
}

static VkResult GetFenceStatus(VkDevice device, VkFence fence) {
  note(NULL, device);
  if (is_used_up(&calls_left)) return VK_ERROR_DEVICE_LOST;
  return is_stalled ? VK_NOT_READY : real.GetFenceStatus(device, fence);
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                              uint64_t nanoseconds) {
  if (!is_stalled) return real.WaitForFences(device, count, fences, all, nanoseconds);
  for (uint64_t slept = 0; slept < nanoseconds; slept += 1000000) usleep(1000);
  return VK_TIMEOUT;
}

// ---- What the loader calls ----

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

static PFN_vkVoidFunction wrap(const char *name, PFN_vkVoidFunction found) {
#define WRAP(function)                                                                             \
  if (found && (strcmp(name, "vk" #function) == 0 || strcmp(name, "vk" #function "KHR") == 0)) {   \
    real.function = (PFN_vk##function)found;                                                       \
    return (PFN_vkVoidFunction)(function);                                                         \
  }
  WRAPPED(WRAP)
  return found;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
  return wrap(name, real.GetDeviceProcAddr(device, name));
}

static void *from_lavapipe(const char *name) {
  return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_LOCAL), name);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
  return wrap(name, ((PFN_vkGetInstanceProcAddr)from_lavapipe(__func__))(instance, name));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  if (*version > 5) *version = 5; // later ones ask for more entry points
  return ((VkResult(*)(uint32_t *))from_lavapipe(__func__))(version);
}

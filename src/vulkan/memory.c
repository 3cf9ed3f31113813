// Device memory. Vulkan allocations are slow and few, so storages are ranges of large blocks.
//
// A released range can be handed out at once, even while queued commands use it: its next user is
// a later command on the same queue, behind a barrier. Mapped memory is released only when idle.
#include "vulkan/state.h"

enum { ALIGNMENT = 256, MEGABYTE = 1 << 20 };

// Shaders index with 32 bits, and some drivers then compute a 32-bit byte offset.
static const VkDeviceSize LARGEST_STORAGE = 0xffffff00;

// Empty blocks are kept up to this share of the heap, for the next step of a loop.
static const double SPARE_SHARE = 0.05;

#define MAPPED (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)

static const struct {
  size_t block_bytes;
  VkFlags flags[2]; // the best, and the least that will do
} kinds[MEMORY_USE_COUNT] = {
    [MEMORY_RESIDENT] = {(size_t)64 * MEGABYTE, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}},
    [MEMORY_INBOUND] = {(size_t)16 * MEGABYTE,
                        {MAPPED | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, MAPPED}},
    [MEMORY_OUTBOUND] = {(size_t)16 * MEGABYTE,
                         {MAPPED | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, MAPPED}},
};

// An integrated GPU may have as little as 256 MB of its own, and reaches the host's heap about as
// fast. A discrete one would silently become many times slower there, so it gets an error instead.
static bool overflows_to_host(const Gpu *gpu) { return !gpu_is_discrete(gpu); }

typedef struct {
  VkPhysicalDeviceMemoryProperties types;
  double total, available; // in the heaps of resident memory; `available` is 0 if unknown
} Heaps;

static Heaps query_heaps(const Gpu *gpu) {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 properties = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
      .pNext = gpu->has_budget ? &budget : NULL};
  vk.GetPhysicalDeviceMemoryProperties2(gpu->physical, &properties);
  const VkMemoryType *type = properties.memoryProperties.memoryTypes;
  while (!(type->propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)) type++;
  Heaps heaps = {.types = properties.memoryProperties};
  for (uint32_t heap = 0; heap < heaps.types.memoryHeapCount; heap++) {
    if (heap != type->heapIndex && !overflows_to_host(gpu)) continue;
    heaps.total += (double)heaps.types.memoryHeaps[heap].size;
    heaps.available += (double)budget.heapBudget[heap] - (double)budget.heapUsage[heap];
  }
  return heaps;
}

bool gpu_report_memory(Device *device, MemoryReport *report) {
  Gpu *gpu = (Gpu *)device;
  if (!gpu_check_usable(gpu)) return false;
  double held = 0, used = 0;
  for (const Block *block = gpu->blocks; block; block = block->next) {
    if (block->use != MEMORY_RESIDENT) continue;
    held += (double)block->bytes;
    used += (double)block->used;
  }
  Heaps heaps = query_heaps(gpu);
  double unused = (gpu->has_budget ? heaps.available + held : heaps.total) - used;
  *report = (MemoryReport){unused > 0 ? unused : 0, heaps.total};
  return true;
}

static void destroy_block(const Gpu *gpu, Block *block) {
  vk.DestroyBuffer(gpu->handle, block->buffer, NULL);
  vk.FreeMemory(gpu->handle, block->memory, NULL);
  ranges_close(&block->ranges);
  memory_free(block);
}

void gpu_free_blocks(Gpu *gpu) {
  while (gpu->blocks) {
    Block *block = gpu->blocks;
    gpu->blocks = block->next;
    destroy_block(gpu, block);
  }
}

// Gives empty blocks back to the driver if together they are more than `spare` bytes.
static void trim_blocks(Gpu *gpu, double spare) {
  for (const Block *block = gpu->blocks; block; block = block->next) {
    if (block->used == 0) spare -= (double)block->bytes;
  }
  if (spare >= 0 || !stream_finish(gpu, WAIT_TO_THE_END)) return;
  for (Block **link = &gpu->blocks; *link;) {
    Block *block = *link;
    *link = block->used ? block : block->next;
    if (block->used) {
      link = &block->next;
    } else {
      destroy_block(gpu, block);
    }
  }
}

static VkResult allocate_memory(const Gpu *gpu, Block *block,
                                const VkPhysicalDeviceMemoryProperties *types) {
  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(gpu->handle, block->buffer, &needs);
  VkMemoryAllocateFlagsInfo addressable = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &addressable, needs.size, 0};
  int choices = block->use == MEMORY_RESIDENT && !overflows_to_host(gpu) ? 1 : 2;
  bool is_full[LENGTH_OF(types->memoryHeaps)] = {false};
  for (int choice = 0; choice < choices; choice++) {
    VkFlags flags = kinds[block->use].flags[choice];
    for (uint32_t type = 0; type < types->memoryTypeCount; type++) {
      uint32_t heap = types->memoryTypes[type].heapIndex;
      if (!((needs.memoryTypeBits >> type) & 1) || is_full[heap] ||
          (types->memoryTypes[type].propertyFlags & flags) != flags ||
          types->memoryHeaps[heap].size < needs.size) {
        continue;
      }
      info.memoryTypeIndex = type;
      VkDeviceMemory memory;
      is_full[heap] = vk.AllocateMemory(gpu->handle, &info, NULL, &memory) != VK_SUCCESS;
      if (is_full[heap] && choice == 0) break; // another heap of the best kind is a scarce one
      if (is_full[heap]) continue;
      block->memory = memory;
      return vk.BindBufferMemory(gpu->handle, block->buffer, memory, 0);
    }
  }
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult create_block(const Gpu *gpu, Block *block,
                             const VkPhysicalDeviceMemoryProperties *types) {
  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = block->bytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer buffer;
  VkResult result = vk.CreateBuffer(gpu->handle, &info, NULL, &buffer);
  if (result != VK_SUCCESS) return result;
  block->buffer = buffer;
  result = allocate_memory(gpu, block, types);
  if (result != VK_SUCCESS) return result;
  block->address = vk.GetBufferDeviceAddress(
      gpu->handle,
      &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, buffer});
  if (block->use == MEMORY_RESIDENT) return VK_SUCCESS;
  return vk.MapMemory(gpu->handle, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->host);
}

static Block *add_block(Gpu *gpu, size_t bytes, MemoryUse use, const Heaps *heaps) {
  uint32_t count = 0;
  Block **last = &gpu->blocks; // older blocks fill first, so that newer ones can empty
  for (; *last; last = &(*last)->next) count++;
  bool has_room = count < gpu->properties.limits.maxMemoryAllocationCount ||
                  FAIL(FAILURE_MEMORY, "this GPU allows only %u allocations", count);
  Block *block = has_room ? memory_zeroed(1, sizeof *block) : NULL;
  if (!block) return NULL;
  block->bytes = bytes > kinds[use].block_bytes ? bytes : kinds[use].block_bytes;
  block->use = use;
  if (!ranges_open(&block->ranges, (int64_t)block->bytes) ||
      !gpu_check(gpu, create_block(gpu, block, &heaps->types), "hold a tensor")) {
    destroy_block(gpu, block);
    return NULL;
  }
  return *last = block;
}

static size_t padded(size_t bytes) {
  return (size_t)round_up(larger((int64_t)bytes, 1), ALIGNMENT);
}

// Leaves the storage without a block if there is no gap for it.
static bool take_from(Block *block, Storage *storage, size_t bytes) {
  int64_t start;
  if (!ranges_take(&block->ranges, (int64_t)bytes, &start)) return false;
  if (start == NONE) return true;
  block->used += bytes;
  storage->block = block;
  storage->address = block->address + (uint64_t)start;
  storage->host = block->host ? block->host + start : NULL;
  return true;
}

bool gpu_allocate(Device *device, Storage *storage, size_t bytes, MemoryUse use) {
  Gpu *gpu = (Gpu *)device;
  if (!gpu_check_usable(gpu)) return false;
  if (memory_is_refused()) return api_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "hold a tensor");
  bytes = padded(bytes);
  VkDeviceSize limit =
      gpu->largest_allocation < LARGEST_STORAGE ? gpu->largest_allocation : LARGEST_STORAGE;
  if (bytes > limit) {
    return FAIL(FAILURE_MEMORY, "%.0f MB is more than this GPU's limit of %.0f MB in one piece",
                (double)bytes / 1e6, (double)limit / 1e6);
  }
  for (Block *block = gpu->blocks; block; block = block->next) {
    if (block->use != use || block->bytes - block->used < bytes) continue;
    if (!take_from(block, storage, bytes)) return false;
    if (storage->block) return true;
  }
  Heaps heaps = query_heaps(gpu);
  trim_blocks(gpu, SPARE_SHARE * heaps.total);
  Block *block = add_block(gpu, bytes, use, &heaps);
  if (!block) {
    trim_blocks(gpu, 0);
    block = add_block(gpu, bytes, use, &heaps);
  }
  return block && take_from(block, storage, bytes);
}

void gpu_release(Storage *storage) {
  if (!((Gpu *)storage->device)->handle) return; // the blocks went with the device
  Block *block = storage->block;
  size_t bytes = padded(storage->bytes);
  ranges_give_back(&block->ranges,
                   (Range){(int64_t)(storage->address - block->address), (int64_t)bytes});
  block->used -= bytes;
}

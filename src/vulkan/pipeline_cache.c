// The driver's compiled pipelines, kept on disk: each costs about 30 ms to make. The cache only
// saves time, so no failure here is an error.
#include <stdio.h>

#include "base/sealed_file.h"
#include "vulkan/gpu.h"
#include "vulkan/state.h"

// A cache that outgrows the limit is dropped, and fills again with what is still in use.
enum { MOST_BYTES = 64 << 20, HEADER_BYTES = 32 };

static char folder[LONGEST_PATH - 64];

void vulkan_set_cache_folder(const char *path) {
  snprintf(folder, sizeof folder, "%s", strlen(path) < sizeof folder ? path : "");
}

static bool path_of_cache(const Gpu *gpu, char path[LONGEST_PATH]) {
  snprintf(path, LONGEST_PATH, "%s/pipelines-%x-%x", folder, gpu->properties.vendorID,
           gpu->properties.deviceID);
  return *folder;
}

// A driver ignores the data of another.
static void create_cache(Gpu *gpu, const void *data, size_t bytes) {
  VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = bytes,
                                    .pInitialData = data};
  if (vk.CreatePipelineCache(gpu->handle, &info, NULL, &gpu->cache) != VK_SUCCESS) {
    gpu->cache = VK_NULL_HANDLE;
  }
  gpu->cached_bytes = bytes;
}

void pipeline_cache_open(Gpu *gpu) {
  char path[LONGEST_PATH];
  size_t bytes = 0;
  void *data = path_of_cache(gpu, path) ? sealed_file_read(path, MOST_BYTES, &bytes) : NULL;
  create_cache(gpu, data, data ? bytes : 0);
  memory_free(data);
}

void pipeline_cache_trim(Gpu *gpu) {
  size_t bytes = 0;
  if (gpu->cache) vk.GetPipelineCacheData(gpu->handle, gpu->cache, &bytes, NULL);
  if (bytes <= MOST_BYTES) return;
  vk.DestroyPipelineCache(gpu->handle, gpu->cache, NULL);
  create_cache(gpu, NULL, 0);
}

void pipeline_cache_close(Gpu *gpu) {
  char path[LONGEST_PATH];
  size_t bytes = 0;
  if (gpu->cache && !gpu->is_lost && path_of_cache(gpu, path)) {
    vk.GetPipelineCacheData(gpu->handle, gpu->cache, &bytes, NULL);
  }
  if (bytes > MOST_BYTES) {
    system_remove(path);
  } else if (bytes > HEADER_BYTES && bytes != gpu->cached_bytes) {
    void *data = memory_allocate(bytes);
    if (data && vk.GetPipelineCacheData(gpu->handle, gpu->cache, &bytes, data) == VK_SUCCESS) {
      sealed_file_write(path, data, bytes);
    }
    memory_free(data);
  }
  vk.DestroyPipelineCache(gpu->handle, gpu->cache, NULL);
  gpu->cache = VK_NULL_HANDLE;
}

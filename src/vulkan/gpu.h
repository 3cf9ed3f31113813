// The Vulkan back end.
#pragma once

#include "base/device.h"

// The usable devices, discrete ones first. A software device, such as lavapipe, counts only where
// there is no hardware one. GGML_VK_VISIBLE_DEVICES chooses among them, at the first call. With
// none, last_failure() says why.
int vulkan_device_count(void);

// `index` must be below the count.
const char *vulkan_device_description(int index);
bool vulkan_device_is_software(int index);
bool vulkan_device_is_integrated(int index);

// Where devices that are opened from now on keep their compiled pipelines; "" for nowhere.
void vulkan_set_cache_folder(const char *path);

// Opens the device on first use.
Device *vulkan_device(int index);

typedef struct {
  bool has_shuffle, has_vote;
  uint32_t subgroup_size, push_constant_bytes;
  uint32_t fragment_edge; // of the matrix units; 0 if they are not in use
} GpuTraits;

// `device` is a result of vulkan_device().
GpuTraits vulkan_traits(const Device *device);

// Has that device start on what it has been given so far, and does not wait. Otherwise work starts
// only when much has collected, or a result is read.
bool vulkan_submit(Device *device);

// How many times work has been submitted to a queue. Tests use it to show that a replay is one.
double vulkan_submit_count(void);

// Closes every device for good. Call it before the process exits, while the driver is still there.
void vulkan_stop(void);

// Finding, opening and closing devices.
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "vulkan/gpu.h"
#include "vulkan/state.h"

enum { MAX_GPUS = 16 };

static Gpu gpus[MAX_GPUS];
static int gpu_count;
static int64_t owning_process; // that searched for devices; 0 before the search
static Failure why_none;

bool gpu_is_ours(const Gpu *gpu) { return gpu->handle && owning_process == system_process_id(); }

static bool check_process(void) {
  return owning_process == system_process_id() ||
         FAIL(FAILURE_DEVICE, "the GPU cannot be used after a fork: use the CPU in forked workers, "
                              "or start them as new processes");
}

bool gpu_check_usable(const Gpu *gpu) {
  if (!check_process()) return false;
  if (!gpu->handle) return FAIL(FAILURE_DEVICE, "the GPU has been closed");
  return !gpu->is_lost ||
         FAIL(FAILURE_DEVICE, "the GPU was lost; restart the process to use it again");
}

// What may still be running must end before its objects are destroyed.
static void lose(Gpu *gpu) {
  gpu->is_lost = true;
  vk.DeviceWaitIdle(gpu->handle);
}

bool gpu_check(Gpu *gpu, VkResult result, const char *action) {
  if (result == VK_ERROR_DEVICE_LOST) lose(gpu);
  return api_check(result, action);
}

bool gpu_check_made(Gpu *gpu, VkResult result, void *handle, const char *action) {
  if (result != VK_SUCCESS) memset(handle, 0, sizeof(uint64_t));
  return gpu_check(gpu, result, action);
}

bool gpu_check_vital(Gpu *gpu, VkResult result, const char *action) {
  if (api_check(result, action)) return true;
  lose(gpu);
  return result != VK_ERROR_DEVICE_LOST &&
         FAIL(FAILURE_DEVICE, "the GPU was lost: %s", last_failure()->message);
}

static bool check_usable(const Device *device) { return gpu_check_usable((const Gpu *)device); }

// ---- Finding ----

static bool find_compute_queue(Gpu *gpu) {
  VkQueueFamilyProperties families[16];
  uint32_t count = LENGTH_OF(families);
  vk.GetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
  for (gpu->queue_family = 0; gpu->queue_family < count; gpu->queue_family++) {
    gpu->clock_bits = families[gpu->queue_family].timestampValidBits;
    if (families[gpu->queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
  }
  return false;
}

// What the device lacks, or NULL.
static const char *find_lack(Gpu *gpu) {
  vk.GetPhysicalDeviceProperties(gpu->physical, &gpu->properties);
  if (gpu->properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  VkPhysicalDeviceVulkan12Properties driver = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties limits = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &driver};
  read_properties(gpu, &limits);
  // Older ones ignore specialization constants in the sizes of arrays, so products would be wrong.
  enum { MOLTENVK_1_3 = 10300 };
  if (driver.driverID == VK_DRIVER_ID_MOLTENVK && gpu->properties.driverVersion < MOLTENVK_1_3) {
    return "MoltenVK 1.3";
  }
  gpu->largest_allocation = limits.maxMemoryAllocationSize;
  gpu->subgroup_size = limits.subgroupSize;
  gpu->subgroup_operations = limits.subgroupSupportedOperations;
  VkPhysicalDeviceVulkan12Features features = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                    .pNext = &features};
  vk.GetPhysicalDeviceFeatures2(gpu->physical, &core);
  gpu->has_f64 = core.features.shaderFloat64;
  gpu->has_memory_model = features.vulkanMemoryModel && features.vulkanMemoryModelDeviceScope;
  gpu->has_i64 = core.features.shaderInt64;
  if (!features.bufferDeviceAddress) return "buffer device addresses";
  return find_compute_queue(gpu) ? NULL : "a compute queue";
}

// Keeps the devices whose numbers `list` has, as in "2,0", in that order.
static bool choose(const char *list) {
  static Gpu found[MAX_GPUS];
  int found_count = gpu_count;
  memcpy(found, gpus, sizeof gpus);
  gpu_count = 0;
  for (const char *rest = list;;) {
    char *end;
    long index = strtol(rest, &end, 10);
    if (end == rest || index < 0 || index >= found_count || !found[index].physical) break;
    gpus[gpu_count++] = found[index];
    found[index].physical = NULL; // none may be listed twice
    if (!*end) return true;
    if (*end != ',') break;
    rest = end + 1;
  }
  gpu_count = 0;
  return FAIL(FAILURE_DEVICE,
              "GGML_VK_VISIBLE_DEVICES must list different numbers from 0 to %d, "
              "with commas between them, not \"%.40s\"",
              found_count - 1, list);
}

static bool search(void) {
  static const VkPhysicalDeviceType preference[] = {
      VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
      VK_PHYSICAL_DEVICE_TYPE_CPU};
  if (!api_open()) return false;
  VkPhysicalDevice found[MAX_GPUS];
  uint32_t count = MAX_GPUS;
  if (vk.EnumeratePhysicalDevices(vk.instance, &count, found) < 0 || count == 0) {
    return FAIL(FAILURE_DEVICE, "no Vulkan device was found");
  }
  for (int rank = 0; rank < LENGTH_OF(preference); rank++) {
    if (preference[rank] == VK_PHYSICAL_DEVICE_TYPE_CPU && gpu_count > 0) break;
    for (uint32_t i = 0; i < count; i++) {
      Gpu gpu = {.physical = found[i]};
      const char *lack = find_lack(&gpu);
      if (lack) failure_record(FAILURE_DEVICE, "%s lacks %s", gpu.properties.deviceName, lack);
      if (!lack && gpu.properties.deviceType == preference[rank]) gpus[gpu_count++] = gpu;
    }
  }
  const char *list = getenv("GGML_VK_VISIBLE_DEVICES");
  return gpu_count > 0 && (!list || !*list || choose(list));
}

int vulkan_device_count(void) {
  if (!owning_process) {
    owning_process = system_process_id();
    if (!search()) why_none = *last_failure();
  }
  if (gpu_count == 0) failure_record(why_none.kind, "%s", why_none.message);
  return gpu_count;
}

const char *vulkan_device_description(int index) { return gpus[index].properties.deviceName; }

bool vulkan_device_is_software(int index) { return gpu_is_software(&gpus[index]); }

bool vulkan_device_is_integrated(int index) {
  return gpus[index].properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

// ---- Opening and closing ----

static bool create_device(Gpu *gpu) {
  uint32_t count = 0, enabled_count = 0;
  vk.EnumerateDeviceExtensionProperties(gpu->physical, NULL, &count, NULL);
  VkExtensionProperties *offered = memory_zeroed(count, sizeof *offered);
  if (!offered) return false;
  vk.EnumerateDeviceExtensionProperties(gpu->physical, NULL, &count, offered);
  const char *wanted[] = {"VK_EXT_memory_budget", "VK_KHR_portability_subset"};
  const char *enabled[LENGTH_OF(wanted) + LENGTH_OF(matrix_extensions)];
  for (int i = 0; i < LENGTH_OF(wanted); i++) {
    if (has_extension(offered, count, wanted[i])) enabled[enabled_count++] = wanted[i];
  }
  gpu->has_budget = has_extension(offered, count, wanted[0]);
  bool may_have_units = has_extension(offered, count, matrix_extensions[0]) &&
                        has_extension(offered, count, matrix_extensions[1]);
  memory_free(offered);

  VkPhysicalDeviceVulkan12Features features = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .bufferDeviceAddress = VK_TRUE,
      .vulkanMemoryModel = gpu->has_memory_model,
      .vulkanMemoryModelDeviceScope = gpu->has_memory_model};
  VkPhysicalDeviceFeatures core = {.shaderFloat64 = gpu->has_f64, .shaderInt64 = gpu->has_i64};
  if (may_have_units) enable_matrix_units(gpu, &features);
  for (int i = 0; gpu->fragment_edge > 0 && i < LENGTH_OF(matrix_extensions); i++) {
    enabled[enabled_count++] = matrix_extensions[i];
  }
  VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = gpu->queue_family,
                                   .queueCount = 1,
                                   .pQueuePriorities = (float[]){1}};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &features,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = enabled_count,
                             .ppEnabledExtensionNames = enabled,
                             .pEnabledFeatures = &core};
  VkDevice handle;
  if (!api_check(vk.CreateDevice(gpu->physical, &info, NULL, &handle), "open the device")) {
    return false;
  }
  gpu->handle = handle;
  vk.GetDeviceQueue(handle, gpu->queue_family, 0, &gpu->queue);
  return true;
}

static void close_device(Gpu *gpu) {
  if (!gpu_is_ours(gpu)) return;
  vk.DeviceWaitIdle(gpu->handle);
  stream_close(gpu);
  pipelines_close(gpu);
  gpu_free_blocks(gpu);
  vk.DestroyDevice(gpu->handle, NULL);
  gpu->handle = NULL;
}

Device *vulkan_device(int index) {
  if (vulkan_device_count() == 0 || !check_process()) return NULL;
  if (index < 0 || index >= gpu_count) {
    failure_record(FAILURE_ARGUMENT, "Invalid device index %d: it must be in 0..%d", index,
                   gpu_count - 1);
    return NULL;
  }
  Gpu *gpu = &gpus[index];
  if (gpu->handle) return &gpu->device;
  snprintf(gpu->name, sizeof gpu->name, "Vulkan%d", index);
  gpu->device = (Device){.name = gpu->name,
                         .allocate = gpu_allocate,
                         .release = gpu_release,
                         .upload = gpu_upload,
                         .download = gpu_download,
                         .report_memory = gpu_report_memory,
                         .check_usable = check_usable,
                         .make_room = gpu_make_room,
                         .scratch_bytes = gpu_scratch_bytes,
                         .launch = gpu_launch,
                         .record = gpu_record,
                         .replay = gpu_replay,
                         .forget = gpu_forget,
                         .enqueue = gpu_enqueue,
                         .wait = gpu_wait,
                         .count_dispatches = gpu_count_dispatches,
                         .plan_of = gpu_plan_of,
                         .time_kernels = gpu_time_kernels};
  if (create_device(gpu) && pipelines_open(gpu) && stream_open(gpu)) return &gpu->device;
  close_device(gpu);
  gpu->is_lost = false; // nothing lived on it, so another try may work
  return NULL;
}

bool vulkan_submit(Device *device) { return check_usable(device) && stream_submit((Gpu *)device); }

void vulkan_stop(void) {
  while (gpu_count > 0) close_device(&gpus[--gpu_count]);
  if (vk.instance && owning_process == system_process_id()) vk.DestroyInstance(vk.instance, NULL);
  vk.instance = NULL;
  why_none = (Failure){FAILURE_DEVICE, "the GPU has been closed"};
}

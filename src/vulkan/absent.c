// The back end of a build that found no Vulkan headers or no shader compiler.
#include "base/failure.h"
#include "vulkan/gpu.h"

bool vulkan_is_built(void) { return false; }

int vulkan_device_count(void) {
  failure_record(FAILURE_DEVICE, "Vulkan support was not compiled");
  return 0;
}

const char *vulkan_device_description(int index) {
  (void)index;
  return "";
}

bool vulkan_device_is_software(int index) {
  (void)index;
  return false;
}

Device *vulkan_device(int index) {
  (void)index;
  vulkan_device_count();
  return NULL;
}

GpuTraits vulkan_traits(const Device *device) {
  (void)device;
  return (GpuTraits){0};
}

bool vulkan_submit(Device *device) {
  (void)device;
  return true;
}

int64_t vulkan_loop_workgroups(const Device *device, const struct Kernel *loop,
                               const char **refusal) {
  (void)device, (void)loop;
  *refusal = "Vulkan support was not compiled";
  return 0;
}

void vulkan_set_cache_folder(const char *path) { (void)path; }

double vulkan_submit_count(void) { return 0; }

void vulkan_stop(void) {}

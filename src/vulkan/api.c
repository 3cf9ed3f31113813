#include "vulkan/api.h"

#include <string.h>

#include "base/failure.h"
#include "base/memory.h"
#include "base/system.h"

Api vk;

bool api_check(VkResult result, const char *action) {
  switch (result) {
  case VK_SUCCESS: return true;
  case VK_ERROR_OUT_OF_HOST_MEMORY:
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    return FAIL(FAILURE_MEMORY, "the GPU has no free memory to %s", action);
  case VK_ERROR_DEVICE_LOST:
    return FAIL(FAILURE_DEVICE, "the GPU was lost while trying to %s", action);
  case VK_ERROR_INCOMPATIBLE_DRIVER: return FAIL(FAILURE_DEVICE, "no Vulkan driver was found");
  default: return FAIL(FAILURE_DEVICE, "Vulkan could not %s (error %d)", action, (int)result);
  }
}

bool has_extension(const VkExtensionProperties *extensions, uint32_t count, const char *name) {
  for (uint32_t i = 0; i < count; i++) {
    if (strcmp(extensions[i].extensionName, name) == 0) return true;
  }
  return false;
}

// macOS searches neither of Homebrew's prefixes. There MoltenVK, the driver, works without a
// loader.
static PFN_vkGetInstanceProcAddr open_loader(void) {
  // clang-format off
  static const char *const names[] = {
      "libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib", "libMoltenVK.dylib",
      "/opt/homebrew/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
      "/usr/local/lib/libvulkan.1.dylib", "/usr/local/lib/libMoltenVK.dylib"};
  // clang-format on
  for (int i = 0; i < LENGTH_OF(names); i++) {
    void *library = system_open_library(names[i]);
    AnyFunction find = library ? system_find_function(library, "vkGetInstanceProcAddr") : NULL;
    if (find) return (PFN_vkGetInstanceProcAddr)find;
  }
  return NULL;
}

static bool create_instance(PFN_vkGetInstanceProcAddr find) {
  VkExtensionProperties offered[64];
  uint32_t count = LENGTH_OF(offered);
  PFN_vkEnumerateInstanceExtensionProperties enumerate =
      (PFN_vkEnumerateInstanceExtensionProperties)find(NULL,
                                                       "vkEnumerateInstanceExtensionProperties");
  if (enumerate(NULL, &count, offered) < 0) count = 0;

  // MoltenVK is hidden without this extension and its flag, which is 1.
  const char *portability = "VK_KHR_portability_enumeration";
  uint32_t is_portable = has_extension(offered, count, portability);
  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .pEngineName = "ggmlR",
                                   .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .flags = is_portable,
                               .pApplicationInfo = &application,
                               .enabledExtensionCount = is_portable,
                               .ppEnabledExtensionNames = &portability};
  PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
  VkInstance instance;
  if (!api_check(create(&info, NULL, &instance), "start")) return false;
  vk.instance = instance;
  return true;
}

bool api_open(void) {
  PFN_vkGetInstanceProcAddr find = vk.find = open_loader();
  if (!find) return FAIL(FAILURE_DEVICE, "the Vulkan loader was not found");
  if (!create_instance(find)) return false;
  bool is_complete = true;
#define FIND(result, name, ...)                                                                    \
  vk.name = (result(*)(__VA_ARGS__))find(vk.instance, "vk" #name);                                 \
  is_complete &= vk.name != NULL;
  VULKAN_FUNCTIONS(FIND)
#undef FIND
  return is_complete || FAIL(FAILURE_DEVICE, "the Vulkan loader is older than version 1.2");
}

// Vulkan's functions, found at run time so that one binary runs with or without a loader.
#pragma once

#include <stdbool.h>

#include "vulkan/vulkan.h"

typedef struct {
  VkInstance instance;
  PFN_vkGetInstanceProcAddr find; // for the functions of extensions
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  VULKAN_FUNCTIONS(DECLARE)
#undef DECLARE
} Api;

extern Api vk;

// Opens the loader and creates the instance.
bool api_open(void);

// True for VK_SUCCESS; otherwise fails, naming what was being done.
bool api_check(VkResult result, const char *action);

bool has_extension(const VkExtensionProperties *extensions, uint32_t count, const char *name);

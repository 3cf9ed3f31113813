// The tilings of a product, which bench/products.c compares.
#pragma once

#include "vulkan/dispatch.h"

// How a workgroup divides its tile. Pairs are (down, across). On matrix units, read subgroups for
// invocations and fragments for fours.
typedef struct Tiling {
  uint32_t sides[2]; // in invocations
  uint32_t fours[2]; // that each computes
  uint32_t slices;   // copies of the tile, which share the depth
  uint32_t step;     // of the depth held in shared memory
  uint32_t buffers;  // of that size; always 1 on matrix units
  int64_t fewest_groups;
  bool needs_many_registers;
} Tiling;

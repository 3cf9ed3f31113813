// What the encoders of products share.
#pragma once

#include "vulkan/dispatch.h"

// How a workgroup divides its tile. Pairs are (down, across). On matrix units, read subgroups for
// invocations and fragments for fours.
typedef struct Tiling {
  uint32_t sides[2]; // in invocations
  uint32_t fours[2]; // that each computes
  uint32_t slices;   // copies of the tile, which share the depth
  uint32_t step;     // of the depth held in shared memory
  uint32_t buffers;  // of that size
  int64_t fewest_groups;
} Tiling;

// See A_READING in shaders/product.glsl.
enum { RUNS_DEEP = 1, ALIGNED = 2, AS_PATCHES = 4, AS_SPREAD = 8, AS_POSITIONS = 12 };

// Among the shaders' constants.
enum { FIRST_READING = 9, FRAGMENT_EDGE = 11, NARROWS = 12, FIRST_OF_WINDOW = 16 };

// `windowed` says how to read an operand that is seen through `window`; it is 0 for a matrix.
bool dispatch_product(Encoder *encoder, const Kernel *kernel, int phase, const uint32_t windowed[2],
                      const Window *window);

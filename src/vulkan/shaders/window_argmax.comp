#version 460
// Where in its channel each window's first maximum is. NaN wins, so that pooling passes it on.
#include "common.glsl"
#include "window.glsl"

layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats x;
  Words result;
  uint count;
  FIRST_GROUP;
};

void main() {
  uint element = invocation_index();
  if (element >= count) return;
  uint plane = element / POSITIONS * SIZE_X * SIZE_Y;
  uint best = pixel_of_patch(element % POSITIONS, 0, 0);
  for (uint tap = 1; tap < KERNEL_X * KERNEL_Y; tap++) {
    uint at = pixel_of_patch(element % POSITIONS, tap, 0);
    if (is_nan(x.at[plane + at]) || is_greater(x.at[plane + at], x.at[plane + best])) best = at;
  }
  result.at[element] = best;
}

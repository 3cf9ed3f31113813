#version 460
// Adds slices `first` to `end - 1` at their indices. A lane owns every `lanes`-th result slice.
// With a `variant` of 1 the sums are compensated.
#include "common.glsl"
#include "axis.glsl"

void main() {
  uint id = invocation_index();
  uint i = id % inner, lane = id / inner % lanes, o = id / inner / lanes;
  if (o >= outer) return;
  uint line = o * result_length * inner + i;
  if (first == 0 && op == OP_SCATTER_ADD) {
    for (uint j = lane; j < result_length; j += lanes) {
      result.at[line + j * inner] = 0;
      if (variant == 1) notes.at[line + j * inner] = 0;
    }
  }
  for (uint j = first; j < end; j++) {
    uint target = clamped_index(j, o, result_length);
    if ((target & (lanes - 1)) != lane) continue;
    uint at = line + target * inner;
    float owed = variant == 1 ? notes.at[at] : 0;
    result.at[at] = compensated_sum(result.at[at], x.at[(o * length + j) * inner + i], owed);
    if (variant == 1) notes.at[at] = owed;
  }
}

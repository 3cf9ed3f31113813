#version 460
// Steps `first` to `end - 1` of a scan, an invocation for each line. `x` is the gain.
#include "common.glsl"
#include "axis.glsl"

void main() {
  uint id = invocation_index(), o = id / inner;
  if (o >= outer) return;
  uint step = variant == 0 ? inner : -inner;
  uint at = (o * length + (variant == 0 ? first : length - 1 - first)) * inner + id % inner;
  float y = first == 0 ? 0 : result.at[at - step], owed = 0;
  for (uint t = first; t < end; t++, at += step) {
    result.at[at] = y = recur(y, x.at[at], second.at[at], t == 0, owed);
  }
}

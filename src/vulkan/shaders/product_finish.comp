#version 460
// Adds up the results of a product whose depth was split among workgroups.
#include "common.glsl"
#include "epilogue.glsl"

layout(local_size_x = GROUP) in;

void main() {
  uint element = invocation_index();
  if (element >= count) return;
  float sum = 0;
  for (uint split = 0; split < splits; split++) sum += partial.at[split * count + element];
  result.at[element] = finished(element, element % rows, sum);
}

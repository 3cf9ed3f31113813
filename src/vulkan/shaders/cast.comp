#version 460
// Between f32 and half precision, two elements for each invocation, so that no 16-bit storage
// feature is needed.
#include "common.glsl"
#include "halves.glsl"

layout(local_size_x = GROUP) in;

BY_ADDRESS(4) buffer Words { uint at[]; };

layout(push_constant) uniform Arguments {
  Words source, target;
  uint count;
  bool narrows, is_bf16;
};

void main() {
  uint pair = invocation_index(), low = 2 * pair;
  if (low >= count) return;
  bool has_high = low + 1 < count;
  if (narrows) {
    uint high = has_high ? narrow(source.at[low + 1], is_bf16) : 0;
    target.at[pair] = narrow(source.at[low], is_bf16) | high << 16;
  } else {
    target.at[low] = widen(source.at[pair] & 0xffff, is_bf16);
    if (has_high) target.at[low + 1] = widen(source.at[pair] >> 16, is_bf16);
  }
}

#version 460
// Philox4x32-10, as in cpu/kernels/random.h.
#include "common.glsl"

layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats keys, result;
  uint key_count, per_key, stream, word;
};

void main() {
  uint element = invocation_index(), o = element / per_key;
  if (o >= key_count) return;
  uvec2 key = floatBitsToUint(vec2(keys.at[2 * o], keys.at[2 * o + 1]));
  uvec4 words = uvec4(element % per_key, 0, stream, 0);
  [[unroll]] for (int round = 0; round < 10; round++) {
    uvec2 high, low;
    umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), words.xz, high, low);
    words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
    key += uvec2(0x9e3779b9u, 0xbb67ae85u);
  }
  result.at[element] = (float((word == 0 ? words.x : words.y) >> 9) + 0.5) * (1.0 / 8388608.0);
}

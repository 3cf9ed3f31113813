#version 460
#include "common.glsl"
#include "random.glsl"

layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats keys, result;
  uint key_count, per_key, stream, word;
  FIRST_GROUP;
};

void main() {
  uint element = invocation_index(), o = element / per_key;
  if (o >= key_count) return;
  uvec2 key = floatBitsToUint(vec2(keys.at[2 * o], keys.at[2 * o + 1]));
  result.at[element] = uniform_number(key, element % per_key, stream, word);
}

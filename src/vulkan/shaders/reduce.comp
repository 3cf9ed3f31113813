#version 460
// The sum, or the position of the first maximum, of each piece of `end` elements of each line.
#include "common.glsl"
#include "axis.glsl"
#include "lanes.glsl"

void main() {
  // Neighbouring invocations read neighbouring elements: of one line, or of neighbouring lines.
  uint id = gl_LocalInvocationID.x, per_group = GROUP / lanes;
  uint lane = inner == 1 ? id % lanes : id / per_group;
  uint item = group_index() * per_group + (inner == 1 ? id / lanes : id % per_group);
  uint piece = item / inner % result_length, o = item / inner / result_length;
  uint stop = o < outer ? min((piece + 1) * end, length) : 0;
  uint line = o * length * inner + item % inner, position = 0;

  float value = op == OP_SUM ? 0 : MINUS_INFINITY;
  if (op == OP_SUM) {
    // Several reads are on their way at once: each takes a GPU hundreds of cycles.
    const uint AT_ONCE = 8;
    for (uint j = piece * end + lane; j < stop; j += AT_ONCE * lanes) {
      float terms[AT_ONCE];
      [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
        terms[i] = j + i * lanes < stop ? x.at[line + (j + i * lanes) * inner] : 0;
      }
      [[unroll]] for (uint i = 0; i < AT_ONCE; i++) value += terms[i];
    }
  } else {
    for (uint j = piece * end + lane; j < stop; j += lanes) {
      float element = x.at[line + j * inner];
      if (is_greater(element, value)) value = element, position = j;
    }
  }
  combine(op == OP_SUM, lane, lanes, inner == 1 ? 1 : per_group, value, position);
  if (lane != 0 || o >= outer) return;
  if (op == OP_ARGMAX && variant == EACH_PIECE) Words(notes).at[item] = position;
  if (op == OP_ARGMAX && variant == JOINED_PIECES) position = Words(notes).at[line + position * inner];
  bool gives_value = op == OP_SUM || variant == EACH_PIECE;
  Words(result).at[item] = gives_value ? floatBitsToUint(value) : stored_position(position);
}

// The arguments of every op along an axis; ir/plan.h explains them.
#include "lines.glsl"

layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats x, second, result, notes;
  uint op, inner, length, result_length, outer, start, index_stride, variant;
  uint lanes, first, end, has_integers;
  FIRST_GROUP;
};

// The index for position `j` of outer position `o`, clamped to `0..limit - 1`.
uint clamped_index(uint j, uint o, uint limit) {
  return clamp_index(Words(second).at[o * index_stride + j], has_integers != 0, limit);
}

uint stored_position(uint position) { return position_bits(position, has_integers != 0); }

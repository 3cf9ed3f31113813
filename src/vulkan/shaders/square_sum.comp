#version 460
// Each workgroup sums the squares of one piece of memory.
#include "common.glsl"
#include "lanes.glsl"

layout(local_size_x = GROUP) in;

struct Piece {
  Floats values;
  uint count, unused;
};

BY_ADDRESS(16) readonly buffer Pieces { Piece at[]; };

layout(push_constant) uniform Arguments {
  Pieces pieces;
  Floats partial;
  uint piece_count;
};

void main() {
  if (group_index() >= piece_count) return;
  Floats values = pieces.at[group_index()].values;
  uint count = pieces.at[group_index()].count, lane = gl_LocalInvocationID.x;
  float total = 0;
  for (uint i = lane; i < count; i += GROUP) total += values.at[i] * values.at[i];
  total = sum_over_lanes(total, lane, GROUP);
  if (lane == 0) partial.at[group_index()] = total;
}

#version 460
// Each workgroup sums the squares of one piece of memory. The last of a member's to finish adds up
// their sums, in a fixed order, which saves a dispatch.
#include "common.glsl"
#include "lanes.glsl"

layout(local_size_x = GROUP) in;

struct Piece {
  Floats values;
  uint count;
  uint finished; // in a member's first piece; 0 between runs
};

BY_ADDRESS(16) coherent buffer Pieces { Piece at[]; };

// The bits of each workgroup's sum. On Metal, only atomics pass values between workgroups.
BY_ADDRESS(4) coherent buffer Partial { uint at[]; };

layout(push_constant) uniform Arguments {
  Pieces pieces;
  Partial partial;
  Floats result;
  uint per_member;
  FIRST_GROUP;
};

shared bool is_last;

void main() {
  uint member = group_index() / per_member, first = member * per_member;
  Floats values = pieces.at[group_index()].values;
  uint count = pieces.at[group_index()].count, lane = gl_LocalInvocationID.x;
  float total = 0;
  for (uint i = lane; i < count; i += GROUP) total += values.at[i] * values.at[i];
  total = sum_over_lanes(total, lane, GROUP);
  if (per_member > 1) {
    if (lane == 0) atomicExchange(partial.at[group_index()], floatBitsToUint(total));
    barrier_with_buffers();
    if (lane == 0) {
      is_last = atomicAdd(pieces.at[first].finished, 1) == per_member - 1;
      if (is_last) pieces.at[first].finished = 0;
    }
    barrier_with_buffers();
    if (!is_last) return;
    total = 0;
    for (uint i = lane; i < per_member; i += GROUP) {
      total += uintBitsToFloat(atomicOr(partial.at[first + i], 0));
    }
    total = sum_over_lanes(total, lane, GROUP);
  }
  if (lane == 0) result.at[member] = total;
}

// Combines the values of the `lanes` invocations, `spacing` apart, that share a line. Subgroup
// arithmetic is optional in Vulkan, so this goes through shared memory.
shared float lane_values[GROUP];
shared uint lane_positions[GROUP];

// The `variant` of a dispatch on lines: see encode_axis.c.
const uint WHOLE_LINES = 0, EACH_PIECE = 1, JOINED_PIECES = 2;

// Gives every lane the sum, or the largest value and the first position that holds it.
void combine(bool sums, uint lane, uint lanes, uint spacing, inout float value,
             inout uint position) {
  uint id = gl_LocalInvocationID.x;
  lane_values[id] = value;
  lane_positions[id] = position;
  barrier();
  for (uint reach = lanes / 2; reach > 0; reach /= 2) {
    if (lane < reach) {
      float other = lane_values[id + reach * spacing];
      uint other_position = lane_positions[id + reach * spacing];
      bool wins = other > value || (other == value && other_position < position);
      lane_values[id] = value = sums ? value + other : wins ? other : value;
      lane_positions[id] = position = wins ? other_position : position;
    }
    barrier();
  }
  value = lane_values[id - lane * spacing];
  position = lane_positions[id - lane * spacing];
  barrier();
}

float sum_over_lanes(float value, uint lane, uint lanes) {
  uint unused = 0;
  combine(true, lane, lanes, 1, value, unused);
  return value;
}

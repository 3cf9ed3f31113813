#version 460
// Log-softmax of each column; or its gradient, with `x` the gradient and `second` the result.
#include "common.glsl"
#include "axis.glsl"
#include "lanes.glsl"
#include "math.glsl"

void main() {
  uint lane = gl_LocalInvocationID.x % lanes;
  uint column = group_index() * (GROUP / lanes) + gl_LocalInvocationID.x / lanes;
  uint own = column * length + lane, stop = column < outer ? (column + 1) * length : 0;
  float total = 0;
  if (op == OP_LOG_SOFTMAX_BACKWARD) {
    for (uint i = own; i < stop; i += lanes) total += x.at[i];
    total = sum_over_lanes(total, lane, lanes);
    for (uint i = own; i < stop; i += lanes) {
      result.at[i] = x.at[i] - exact_exp(second.at[i]) * total;
    }
    return;
  }
  float largest = MINUS_INFINITY;
  uint unused = 0;
  for (uint i = own; i < stop; i += lanes) {
    if (is_greater(x.at[i], largest)) largest = x.at[i];
  }
  combine(false, lane, lanes, 1, largest, unused);
  for (uint i = own; i < stop; i += lanes) total += exact_exp(shifted(x.at[i], largest));
  float log_total = exact_log(sum_over_lanes(total, lane, lanes));
  for (uint i = own; i < stop; i += lanes) {
    precise float value = shifted(x.at[i], largest) - log_total;
    result.at[i] = value;
  }
}

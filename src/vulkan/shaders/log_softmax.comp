#version 460
// Log-softmax of each column; or its gradient, with `x` the gradient and `second` the result.
#include "common.glsl"
#include "axis.glsl"
#include "lanes.glsl"
#include "math.glsl"

// Of some elements: the largest, and the sum of the exponentials once that is taken off. The
// gradient needs only their plain sum.
struct Summary { float largest, total; };

// Of one element, or in the second phase of one piece.
Summary summary_at(uint i) {
  if (variant == JOINED_PIECES) return Summary(notes.at[2 * i], notes.at[2 * i + 1]);
  return Summary(x.at[i], op == OP_LOG_SOFTMAX ? 1 : x.at[i]);
}

Summary summary_of(uint first, uint stop, uint lane) {
  float largest = MINUS_INFINITY, total = 0;
  if (op == OP_LOG_SOFTMAX_BACKWARD) {
    for (uint i = first + lane; i < stop; i += lanes) total += summary_at(i).total;
  } else {
    for (uint i = first + lane; i < stop; i += lanes) {
      float candidate = summary_at(i).largest;
      if (is_greater(candidate, largest)) largest = candidate;
    }
    uint unused = 0;
    combine(false, lane, lanes, 1, largest, unused);
    for (uint i = first + lane; i < stop; i += lanes) {
      Summary part = summary_at(i);
      total += part.total * exact_exp(shifted(part.largest, largest));
    }
  }
  return Summary(largest, sum_over_lanes(total, lane, lanes));
}

void main() {
  uint lane = gl_LocalInvocationID.x % lanes;
  uint item = group_index() * (GROUP / lanes) + gl_LocalInvocationID.x / lanes;
  uint column = item / result_length, piece = item % result_length;
  uint first = column * length + piece * end;
  uint stop = column < outer ? min(first + end, (column + 1) * length) : 0;
  bool joins = variant == JOINED_PIECES;
  Summary summary =
      summary_of(joins ? item - piece : first, joins ? item - piece + result_length : stop, lane);
  if (variant == EACH_PIECE) {
    if (lane == 0) notes.at[2 * item] = summary.largest, notes.at[2 * item + 1] = summary.total;
  } else if (op == OP_LOG_SOFTMAX_BACKWARD) {
    for (uint i = first + lane; i < stop; i += lanes) {
      result.at[i] = x.at[i] - exact_exp(second.at[i]) * summary.total;
    }
  } else {
    float log_total = exact_log(summary.total);
    for (uint i = first + lane; i < stop; i += lanes) {
      precise float value = shifted(x.at[i], summary.largest) - log_total;
      result.at[i] = value;
    }
  }
}

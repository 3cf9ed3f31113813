#version 460
// Ops that only move elements: gather, scatter in place, concatenation and padding.
#include "common.glsl"
#include "axis.glsl"

void main() {
  // There is an invocation for each element of `x`, or else for each of the result.
  uint element = invocation_index();
  uint moved = op == OP_SCATTER_INTO || op == OP_CONCAT ? length : result_length;
  uint i = element % inner, j = element / inner % moved, o = element / inner / moved;
  if (o >= outer) return;
  if (op == OP_SCATTER_INTO) {
    result.at[(o * result_length + clamped_index(j, o, result_length)) * inner + i] = x.at[element];
  } else if (op == OP_CONCAT) {
    result.at[(o * result_length + start + j) * inner + i] = x.at[element];
  } else if (op == OP_GATHER) {
    result.at[element] = x.at[(o * length + clamped_index(j, o, length)) * inner + i];
  } else {
    bool is_padding = j < start || j >= start + length;
    result.at[element] = is_padding ? 0 : x.at[(o * length + j - start) * inner + i];
  }
}

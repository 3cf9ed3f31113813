#version 460
// Ops that only move elements: gather, scatter in place, concatenation and padding.
#include "common.glsl"
#include "axis.glsl"

void main() {
  uint element = invocation_index(), moved = op == OP_SCATTER_INTO ? length : result_length;
  uint i = element % inner, j = element / inner % moved, o = element / inner / moved;
  if (o >= outer) return;
  if (op == OP_SCATTER_INTO) {
    result.at[(o * result_length + clamped_index(j, o, result_length)) * inner + i] = x.at[element];
  } else if (op == OP_GATHER) {
    result.at[element] = x.at[(o * length + clamped_index(j, o, length)) * inner + i];
  } else if (j >= start && j < start + length) {
    result.at[element] = x.at[(o * length + j - start) * inner + i];
  } else if (op == OP_CONCAT) {
    result.at[element] = second.at[(o * (result_length - length) + j - length) * inner + i];
  } else {
    result.at[element] = 0;
  }
}

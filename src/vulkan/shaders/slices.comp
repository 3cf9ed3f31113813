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
  Words from = Words(x), to = Words(result);
  if (op == OP_SCATTER_INTO) {
    to.at[(o * result_length + clamped_index(j, o, result_length)) * inner + i] = from.at[element];
  } else if (op == OP_CONCAT) {
    to.at[(o * result_length + start + j) * inner + i] = from.at[element];
  } else if (op == OP_GATHER) {
    to.at[element] = from.at[(o * length + clamped_index(j, o, length)) * inner + i];
  } else {
    bool is_padding = j < start || j >= start + length;
    to.at[element] = is_padding ? 0 : from.at[(o * length + j - start) * inner + i];
  }
}

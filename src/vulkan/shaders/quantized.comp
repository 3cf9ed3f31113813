#version 460
// A product with a quantized matrix, or that matrix widened; base/quantized.h has the layout. In a
// product, a workgroup takes one panel and a few columns, and its lanes take turns with the blocks.
#include "common.glsl"
#include "lanes.glsl"

layout(local_size_x = GROUP) in;
layout(constant_id = 0) const uint BITS = 8;
layout(constant_id = 1) const uint COLUMNS = 1; // 0 only widens

BY_ADDRESS(4) buffer Weights { int at[]; };

layout(push_constant) uniform Arguments {
  Weights weights;
  Floats x, result;
  uint rows, depth, columns;
  FIRST_GROUP;
};

const uint BLOCK = 32, PANEL_ROWS = 16, LANES = GROUP / PANEL_ROWS, MOST_COLUMNS = 8;
const uint PER_WORD = 32 / BITS;

uint block_at(uint row, uint block) {
  return (row / PANEL_ROWS * (depth / BLOCK) + block) * (1 + BITS) * PANEL_ROWS + row % PANEL_ROWS;
}

float scale_at(uint block) { return intBitsToFloat(weights.at[block]); }
int word_at(uint block, uint line) { return weights.at[block + (1 + line) * PANEL_ROWS]; }
float code_in(int word, uint i) { return float(bitfieldExtract(word, int(i * BITS), int(BITS))); }

void widen() {
  uint index = invocation_index(), k = index / rows;
  if (k >= depth) return;
  uint block = block_at(index % rows, k / BLOCK);
  result.at[index] = scale_at(block) * code_in(word_at(block, k % BLOCK / PER_WORD), k % PER_WORD);
}

void multiply() {
  uint strips = (columns + COLUMNS - 1) / COLUMNS, first = group_index() % strips * COLUMNS;
  uint row = group_index() / strips * PANEL_ROWS + gl_LocalInvocationID.x % PANEL_ROWS;
  uint lane = gl_LocalInvocationID.x / PANEL_ROWS, blocks = row < rows ? depth / BLOCK : 0;
  float sums[MOST_COLUMNS];
  [[unroll]] for (uint j = 0; j < COLUMNS; j++) sums[j] = 0;
  for (uint index = lane; index < blocks; index += LANES) {
    uint block = block_at(row, index);
    float scale = scale_at(block);
    for (uint line = 0; line < BITS; line++) {
      int word = word_at(block, line);
      [[unroll]] for (uint i = 0; i < PER_WORD; i++) {
        float weight = scale * code_in(word, i);
        uint k = index * BLOCK + line * PER_WORD + i;
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
          sums[j] += weight * x.at[min(first + j, columns - 1) * depth + k];
        }
      }
    }
  }
  [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
    uint unused = 0;
    combine(true, lane, LANES, PANEL_ROWS, sums[j], unused);
    uint column = first + j;
    if (lane == 0 && row < rows && column < columns) result.at[column * rows + row] = sums[j];
  }
}

void main() {
  if (COLUMNS == 0) {
    widen();
  } else {
    multiply();
  }
}

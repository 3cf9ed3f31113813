#version 460
// The product in double precision. A workgroup computes one square tile, over one split of the
// depth. Each invocation keeps 4 x 8 sums in registers; its rows and columns are interleaved with
// those of its neighbours, so that together they read and write adjacent memory.
#include "common.glsl"

layout(local_size_x = GROUP) in;
layout(constant_id = 0) const bool ADDS_SPLITS = false; // the second phase

BY_ADDRESS(8) buffer Doubles { double at[]; };

layout(push_constant) uniform Arguments {
  Doubles a, b, partial, result;
  uvec2 a_strides, b_strides; // across the tile, and along the depth
  uint rows, columns, depth, tiles, splits, split_depth;
  FIRST_GROUP;
};

const uint WIDTH = 64, STEP = 8, DOWN = 16, ACROSS = GROUP / DOWN;
const uint PITCH = WIDTH + 1; // the spare element spreads a column over the memory banks
const uint B_START = STEP * PITCH;

shared double stage[2 * B_START];

// Each invocation brings four elements of a step of each operand, in the order of its memory.
uvec2 position_of_load(uint load, uvec2 strides) {
  uint i = gl_LocalInvocationID.x + load * GROUP;
  return strides.x == 1 ? uvec2(i % WIDTH, i / WIDTH) : uvec2(i / STEP, i % STEP);
}

dvec4 fetch(Doubles source, uvec2 strides, uvec2 corner, uvec2 end) {
  dvec4 four = dvec4(0);
  [[unroll]] for (uint i = 0; i < 4; i++) {
    uvec2 at = corner + position_of_load(i, strides);
    if (all(lessThan(at, end))) four[i] = source.at[at.x * strides.x + at.y * strides.y];
  }
  return four;
}

void share(uint start, uvec2 strides, dvec4 four) {
  [[unroll]] for (uint i = 0; i < 4; i++) {
    uvec2 at = position_of_load(i, strides);
    stage[start + at.y * PITCH + at.x] = four[i];
  }
}

dvec4 staged(uint at, uint gap) {
  return dvec4(stage[at], stage[at + gap], stage[at + 2 * gap], stage[at + 3 * gap]);
}

void write_sums(dmat4 sums, uvec2 first, uint split) {
  [[unroll]] for (uint i = 0; i < 16; i++) {
    uvec2 at = first + uvec2(i % 4 * DOWN, i / 4 * ACROSS);
    if (at.x < rows && at.y < columns) {
      partial.at[(split * columns + at.y) * rows + at.x] = sums[i / 4][i % 4];
    }
  }
}

void multiply_tile() {
  uint group = group_index(), split = group / tiles, tile = group % tiles;
  uint tiles_down = (rows + WIDTH - 1) / WIDTH;
  uvec2 corner = WIDTH * uvec2(tile % tiles_down, tile / tiles_down);
  uvec2 own = uvec2(gl_LocalInvocationID.x % DOWN, gl_LocalInvocationID.x / DOWN);
  uint first = split * split_depth, end = min(first + split_depth, depth);

  dmat4 left = dmat4(0), right = dmat4(0);
  dvec4 next_a = fetch(a, a_strides, uvec2(corner.x, first), uvec2(rows, end));
  dvec4 next_b = fetch(b, b_strides, uvec2(corner.y, first), uvec2(columns, end));
  [[dont_unroll]] for (; first < end; first += STEP) {
    share(0, a_strides, next_a);
    share(B_START, b_strides, next_b);
    barrier();
    next_a = fetch(a, a_strides, uvec2(corner.x, first + STEP), uvec2(rows, end));
    next_b = fetch(b, b_strides, uvec2(corner.y, first + STEP), uvec2(columns, end));
    [[unroll]] for (uint line = 0; line < B_START; line += PITCH) {
      dvec4 column = staged(line + own.x, DOWN);
      left += outerProduct(column, staged(B_START + line + own.y, ACROSS));
      right += outerProduct(column, staged(B_START + line + own.y + WIDTH / 2, ACROSS));
    }
    barrier();
  }
  write_sums(left, corner + own, split);
  write_sums(right, corner + own + uvec2(0, WIDTH / 2), split);
}

void add_splits() {
  uint element = invocation_index(), count = rows * columns;
  if (element >= count) return;
  double sum = 0;
  for (uint split = 0; split < splits; split++) sum += partial.at[split * count + element];
  result.at[element] = sum;
}

void main() {
  if (ADDS_SPLITS) {
    add_splits();
  } else {
    multiply_tile();
  }
}

#version 460
// A workgroup computes one tile of the product. It goes through the depth a step at a time.
#include "common.glsl"
#include "product.glsl"
#include "window.glsl"

BY_ADDRESS(16) readonly buffer Vectors { vec4 at[]; };

// Copies of the tile, which share the depth.
const uint SLICES = INVOCATIONS / (SIDE_DOWN * SIDE_ACROSS);
const uint A_WIDTH = 4 * SIDE_DOWN * DOWN, B_WIDTH = 4 * SIDE_ACROSS * ACROSS;
const uint A_LOADS = A_WIDTH * STEP / (4 * INVOCATIONS);
const uint B_LOADS = B_WIDTH * STEP / (4 * INVOCATIONS);
// The spare vector spreads a column over the memory banks.
const uint A_PITCH = A_WIDTH / 4 + 1, B_PITCH = B_WIDTH / 4 + 1;
const uint B_START = STEP * A_PITCH, BUFFER = B_START + STEP * B_PITCH;

// The steps of both operands. It then holds four by four sums of each invocation.
shared vec4 stage[BUFFERS * BUFFER > 4 * INVOCATIONS ? BUFFERS * BUFFER : 4 * INVOCATIONS];

float gather(Floats source, Panel panel, uint reading, uvec2 at) {
  if (at.x >= panel.size.x || at.y >= panel.size.y) return 0;
  at += panel.corner.xy;
  uint way = reading & AS_POSITIONS, offset;
  if (way == AS_SPREAD) {
    offset = reader_of_pixel(at.x, at.y, panel.corner.z);
  } else if (way == AS_POSITIONS) { // the depth runs over the positions of all images, as next
    offset = (at.y / POSITIONS * FILTERS + at.x) * POSITIONS + at.y % POSITIONS;
  } else if ((reading & RUNS_DEEP) != 0) {
    offset = pixel_of_patch(at.y % POSITIONS, at.x, at.y / POSITIONS);
  } else {
    offset = pixel_of_patch(at.x, at.y, panel.corner.z);
  }
  return offset == OUTSIDE ? 0 : source.at[offset];
}

uvec2 position_of_load(uint load, uint reading, uint width) {
  uint i = 4 * (gl_LocalInvocationID.x + load * INVOCATIONS);
  return (reading & RUNS_DEEP) != 0 ? uvec2(i / STEP, i % STEP) : uvec2(i % width, i / width);
}

vec4 fetch(Floats source, Panel panel, uint reading, uvec2 at) {
  uint offset = panel.start + at.x * panel.strides.x + at.y * panel.strides.y;
  if (at.x >= panel.size.x || at.y >= panel.size.y) return vec4(0);
  if ((reading & ALIGNED) != 0) return Vectors(source).at[offset / 4];
  bool runs_deep = (reading & RUNS_DEEP) != 0;
  if (reading >= AS_PATCHES) {
    vec4 four;
    [[unroll]] for (uint i = 0; i < 4; i++) {
      four[i] = gather(source, panel, reading, at + (runs_deep ? uvec2(0, i) : uvec2(i, 0)));
    }
    return four;
  }
  uint stride = runs_deep ? panel.strides.y : panel.strides.x;
  uint left = runs_deep ? panel.size.y - at.y : panel.size.x - at.x;
  return vec4(source.at[offset], left > 1 ? source.at[offset + stride] : 0,
              left > 2 ? source.at[offset + 2 * stride] : 0,
              left > 3 ? source.at[offset + 3 * stride] : 0);
}

void share(uint start, uint pitch, uint reading, uvec2 at, vec4 four) {
  uint first = start + at.y * pitch + at.x / 4;
  if ((reading & RUNS_DEEP) == 0) {
    stage[first] = four;
  } else {
    [[unroll]] for (uint i = 0; i < 4; i++) stage[first + i * pitch][at.x % 4] = four[i];
  }
}

vec4 next_a[A_LOADS], next_b[B_LOADS];
vec4 sums[DOWN * ACROSS * 4]; // by the vector down, the vector across, and the column in that

void fetch_step(Panel panel_a, Panel panel_b, uint first) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    uvec2 at = position_of_load(i, A_READING, A_WIDTH) + uvec2(0, first);
    next_a[i] = fetch(a, panel_a, A_READING, at);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    uvec2 at = position_of_load(i, B_READING, B_WIDTH) + uvec2(0, first);
    next_b[i] = fetch(b, panel_b, B_READING, at);
  }
}

void share_step(uint start) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    share(start, A_PITCH, A_READING, position_of_load(i, A_READING, A_WIDTH), next_a[i]);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    share(start + B_START, B_PITCH, B_READING, position_of_load(i, B_READING, B_WIDTH), next_b[i]);
  }
}

void multiply_step(uint start, uvec3 own) {
  [[unroll]] for (uint i = 0; i < STEP / SLICES; i++) {
    uint k = i * SLICES + own.z;
    [[unroll]] for (uint across = 0; across < ACROSS; across++) {
      vec4 factors = stage[start + B_START + k * B_PITCH + across * SIDE_ACROSS + own.y];
      [[unroll]] for (uint down = 0; down < DOWN; down++) {
        vec4 column = stage[start + k * A_PITCH + down * SIDE_DOWN + own.x];
        [[unroll]] for (uint j = 0; j < 4; j++) {
          sums[(down * ACROSS + across) * 4 + j] += column * factors[j];
        }
      }
    }
  }
}

// Passes one square of sums through shared memory, which adds up the slices and lets neighbouring
// invocations write neighbouring elements.
void write_square(uint square, uvec3 own, Work work) {
  const uint HEIGHT = 4 * SIDE_DOWN, WIDTH = 4 * SIDE_ACROSS;
  // One index into `sums` that is not a constant would move them all from registers to memory.
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS * 4; i++) {
    if (i / 4 == square) stage[(own.z * WIDTH + own.y * 4 + i % 4) * SIDE_DOWN + own.x] = sums[i];
  }
  barrier();
  [[dont_unroll]] for (uint i = gl_LocalInvocationID.x; i < HEIGHT * WIDTH; i += INVOCATIONS) {
    float sum = 0;
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
      sum += stage[slice * WIDTH * SIDE_DOWN + i / 4][i % 4];
    }
    uvec2 at = work.corner + uvec2(HEIGHT, WIDTH) * uvec2(square / ACROSS, square % ACROSS);
    at += uvec2(i % HEIGHT, i / HEIGHT);
    if (at.x >= rows || at.y >= columns) continue;
    uint element = (work.batch * columns + at.y) * rows + at.x;
    if (splits == 1) {
      result.at[element] = finished(element, at.x, sum);
    } else {
      partial.at[work.split * count + element] = sum;
    }
  }
  barrier();
}

void main() {
  Work work = work_of_group(uvec2(A_WIDTH, B_WIDTH));
  if (work.split >= splits) return;
  // Neighbouring invocations form a block 8 high, whose reads of shared memory take one cycle.
  const uint HIGH = SIDE_DOWN < 8 ? SIDE_DOWN : 8;
  uint id = gl_LocalInvocationID.x, block = id / (HIGH * SIDE_ACROSS);
  uvec3 own = uvec3(block % (SIDE_DOWN / HIGH) * HIGH + id % HIGH, id / HIGH % SIDE_ACROSS,
                    id / (SIDE_DOWN * SIDE_ACROSS));
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS * 4; i++) sums[i] = vec4(0);
  SUM_OVER_DEPTH(work, own)
  [[dont_unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) write_square(i, own, work);
}

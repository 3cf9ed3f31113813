#version 460
// A workgroup computes one tile of the product. It goes through the depth a step at a time.
#include "common.glsl"
#include "product.glsl"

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

uvec2 position_of_load(uint load, uint reading, uint width) {
  uint i = 4 * (gl_LocalInvocationID.x + load * INVOCATIONS);
  return (reading & RUNS_DEEP) != 0 ? uvec2(i / STEP, i % STEP) : uvec2(i % width, i / width);
}

vec4 fetch(Floats source, Panel panel, uint reading, uvec2 at, uint first, bool is_last) {
  bool runs_deep = (reading & RUNS_DEEP) != 0;
  bool is_aligned = (reading & ALIGNED) != 0;
  if ((is_last || !is_aligned) && first + at.y >= panel.size.y) return vec4(0);
  if (is_aligned) return Vectors(source).at[place_of_run(panel, runs_deep, at, first, 4)];
  if (at.x >= panel.size.x) return vec4(0);
  at.y += first;
  uint offset = panel.start + at.x * panel.strides.x + at.y * panel.strides.y;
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

void fetch_step(Work work, uint first, bool is_last) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    uvec2 at = position_of_load(i, A_READING, A_WIDTH);
    next_a[i] = fetch(a, work.a, A_READING, at, first, is_last);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    uvec2 at = position_of_load(i, B_READING, B_WIDTH);
    next_b[i] = fetch(b, work.b, B_READING, at, first, is_last);
  }
}

void share_step(uint start) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    uvec2 at = position_of_load(i, A_READING, A_WIDTH);
    share(start, A_PITCH, A_READING, at, next_a[i]);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    uvec2 at = position_of_load(i, B_READING, B_WIDTH);
    share(start + B_START, B_PITCH, B_READING, at, next_b[i]);
  }
}

// Columns go down and up in turn, so that each product shares a factor with the one before it.
void multiply_step(uint start, uvec3 own) {
  [[unroll]] for (uint i = 0; i < STEP / SLICES; i++) {
    uint k = i * SLICES + own.z;
    vec4 column[DOWN];
    [[unroll]] for (uint down = 0; down < DOWN; down++) {
      column[down] = stage[start + k * A_PITCH + down * SIDE_DOWN + own.x];
    }
    [[unroll]] for (uint across = 0; across < ACROSS; across++) {
      vec4 factors = stage[start + B_START + k * B_PITCH + across * SIDE_ACROSS + own.y];
      [[unroll]] for (uint j = 0; j < 4; j++) {
        [[unroll]] for (uint turn = 0; turn < 4 * DOWN; turn++) {
          uint row = j % 2 == 0 ? turn : 4 * DOWN - 1 - turn;
          uint at = (row / 4 * ACROSS + across) * 4 + j;
          sums[at][row % 4] = fma(column[row / 4][row % 4], factors[j], sums[at][row % 4]);
        }
      }
    }
  }
}

// With two buffers, a step can go to shared memory without waiting for the other invocations.
void sum_over_depth(Work work, uvec3 own) {
  fetch_step(work, last_step(work), true);
  stay_within_depth(work);
  [[dont_unroll]] for (uint done = 0, start = 0; done < work.a.size.y; done += STEP) {
    share_step(start);
    barrier();
    fetch_step(work, next_step(work, done), false);
    multiply_step(start, own);
    if (BUFFERS == 1) barrier();
    if (BUFFERS == 2) start = BUFFER - start;
  }
  if (BUFFERS == 2) barrier();
}

// Passes one square of sums through shared memory, which adds up the slices and lets neighbouring
// invocations write neighbouring elements.
void write_square(uint square, uvec3 own, Work work) {
  const uint HEIGHT = 4 * SIDE_DOWN, WIDTH = 4 * SIDE_ACROSS, OWN = HEIGHT * WIDTH / INVOCATIONS;
  // One index into `sums` that is not a constant would move them all from registers to memory.
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS * 4; i++) {
    if (i / 4 == square) stage[(own.z * WIDTH + own.y * 4 + i % 4) * SIDE_DOWN + own.x] = sums[i];
  }
  uint id = gl_LocalInvocationID.x;
  uvec2 first = work.corner + uvec2(HEIGHT, WIDTH) * uvec2(square / ACROSS, square % ACROSS) +
                uvec2(id % HEIGHT, id / HEIGHT);
  // All that the epilogue reads is asked for before any write, so that the waits overlap.
  uint row = min(first.x, rows - 1), start = work.batch * columns * rows + row;
  float offset = splits == 1 ? bias_of(work.batch, row) : 0, others[OWN];
  [[unroll]] for (uint i = 0; i < OWN; i++) {
    others[i] = other_of(start + min(first.y + i * (INVOCATIONS / HEIGHT), columns - 1) * rows);
  }
  barrier();
  [[unroll]] for (uint i = 0; i < OWN; i++) {
    uint place = id + i * INVOCATIONS, column = first.y + i * (INVOCATIONS / HEIGHT);
    float sum = 0;
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
      sum += stage[slice * WIDTH * SIDE_DOWN + place / 4][place % 4];
    }
    if (first.x >= rows || column >= columns) continue;
    if (splits == 1) {
      result.at[start + column * rows] = apply(EPILOGUE, sum + offset, others[i], 0);
    } else {
      partial.at[work.split * count + start + column * rows] = sum;
    }
  }
  barrier();
}

void main() {
  Work work = work_of_group(uvec2(A_WIDTH, B_WIDTH));
  // Neighbouring invocations form a block 8 high, whose reads of shared memory take one cycle. They
  // fill it two columns at a time.
  const uint HIGH = SIDE_DOWN < 8 ? SIDE_DOWN : 8;
  uint id = gl_LocalInvocationID.x, block = id / (HIGH * SIDE_ACROSS);
  id = id / (2 * HIGH) * 2 * HIGH + id % 2 * HIGH + id / 2 % HIGH;
  uvec3 own = uvec3(block % (SIDE_DOWN / HIGH) * HIGH + id % HIGH, id / HIGH % SIDE_ACROSS,
                    id / (SIDE_DOWN * SIDE_ACROSS));
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS * 4; i++) sums[i] = vec4(0);
  sum_over_depth(work, own);
  [[dont_unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) write_square(i, own, work);
}

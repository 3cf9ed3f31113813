#version 460
// A workgroup computes one square tile of the product. It goes through the depth a step at a time:
// while it multiplies one step out of shared memory, the next is on its way into registers.
#include "common.glsl"
#include "product.glsl"
#include "window.glsl"

layout(local_size_x_id = 1) in;
layout(constant_id = 2) const uint SIDE = 1;    // invocations along each side of the tile
layout(constant_id = 3) const uint VECTORS = 1; // of four, that each computes along each side
layout(constant_id = 4) const uint SLICES = 1;  // copies of that square, which share the depth
layout(constant_id = 5) const uint STEP = 1;
// How to read each operand: in fours along the tile's side, unless its memory RUNS_DEEP; and each
// four as one vector if they are ALIGNED. A convolution's operands are gathered instead.
layout(constant_id = 6) const uint A_READING = 0;
layout(constant_id = 7) const uint B_READING = 0;
const uint RUNS_DEEP = 1, ALIGNED = 2, AS_PATCHES = 4, AS_SPREAD = 8, AS_POSITIONS = 12;

BY_ADDRESS(16) readonly buffer Vectors { vec4 at[]; };

const uint INVOCATIONS = SIDE * SIDE * SLICES;
const uint WIDTH = 4 * SIDE * VECTORS;
const uint LOADS = WIDTH * STEP / (4 * INVOCATIONS);
const uint PITCH = WIDTH / 4 + 1; // the spare vector spreads a column over the memory banks
const uint B_START = STEP * PITCH;

// The steps of both operands. It then holds the sums of all slices, for which it is large enough.
shared vec4 stage[2 * B_START];

// The part of one operand that this workgroup reads, as [across the tile, along the depth].
struct Panel {
  uint start;
  uvec2 strides, size;
  uvec3 corner; // where it starts in the whole operand, and in which batch
};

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

uvec2 position_of_load(uint load, uint reading) {
  uint i = 4 * (gl_LocalInvocationID.x + load * INVOCATIONS);
  return (reading & RUNS_DEEP) != 0 ? uvec2(i / STEP, i % STEP) : uvec2(i % WIDTH, i / WIDTH);
}

vec4 fetch(Floats source, Panel panel, uint reading, uint load, uint first) {
  uvec2 at = position_of_load(load, reading) + uvec2(0, first);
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

void share(uint start, uint reading, uint load, vec4 four) {
  uvec2 at = position_of_load(load, reading);
  uint first = start + at.y * PITCH + at.x / 4;
  if ((reading & RUNS_DEEP) == 0) {
    stage[first] = four;
  } else {
    [[unroll]] for (uint i = 0; i < 4; i++) stage[first + i * PITCH][at.x % 4] = four[i];
  }
}

vec4 next_a[LOADS], next_b[LOADS];
vec4 sums[VECTORS * VECTORS * 4]; // by the vector down, the vector across, and the column in that

void fetch_step(Panel panel_a, Panel panel_b, uint first) {
  [[unroll]] for (uint i = 0; i < LOADS; i++) {
    next_a[i] = fetch(a, panel_a, A_READING, i, first);
    next_b[i] = fetch(b, panel_b, B_READING, i, first);
  }
}

void share_step() {
  [[unroll]] for (uint i = 0; i < LOADS; i++) {
    share(0, A_READING, i, next_a[i]);
    share(B_START, B_READING, i, next_b[i]);
  }
}

void multiply_step(uvec3 own) {
  [[unroll]] for (uint i = 0; i < STEP / SLICES; i++) {
    uint line = (i * SLICES + own.z) * PITCH;
    [[unroll]] for (uint across = 0; across < VECTORS; across++) {
      vec4 factors = stage[B_START + line + across * SIDE + own.y];
      [[unroll]] for (uint down = 0; down < VECTORS; down++) {
        vec4 column = stage[line + down * SIDE + own.x];
        [[unroll]] for (uint j = 0; j < 4; j++) {
          sums[(down * VECTORS + across) * 4 + j] += column * factors[j];
        }
      }
    }
  }
}

// Passes one square of sums through shared memory, which adds up the slices and lets neighbouring
// invocations write neighbouring elements.
void write_square(uint square, uvec3 own, uvec2 corner, uint batch, uint split) {
  const uint EDGE = 4 * SIDE;
  // One index into `sums` that is not a constant would move them all from registers to memory.
  [[unroll]] for (uint i = 0; i < VECTORS * VECTORS * 4; i++) {
    if (i / 4 == square) stage[(own.z * EDGE + own.y * 4 + i % 4) * SIDE + own.x] = sums[i];
  }
  barrier();
  [[dont_unroll]] for (uint i = gl_LocalInvocationID.x; i < EDGE * EDGE; i += INVOCATIONS) {
    float sum = 0;
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
      sum += stage[slice * EDGE * SIDE + i / 4][i % 4];
    }
    uvec2 at = corner + EDGE * uvec2(square / VECTORS, square % VECTORS);
    at += uvec2(i % EDGE, i / EDGE);
    if (at.x >= rows || at.y >= columns) continue;
    uint element = (batch * columns + at.y) * rows + at.x;
    if (splits == 1) {
      finish(element, at.x, sum);
    } else {
      partial.at[split * count + element] = sum;
    }
  }
  barrier();
}

void main() {
  uint split = group_index() / tiles, tile = group_index() % tiles;
  if (split >= splits) return;
  uvec2 grid = (uvec2(rows, columns) + WIDTH - 1) / WIDTH;
  uvec2 corner = WIDTH * uvec2(tile % grid.x, tile / grid.x % grid.y);
  uint batch = tile / (grid.x * grid.y);
  uint first = min(split * split_depth, depth), length = min(split_depth, depth - first);

  uvec4 a_at = a_strides * uvec4(corner.x, first, batch % inner_batches, batch / inner_batches);
  uvec4 b_at = b_strides * uvec4(first, corner.y, batch % inner_batches, batch / inner_batches);
  Panel panel_a = Panel(a_at.x + a_at.y + a_at.z + a_at.w, a_strides.xy,
                        uvec2(rows - corner.x, length), uvec3(corner.x, first, batch));
  Panel panel_b = Panel(b_at.x + b_at.y + b_at.z + b_at.w, b_strides.yx,
                        uvec2(columns - corner.y, length), uvec3(corner.y, first, batch));

  uint id = gl_LocalInvocationID.x;
  uvec3 own = uvec3(id % SIDE, id / SIDE % SIDE, id / (SIDE * SIDE));
  [[unroll]] for (uint i = 0; i < VECTORS * VECTORS * 4; i++) sums[i] = vec4(0);
  fetch_step(panel_a, panel_b, 0);
  [[dont_unroll]] for (uint done = 0; done < length; done += STEP) {
    share_step();
    barrier();
    fetch_step(panel_a, panel_b, done + STEP);
    multiply_step(own);
    barrier();
  }
  [[dont_unroll]] for (uint square = 0; square < VECTORS * VECTORS; square++) {
    write_square(square, own, corner, batch, split);
  }
}

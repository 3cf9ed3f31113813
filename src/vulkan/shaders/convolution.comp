#version 460
// A convolution, or one of its gradients, as a product of two matrices that are never built:
//
//   op                     rows                      columns   depth
//   OP_CONVOLVE            positions in all images   filters   taps of all channels
//   OP_CONVOLVE_TO_INPUT   pixels of one phase       channels  filters, at that phase's taps
//   OP_CONVOLVE_TO_WEIGHT  filters                   taps      positions in all images
//
// With a stride, only some taps ever read a pixel. The pixels that the same ones read are a phase.
// A workgroup computes one tile of the product, and goes through the depth a step at a time.
#include "common.glsl"
#include "elementwise.glsl"
#include "window.glsl"

layout(local_size_x_id = 0) in;
SETTING(1, OP)        SETTING(2, HAS_BIAS)    SETTING(3, EPILOGUE)
SETTING(4, SIDE_DOWN) SETTING(5, SIDE_ACROSS) // invocations along each side of a tile
SETTING(6, DOWN)      SETTING(7, ACROSS)      // fours that each computes along each side
SETTING(8, SLICES)    // copies of those invocations, which share the depth
SETTING(9, STEP)      // of the depth that shared memory holds
SETTING(10, PERIOD_X) SETTING(11, PERIOD_Y) // between the taps of a phase
SETTING(12, IS_PADDED) // so that an element may lie outside its plane

layout(push_constant) uniform Arguments {
  Floats a, b, result, bias, other;
  uint rows, columns, depth, split_depth;
  FIRST_GROUP;
};

const bool TO_INPUT = OP == OP_CONVOLVE_TO_INPUT, TO_WEIGHT = OP == OP_CONVOLVE_TO_WEIGHT;
const uint INVOCATIONS = SIDE_DOWN * SIDE_ACROSS * SLICES;
const uint PIXELS = SIZE_X * SIZE_Y, TAPS = KERNEL_X * KERNEL_Y;
const uint PHASE_X = (SIZE_X + STRIDE_X - 1) / STRIDE_X, PHASE_Y = (SIZE_Y + STRIDE_Y - 1) / STRIDE_Y;
const uint PHASE_TAPS_X = (KERNEL_X + PERIOD_X - 1) / PERIOD_X;

// ---- Where the elements are ----
// An element's place is the sum of one for its row or column and one for its depth. Each has two
// coordinates in a plane, and an offset in memory.

uvec2 phase, first_tap;

uvec3 place_of_position(uint i) {
  uvec2 at = uvec2(i % RESULT_X, i / RESULT_X % RESULT_Y) * uvec2(STRIDE_X, STRIDE_Y);
  return uvec3(at, i / POSITIONS * CHANNELS * PIXELS + at.y * SIZE_X + at.x);
}

uvec3 place_of_tap(uint i) {
  uvec2 at = reach_of(i);
  return uvec3(at, i / TAPS * PIXELS + at.y * SIZE_X + at.x);
}

uvec3 pixel_in_phase(uint i) {
  return uvec3(i % PHASE_X, i / PHASE_X % PHASE_Y, i / (PHASE_X * PHASE_Y));
}

uvec2 tap_in_phase(uint k) {
  uint i = k / FILTERS;
  return first_tap + uvec2(i % PHASE_TAPS_X, i / PHASE_TAPS_X) * uvec2(PERIOD_X, PERIOD_Y);
}

// From a tap to the position that reads the phase's first pixel through it, times the stride.
ivec2 way_back(uvec2 tap) {
  return ivec2(phase + uvec2(PADDING_X, PADDING_Y) - tap * uvec2(DILATION_X, DILATION_Y));
}

uvec3 place_of_side(const bool is_a, uint i) {
  if (TO_WEIGHT) return is_a ? uvec3(0, 0, i * POSITIONS) : place_of_tap(i);
  if (!TO_INPUT) return is_a ? place_of_position(i) : uvec3(0, 0, i);
  uvec3 at = pixel_in_phase(i);
  return is_a ? uvec3(at.xy, at.z * FILTERS * POSITIONS + at.y * RESULT_X + at.x)
              : uvec3(0, 0, i * TAPS * FILTERS);
}

uvec3 place_of_depth(const bool is_a, uint k) {
  if (TO_WEIGHT) {
    return is_a ? uvec3(0, 0, k / POSITIONS * FILTERS * POSITIONS + k % POSITIONS)
                : place_of_position(k);
  }
  if (!TO_INPUT) return is_a ? place_of_tap(k) : uvec3(0, 0, k * FILTERS);
  uvec2 tap = tap_in_phase(k), at = uvec2(way_back(tap) / ivec2(STRIDE_X, STRIDE_Y));
  return is_a ? uvec3(at, k % FILTERS * POSITIONS + at.y * RESULT_X + at.x)
              : uvec3(0, 0, (tap.y * KERNEL_X + tap.x) * FILTERS + k % FILTERS);
}

// Of a row's first result; or OUTSIDE.
uint offset_of_row(uint i) {
  if (i >= rows) return OUTSIDE;
  if (!TO_INPUT) return TO_WEIGHT ? i : i / POSITIONS * FILTERS * POSITIONS + i % POSITIONS;
  uvec3 at = pixel_in_phase(i) * uvec3(STRIDE_X, STRIDE_Y, CHANNELS * PIXELS) + uvec3(phase, 0);
  return at.x < SIZE_X && at.y < SIZE_Y ? at.z + at.y * SIZE_X + at.x : OUTSIDE;
}

// Gives the phase's depth, which is 0 if no tap reads it.
uint open_phase(uint layer) {
  phase = uvec2(layer % STRIDE_X, layer / STRIDE_X);
  first_tap = uvec2(KERNEL_X, KERNEL_Y);
  for (uint tap = 0; tap < max(PERIOD_X, PERIOD_Y); tap++) {
    uvec2 miss = uvec2(abs(way_back(uvec2(tap)))) % uvec2(STRIDE_X, STRIDE_Y);
    first_tap = mix(first_tap, min(first_tap, tap), equal(miss, uvec2(0)));
  }
  return (KERNEL_Y - first_tap.y + PERIOD_Y - 1) / PERIOD_Y * PHASE_TAPS_X * FILTERS;
}

// ---- The tile ----
// A vector holds four rows, or columns, that lie a quarter of the tile apart. So neighbouring
// invocations read and write neighbouring elements.

const uint A_VECTORS = SIDE_DOWN * DOWN, B_VECTORS = SIDE_ACROSS * ACROSS;
const uint A_LOADS = A_VECTORS * STEP / INVOCATIONS, B_LOADS = B_VECTORS * STEP / INVOCATIONS;
// The spare vector spreads a column over the memory banks.
const uint A_PITCH = A_VECTORS + 1, B_PITCH = B_VECTORS + 1;
const uint B_START = STEP * A_PITCH, BUFFER = B_START + STEP * B_PITCH;

// A step of both operands. It then holds four by four sums of each invocation.
shared vec4 stage[BUFFER > 4 * INVOCATIONS || SLICES == 1 ? BUFFER : 4 * INVOCATIONS];

vec4 fetched[A_LOADS + B_LOADS];
uvec3 sides[4 * (A_LOADS + B_LOADS)];
mat4 sums[DOWN * ACROSS];

// Which vector, at which depth of the step. Neighbouring invocations follow the operand's memory.
uvec2 target_of(const uint load) {
  bool is_a = load < A_LOADS, runs_deep = TO_WEIGHT || (TO_INPUT && !is_a);
  uint id = gl_LocalInvocationID.x, run = runs_deep ? STEP : is_a ? A_VECTORS : B_VECTORS;
  uvec2 at = uvec2(id % run, id / run + (is_a ? load : load - A_LOADS) * (INVOCATIONS / run));
  return runs_deep ? at.yx : at;
}

// Rows and columns beyond the product repeat its last.
void find_sides(uvec2 corner) {
  [[unroll]] for (uint load = 0; load < A_LOADS + B_LOADS; load++) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
      bool is_a = load < A_LOADS;
      uint side = target_of(load).x + (is_a ? corner.x + i * A_VECTORS : corner.y + i * B_VECTORS);
      sides[4 * load + i] = place_of_side(is_a, min(side, (is_a ? rows : columns) - 1));
    }
  }
}

void fetch_step(uint first, uint end) {
  [[unroll]] for (uint load = 0; load < A_LOADS + B_LOADS; load++) {
    bool is_a = load < A_LOADS;
    uint k = first + target_of(load).y;
    uvec3 deep = place_of_depth(is_a, k);
    bool is_term = k < end && (!TO_INPUT || tap_in_phase(k).x < KERNEL_X);
    // Mesa takes a choice between constant vectors for their first elements only.
    uvec2 plane = uvec2(TO_INPUT ? RESULT_X : SIZE_X, TO_INPUT ? RESULT_Y : SIZE_Y);
    [[unroll]] for (uint i = 0; i < 4; i++) {
      uvec3 at = sides[4 * load + i] + deep;
      bool is_inside = IS_PADDED == 0 || is_a == TO_WEIGHT || all(lessThan(at.xy, plane));
      fetched[load][i] = is_term && is_inside ? (is_a ? a.at[at.z] : b.at[at.z]) : 0;
    }
  }
}

void share_step() {
  [[unroll]] for (uint load = 0; load < A_LOADS + B_LOADS; load++) {
    uvec2 at = target_of(load);
    stage[at.x + (load < A_LOADS ? at.y * A_PITCH : B_START + at.y * B_PITCH)] = fetched[load];
  }
}

void multiply_step(uvec3 own) {
  [[unroll]] for (uint i = 0; i < STEP / SLICES; i++) {
    uint k = i * SLICES + own.z;
    [[unroll]] for (uint square = 0; square < DOWN * ACROSS; square++) {
      vec4 column = stage[k * A_PITCH + square % DOWN * SIDE_DOWN + own.x];
      vec4 factors = stage[B_START + k * B_PITCH + square / DOWN * SIDE_ACROSS + own.y];
      [[unroll]] for (uint j = 0; j < 4; j++) sums[square][j] += column * factors[j];
    }
  }
}

// The slices of an invocation add up their square through shared memory, and share out its sums.
// All reads come before the first write, so that they can overlap.
void write_square(mat4 square, uvec2 corner, uint slice, uint start) {
  const uint COUNT = 16 / SLICES, IN_SLICE = SIDE_DOWN * SIDE_ACROSS;
  uint id = gl_LocalInvocationID.x, elements[COUNT];
  float values[COUNT];
  if (SLICES > 1) {
    barrier();
    [[unroll]] for (uint j = 0; j < 4; j++) stage[j * INVOCATIONS + id] = square[j];
    barrier();
  }
  [[unroll]] for (uint n = 0; n < COUNT; n++) {
    uint i = n * SLICES + (SLICES > 1 ? slice : 0), column = corner.y + i / 4 * B_VECTORS;
    float sum = SLICES > 1 ? 0 : square[n / 4][n % 4];
    [[unroll]] for (uint from = 0; from < (SLICES > 1 ? SLICES : 0); from++) {
      sum += stage[i / 4 * INVOCATIONS + from * IN_SLICE + id % IN_SLICE][i % 4];
    }
    uint row = offset_of_row(corner.x + i % 4 * A_VECTORS);
    bool is_result = row != OUTSIDE && column < columns;
    uint element = start + row + column * (TO_WEIGHT ? FILTERS : TO_INPUT ? PIXELS : POSITIONS);
    if (HAS_BIAS != 0) sum += bias.at[min(column, columns - 1)];
    bool has_other = EPILOGUE == OP_ADD || EPILOGUE == OP_RELU_BACKWARD;
    values[n] = apply(EPILOGUE, sum, has_other ? other.at[is_result ? element : 0] : 0, 0);
    elements[n] = is_result ? element : OUTSIDE;
  }
  [[unroll]] for (uint n = 0; n < COUNT; n++) {
    if (elements[n] != OUTSIDE) result.at[elements[n]] = values[n];
  }
}

void main() {
  const uvec2 TILE = 4 * uvec2(A_VECTORS, B_VECTORS);
  uvec2 grid = (uvec2(rows, columns) + TILE - 1) / TILE;
  uint group = group_index(), layer = group / (grid.x * grid.y); // a phase, or a split
  uvec2 corner = TILE * uvec2(group / grid.y % grid.x, group % grid.y);
  uint first = TO_WEIGHT ? layer * split_depth : 0;
  uint end = TO_INPUT ? open_phase(layer) : min(first + split_depth, depth);
  uint id = gl_LocalInvocationID.x;
  uvec3 own = uvec3(id % SIDE_DOWN, id / SIDE_DOWN % SIDE_ACROSS, id / (SIDE_DOWN * SIDE_ACROSS));
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = mat4(0);
  find_sides(corner);
  // The next step is on its way to registers while this one is multiplied.
  fetch_step(first, end);
  [[dont_unroll]] for (; first < end; first += STEP) {
    barrier();
    share_step();
    barrier();
    fetch_step(first + STEP, end);
    multiply_step(own);
  }
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) {
    write_square(sums[i], corner + own.xy + uvec2(i % DOWN * SIDE_DOWN, i / DOWN * SIDE_ACROSS),
                 own.z, TO_WEIGHT ? layer * rows * columns : 0);
  }
}

#version 460
// The product of f16 operands on the device's matrix units, with f32 sums. A workgroup computes one
// tile, and each of its subgroups a grid of fragments. Memory moves in runs of eight elements.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"
#include "product.glsl"

spirv_execution_mode(capabilities = [4467], 4462, 16); // RoundingModeRTE: f16 rounds to the nearest

// In product.glsl's constants, read subgroups for invocations and fragments for fours.
layout(constant_id = 11) const uint EDGE = 16; // of a fragment, along all three sides
layout(constant_id = 12) const bool NARROWS = false; // the result is f16 too

BY_ADDRESS(16) readonly buffer Runs { uvec4 at[]; };
BY_ADDRESS(16) writeonly buffer Results { uvec4 at[]; };

const uint A_WIDTH = EDGE * SIDE_DOWN * DOWN, B_WIDTH = EDGE * SIDE_ACROSS * ACROSS;
const bool A_IS_DEEP = (A_READING & RUNS_DEEP) != 0, B_IS_DEEP = (B_READING & RUNS_DEEP) != 0;

// An operand is staged as it lies in memory: lines of runs, and a spare run to spread the banks.
const uint A_RUNS = (A_IS_DEEP ? STEP : A_WIDTH) / 8, A_LINES = A_IS_DEEP ? A_WIDTH : STEP;
const uint B_RUNS = (B_IS_DEEP ? STEP : B_WIDTH) / 8, B_LINES = B_IS_DEEP ? B_WIDTH : STEP;
const uint A_LOADS = A_RUNS * A_LINES / INVOCATIONS, B_LOADS = B_RUNS * B_LINES / INVOCATIONS;
const uint B_START = (A_RUNS + 1) * A_LINES, BUFFER = B_START + (B_RUNS + 1) * B_LINES;

// It then holds a column of fragments of each subgroup.
const uint SUM_PITCH = DOWN * EDGE / 4 + 1, SUM_ROOM = SIDE_DOWN * SIDE_ACROSS * EDGE * SUM_PITCH;
shared uvec4 stage[BUFFER > SUM_ROOM ? BUFFER : SUM_ROOM];

#define FRAGMENT(type, use) coopmat<type, gl_ScopeSubgroup, EDGE, EDGE, use>
const uint DEEP = STEP / EDGE; // fragments along a step
FRAGMENT(float, gl_MatrixUseAccumulator) sums[DOWN * ACROSS];
FRAGMENT(float16_t, gl_MatrixUseA) left[DEEP * DOWN];
FRAGMENT(float16_t, gl_MatrixUseB) right[DEEP * ACROSS];
uvec4 next_a[A_LOADS], next_b[B_LOADS];

// As (across the tile, along the depth). Eight neighbours store at once. With lines of four runs,
// they meet no bank twice if their lines are four apart.
uvec2 position_of_load(uint load, bool is_deep, uint runs) {
  uint id = gl_LocalInvocationID.x, line = id / runs;
  if (runs == 4) line = line / 8 * 8 + line % 2 * 4 + line / 2 % 4;
  uvec2 at = uvec2(8 * (id % runs), line + load * (INVOCATIONS / runs));
  return is_deep ? at.yx : at;
}

uvec4 fetch(Floats source, Panel panel, bool is_deep, uvec2 at, uint first, bool is_last) {
  if (is_last && first + at.y >= panel.size.y) return uvec4(0);
  return Runs(source).at[place_of_run(panel, is_deep, at, first, 8)];
}

void fetch_step(Work work, uint first, bool is_last) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    next_a[i] = fetch(a, work.a, A_IS_DEEP, position_of_load(i, A_IS_DEEP, A_RUNS), first, is_last);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    next_b[i] = fetch(b, work.b, B_IS_DEEP, position_of_load(i, B_IS_DEEP, B_RUNS), first, is_last);
  }
}

uint place_of(uvec2 at, bool is_deep, uint runs) {
  return is_deep ? at.x * (runs + 1) + at.y / 8 : at.y * (runs + 1) + at.x / 8;
}

void share_step() {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    stage[place_of(position_of_load(i, A_IS_DEEP, A_RUNS), A_IS_DEEP, A_RUNS)] = next_a[i];
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    uint place = B_START + place_of(position_of_load(i, B_IS_DEEP, B_RUNS), B_IS_DEEP, B_RUNS);
    stage[place] = next_b[i];
  }
}

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

void load_fragments(uvec2 own) {
  [[unroll]] for (uint k = 0; k < DEEP; k++) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
      uint place = place_of(uvec2(own.x + i * EDGE, k * EDGE), A_IS_DEEP, A_RUNS);
      coopMatLoad(left[k * DOWN + i], stage, place, A_RUNS + 1, A_IS_DEEP ? BY_ROWS : BY_COLUMNS);
    }
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
      uint place = B_START + place_of(uvec2(own.y + j * EDGE, k * EDGE), B_IS_DEEP, B_RUNS);
      coopMatLoad(right[k * ACROSS + j], stage, place, B_RUNS + 1,
                  B_IS_DEEP ? BY_COLUMNS : BY_ROWS);
    }
  }
}

// Those of a step's products of two fragments that have these numbers.
void multiply(const uint first, const uint end) {
  [[unroll]] for (uint i = first; i < end; i++) {
    uint at = i % (DOWN * ACROSS), k = i / (DOWN * ACROSS);
    sums[at] = coopMatMulAdd(left[k * DOWN + at % DOWN], right[k * ACROSS + at / DOWN], sums[at]);
  }
}

// A step's fragments all go to registers, so the matrix units have work on both sides of a barrier
// while the next step takes its place in shared memory.
void sum_over_depth(Work work, uvec2 own) {
  const uint QUARTER = DEEP * DOWN * ACROSS / 4; // of a step's products
  fetch_step(work, last_step(work), true);
  stay_within_depth(work);
  share_step();
  fetch_step(work, 0, false);
  barrier();
  [[dont_unroll]] for (uint done = 0; done < work.a.size.y; done += STEP) {
    load_fragments(own);
    multiply(0, 2 * QUARTER);
    barrier();
    multiply(2 * QUARTER, 3 * QUARTER);
    share_step();
    fetch_step(work, next_step(work, done + STEP), false);
    barrier();
    multiply(3 * QUARTER, 4 * QUARTER);
  }
  barrier();
}

uint narrowed(vec2 pair) { return packFloat2x16(f16vec2(pair)); }

void write_run(uint element, uint row, uint place) {
  vec4 run[2] = {uintBitsToFloat(stage[place]), uintBitsToFloat(stage[place + 1])};
  if (EPILOGUE != OP_COPY || has_bias != 0) {
    [[unroll]] for (uint i = 0; i < 8; i++) {
      run[i / 4][i % 4] = finished(element + i, row + i, run[i / 4][i % 4]);
    }
  }
  if (NARROWS) {
    Results(result).at[element / 8] =
        uvec4(narrowed(run[0].xy), narrowed(run[0].zw), narrowed(run[1].xy), narrowed(run[1].zw));
  } else {
    Results(result).at[element / 4] = floatBitsToUint(run[0]);
    Results(result).at[element / 4 + 1] = floatBitsToUint(run[1]);
  }
}

// Which lane holds which sum is the device's secret, so they pass through shared memory.
void write_fragments(uint across, uvec2 corner, uint batch) {
  const uint HEIGHT = DOWN * EDGE;
  uint start = gl_SubgroupID * EDGE * SUM_PITCH;
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) {
    uint place = start + i % DOWN * EDGE / 4;
    if (i / DOWN == across) coopMatStore(sums[i], stage, place, SUM_PITCH, BY_COLUMNS);
  }
  subgroupBarrier();
  for (uint i = 8 * gl_SubgroupInvocationID; i < HEIGHT * EDGE; i += 8 * gl_SubgroupSize) {
    uvec2 at = corner + uvec2(i % HEIGHT, across * EDGE + i / HEIGHT);
    if (at.x >= rows || at.y >= columns) continue;
    uint place = start + i / HEIGHT * SUM_PITCH + i % HEIGHT / 4;
    write_run((batch * columns + at.y) * rows + at.x, at.x, place);
  }
  subgroupBarrier();
}

void main() {
  Work work = work_of_group(uvec2(A_WIDTH, B_WIDTH));
  uvec2 own = EDGE * uvec2(gl_SubgroupID % SIDE_DOWN * DOWN, gl_SubgroupID / SIDE_DOWN * ACROSS);
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) {
    sums[i] = FRAGMENT(float, gl_MatrixUseAccumulator)(0.0);
  }
  sum_over_depth(work, own);
  [[dont_unroll]] for (uint i = 0; i < ACROSS; i++) {
    write_fragments(i, work.corner + own, work.batch);
  }
}

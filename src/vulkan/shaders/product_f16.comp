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
shared uvec4 stage[BUFFERS * BUFFER > SUM_ROOM ? BUFFERS * BUFFER : SUM_ROOM];

#define FRAGMENT(type, use) coopmat<type, gl_ScopeSubgroup, EDGE, EDGE, use>
FRAGMENT(float, gl_MatrixUseAccumulator) sums[DOWN * ACROSS];
uvec4 next_a[A_LOADS], next_b[B_LOADS];
uint depth_left; // from the start of those

// As (run, line).
uvec2 position_of_load(uint load, uint runs) {
  uint i = gl_LocalInvocationID.x + load * INVOCATIONS;
  return uvec2(i % runs, i / runs);
}

// A load outside the operand repeats one inside, so that none waits for a branch.
uvec4 fetch(Floats source, Panel panel, bool is_deep, uvec2 position, uint first) {
  uvec2 run = is_deep ? uvec2(1, 8) : uvec2(8, 1);
  uvec2 at = min((is_deep ? position.yx : position) * run + uvec2(0, first), panel.size - run);
  return Runs(source).at[(panel.start + at.x * panel.strides.x + at.y * panel.strides.y) / 8];
}

uvec4 within_depth(uvec4 run, bool is_deep, uvec2 position) {
  return (is_deep ? 8 * position.x : position.y) < depth_left ? run : uvec4(0);
}

void fetch_step(Panel panel_a, Panel panel_b, uint first) {
  depth_left = panel_a.size.y - first;
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    next_a[i] = fetch(a, panel_a, A_IS_DEEP, position_of_load(i, A_RUNS), first);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    next_b[i] = fetch(b, panel_b, B_IS_DEEP, position_of_load(i, B_RUNS), first);
  }
}

void share_step(uint start) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    uvec2 at = position_of_load(i, A_RUNS);
    stage[start + at.y * (A_RUNS + 1) + at.x] = within_depth(next_a[i], A_IS_DEEP, at);
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    uvec2 at = position_of_load(i, B_RUNS);
    stage[start + B_START + at.y * (B_RUNS + 1) + at.x] = within_depth(next_b[i], B_IS_DEEP, at);
  }
}

uint place_of(uint side, uint k, bool is_deep, uint runs) {
  return is_deep ? side * (runs + 1) + k / 8 : k * (runs + 1) + side / 8;
}

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

void multiply_step(uint start, uvec2 own) {
  [[unroll]] for (uint k = 0; k < STEP; k += EDGE) {
    FRAGMENT(float16_t, gl_MatrixUseA) left[DOWN];
    [[unroll]] for (uint down = 0; down < DOWN; down++) {
      uint place = start + place_of(own.x + down * EDGE, k, A_IS_DEEP, A_RUNS);
      coopMatLoad(left[down], stage, place, A_RUNS + 1, A_IS_DEEP ? BY_ROWS : BY_COLUMNS);
    }
    [[unroll]] for (uint across = 0; across < ACROSS; across++) {
      FRAGMENT(float16_t, gl_MatrixUseB) right;
      uint place = start + B_START + place_of(own.y + across * EDGE, k, B_IS_DEEP, B_RUNS);
      coopMatLoad(right, stage, place, B_RUNS + 1, B_IS_DEEP ? BY_COLUMNS : BY_ROWS);
      [[unroll]] for (uint down = 0; down < DOWN; down++) {
        sums[across * DOWN + down] = coopMatMulAdd(left[down], right, sums[across * DOWN + down]);
      }
    }
  }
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
  if (work.split >= splits) return;
  uvec2 own = EDGE * uvec2(gl_SubgroupID % SIDE_DOWN * DOWN, gl_SubgroupID / SIDE_DOWN * ACROSS);
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) {
    sums[i] = FRAGMENT(float, gl_MatrixUseAccumulator)(0.0);
  }
  SUM_OVER_DEPTH(work, own)
  [[dont_unroll]] for (uint i = 0; i < ACROSS; i++) {
    write_fragments(i, work.corner + own, work.batch);
  }
}

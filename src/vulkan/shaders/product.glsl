// What the tiled products share.
#include "epilogue.glsl"

layout(local_size_x_id = 1) in;
layout(constant_id = 2) const uint SIDE_DOWN = 1; // invocations along each side of a tile
layout(constant_id = 3) const uint SIDE_ACROSS = 1;
layout(constant_id = 4) const uint DOWN = 1; // fours that each computes along each side
layout(constant_id = 5) const uint ACROSS = 1;
layout(constant_id = 6) const uint INVOCATIONS = 1; // in all
layout(constant_id = 7) const uint STEP = 8; // of the depth that shared memory holds
layout(constant_id = 8) const uint BUFFERS = 1; // of that size; only for f32
// How to read each operand: along the tile's side, unless its memory RUNS_DEEP; and each four as
// one vector if they are ALIGNED.
layout(constant_id = 9) const uint A_READING = 0;
layout(constant_id = 10) const uint B_READING = 0;
const uint RUNS_DEEP = 1, ALIGNED = 2;

// The part of one operand that this workgroup reads, as [across the tile, along the depth].
struct Panel {
  uint start;
  uvec2 strides, size;
};

struct Work {
  uvec2 corner;
  uint batch, split;
  Panel a, b;
};

Work work_of_group(uvec2 widths) {
  uint group = group_index(), split = group / tiles, tile = group % tiles;
  uvec2 grid = (uvec2(rows, columns) + widths - 1) / widths;
  uvec2 corner = widths * uvec2(tile % grid.x, tile / grid.x % grid.y);
  uint batch = tile / (grid.x * grid.y);
  uint first = min(split * split_depth, depth), length = min(split_depth, depth - first);
  uvec4 a_at = a_strides * uvec4(corner.x, first, batch % inner_batches, batch / inner_batches);
  uvec4 b_at = b_strides * uvec4(first, corner.y, batch % inner_batches, batch / inner_batches);
  return Work(corner, batch, split,
              Panel(a_at.x + a_at.y + a_at.z + a_at.w, a_strides.xy, uvec2(rows - corner.x, length)),
              Panel(b_at.x + b_at.y + b_at.z + b_at.w, b_strides.yx,
                    uvec2(columns - corner.y, length)));
}

// Where a run of `length` elements is, in units of that length. One past the operand's side repeats
// one inside, so that no load waits for a branch; its sums are never written.
uint place_of_run(Panel panel, bool is_deep, uvec2 at, uint first, uint length) {
  at.x = min(at.x, panel.size.x - (is_deep ? 1 : length));
  return (panel.start + at.x * panel.strides.x + at.y * panel.strides.y) / length +
         first / length * panel.strides.y;
}

// The next step is on its way to registers while this one is multiplied. The last step, which may
// be cut short, is done first, so that the loop need not check the depth.
uint last_step(Work work) { return (max(work.a.size.y, 1) - 1) / STEP * STEP; }

// The step to fetch after `done` of the whole ones. A branch would be slower than fetching too
// many, so the last of those is fetched again.
uint next_step(Work work, uint done) { return min(done, max(last_step(work), STEP) - STEP); }

// Without a whole step, that spare fetch must stay at the start of the depth.
void stay_within_depth(inout Work work) {
  if (last_step(work) == 0) work.a.strides.y = work.b.strides.y = 0;
}

// What the tiled products share.
#include "epilogue.glsl"

layout(local_size_x_id = 1) in;
layout(constant_id = 2) const uint SIDE_DOWN = 1; // invocations along each side of a tile
layout(constant_id = 3) const uint SIDE_ACROSS = 1;
layout(constant_id = 4) const uint DOWN = 1; // fours that each computes along each side
layout(constant_id = 5) const uint ACROSS = 1;
layout(constant_id = 6) const uint INVOCATIONS = 1; // in all
layout(constant_id = 7) const uint STEP = 8; // of the depth that shared memory holds
layout(constant_id = 8) const uint BUFFERS = 1; // of that size
// How to read each operand: along the tile's side, unless its memory RUNS_DEEP; and each four as
// one vector if they are ALIGNED. A convolution's operands are gathered instead.
layout(constant_id = 9) const uint A_READING = 0;
layout(constant_id = 10) const uint B_READING = 0;
const uint RUNS_DEEP = 1, ALIGNED = 2, AS_PATCHES = 4, AS_SPREAD = 8, AS_POSITIONS = 12;

// The part of one operand that this workgroup reads, as [across the tile, along the depth].
struct Panel {
  uint start;
  uvec2 strides, size;
  uvec3 corner; // where it starts in the whole operand, and in which batch
};

struct Work {
  uvec2 corner;
  uint batch, split;
  Panel a, b;
};

Work work_of_group(uvec2 widths) {
  uint group = first_group + group_index(), split = group / tiles, tile = group % tiles;
  uvec2 grid = (uvec2(rows, columns) + widths - 1) / widths;
  uvec2 corner = widths * uvec2(tile % grid.x, tile / grid.x % grid.y);
  uint batch = tile / (grid.x * grid.y);
  uint first = min(split * split_depth, depth), length = min(split_depth, depth - first);
  uvec4 a_at = a_strides * uvec4(corner.x, first, batch % inner_batches, batch / inner_batches);
  uvec4 b_at = b_strides * uvec4(first, corner.y, batch % inner_batches, batch / inner_batches);
  return Work(corner, batch, split,
              Panel(a_at.x + a_at.y + a_at.z + a_at.w, a_strides.xy, uvec2(rows - corner.x, length),
                    uvec3(corner.x, first, batch)),
              Panel(b_at.x + b_at.y + b_at.z + b_at.w, b_strides.yx,
                    uvec2(columns - corner.y, length), uvec3(corner.y, first, batch)));
}

// The next step is on its way to registers while this one is multiplied. With two buffers, it can
// go on to shared memory without waiting for the other invocations.
#define SUM_OVER_DEPTH(work, own)                                                                  \
  fetch_step(work.a, work.b, 0);                                                                   \
  [[dont_unroll]] for (uint done = 0, start = 0; done < work.a.size.y; done += STEP) {             \
    share_step(start);                                                                             \
    barrier();                                                                                     \
    fetch_step(work.a, work.b, done + STEP);                                                       \
    multiply_step(start, own);                                                                     \
    if (BUFFERS == 1) barrier();                                                                   \
    if (BUFFERS == 2) start = BUFFER - start;                                                      \
  }                                                                                                \
  if (BUFFERS == 2) barrier();

// The matrix product, blocked as in BLIS: a block of `a` stays in L2 and a strip of `b` in L1 while
// the microkernel crosses them. An operand is packed only where that pays, which for small
// networks is seldom.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/quads.h"
#include "cpu/kernels/tile.h"
#include "cpu/threads.h"

// A block of `a` takes 256 KB, or twice that with AVX-512, whose processors have an L2 of 1 MB.
enum {
  BLOCK_DEPTH = VECTOR_BYTES == 64 ? 512 : 256,
  BLOCK_ROWS = 1024 / sizeof(Real),
  BLOCK_COLUMNS = (384 << 10) / sizeof(Real) / BLOCK_DEPTH * TILE_COLUMNS,
  L2_ELEMENTS = (512 << 10) / sizeof(Real),
  L1_ELEMENTS = 24576 / sizeof(Real), // an operand this small stays in L1 whatever its strides
  NEAR_STEP = 256 / sizeof(Real),     // lines this close are read in order, as packed ones are
};

#define PRODUCT_WORTH_A_THREAD 6e5 // multiply-adds

// What a product uses of a thread's workspace.
enum { PACKING_ELEMENTS = (BLOCK_ROWS + BLOCK_COLUMNS) * BLOCK_DEPTH };

typedef struct {
  const Real *data;
  int64_t row_step, column_step;
} Matrix;

INLINED Matrix from_corner(Matrix x, int64_t row, int64_t column) {
  x.data += row * x.row_step + column * x.column_step;
  return x;
}

// c = a b for part of the result. `bias` and `other` start at the same corner as `c`.
typedef struct {
  Matrix a, b;
  Real *c;
  const Real *bias, *other;
  int64_t rows, columns, depth, c_column_step;
  Op epilogue;
  bool accumulates;
} Block;

INLINED Block part_of(Block block, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  block.a = from_corner(block.a, row, 0);
  block.b = from_corner(block.b, 0, column);
  block.c += row + column * block.c_column_step;
  if (block.other) block.other += row + column * block.c_column_step;
  if (block.bias) block.bias += row;
  block.rows = smaller(rows, block.rows - row);
  block.columns = smaller(columns, block.columns - column);
  return block;
}

// Packs rows of `a` as panels of TILE_ROWS, filled out to a whole vector.
KERNEL void pack_a(Real *panels, Matrix a, int64_t rows, int64_t depth) {
  enum { AHEAD = 4 };
  if (a.row_step == 1) {
    for (int64_t k = 0; k < depth; k++) {
      const Real *from = a.data + k * a.column_step;
      if (k + AHEAD < depth) prefetch_run(from + AHEAD * a.column_step, rows);
      for (int64_t i = 0; i < rows; i += LANES) {
        Vector x = rows - i >= LANES ? load(from + i) : load_first(from + i, (int)(rows - i));
        store(panels + (i - i % TILE_ROWS) * depth + k * TILE_ROWS + i % TILE_ROWS, x);
      }
    }
    return;
  }
  int64_t whole = a.column_step == 1 ? rows - rows % LANES : 0;
  for (int64_t i = 0; i < whole; i += TILE_ROWS) {
    copy_transposed(panels + i * depth, TILE_ROWS, a.data + i * a.row_step, a.row_step,
                    smaller(TILE_ROWS, whole - i), depth);
  }
  for (int64_t i = whole; i < rows; i += LANES) {
    Real *to = panels + (i - i % TILE_ROWS) * depth + i % TILE_ROWS;
    const Real *lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) {
      lanes[lane] = a.data + smaller(i + lane, rows - 1) * a.row_step;
    }
    for (int64_t k = 0; k < depth; k++) {
      UNROLLED for (int lane = 0; lane < LANES; lane++) {
        to[k * TILE_ROWS + lane] = lanes[lane][k * a.column_step];
      }
    }
  }
}

// Packs columns of `b` as strips of TILE_COLUMNS.
KERNEL void pack_b(Real *strips, Matrix b, int64_t columns, int64_t depth) {
  enum { ROWS_AT_ONCE = 16 }; // few enough that their cache lines last until the next strip
  for (int64_t first = 0; first < depth; first += ROWS_AT_ONCE) {
    int64_t end = smaller(depth, first + ROWS_AT_ONCE);
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
      int64_t width = smaller(TILE_COLUMNS, columns - j);
      for (int64_t k = first; k < end; k++) {
        Real *to = strips + j * depth + k * TILE_COLUMNS;
        const Real *from = from_corner(b, k, j).data;
        if (width == TILE_COLUMNS && b.column_step == 1) {
          if (k + ROWS_AT_ONCE < depth) prefetch_run(from + ROWS_AT_ONCE * b.row_step, 1);
          memcpy(to, from, TILE_COLUMNS * sizeof(Real));
        } else {
          for (int64_t i = 0; i < width; i++) to[i] = from[i * b.column_step];
        }
      }
    }
  }
}

// On a strip of the result that has just been computed, while it is in L1.
KERNEL void run_epilogue(const Block *strip) {
  bool is_one_run = strip->rows == strip->c_column_step;
  int64_t runs = is_one_run ? 1 : strip->columns;
  for (int64_t j = 0; j < runs; j++) {
    Real *c = strip->c + j * strip->c_column_step;
    apply_in_place(strip->epilogue, c, strip->other ? strip->other + j * strip->c_column_step : c,
                   is_one_run ? strip->rows * strip->columns : strip->rows);
  }
}

INLINED void multiply_rows(Tile *tile, const Block *strip, const Real *a, int64_t a_step,
                           int64_t a_tile_step, int64_t first, int64_t end) {
  if (first == end) return;
  tile->a = a;
  tile->a_step = a_step;
  tile->a_tile_step = a_tile_step;
  tile->c = strip->c + first;
  tile->bias = strip->bias ? strip->bias + first : NULL;
  tile->other = strip->other ? strip->other + first : NULL;
  tile->rows = (int)(end - first);
  multiply_tiles(tile);
}

// A strip comes from far memory once, and is then read for every tile; so ask for it a strip early.
KERNEL void prefetch_strip(const Block *block, const Real *strips, int64_t column) {
  if (block->columns * block->depth < L2_ELEMENTS / 2 || column + TILE_COLUMNS > block->columns) {
    return;
  }
  if (strips) {
    prefetch_run(strips + column * block->depth, TILE_COLUMNS * block->depth);
  }
  for (int j = 0; !strips && block->b.row_step == 1 && j < TILE_COLUMNS; j++) {
    prefetch_run(from_corner(block->b, 0, column + j).data, block->depth);
  }
}

INLINED bool is_scattered(int64_t step, int64_t depth) {
  return step > NEAR_STEP && step * depth > L1_ELEMENTS;
}

// One block of rows, against `b` as it is or, unless that is NULL, as packed in `strips`.
KERNEL void multiply_block(const Block *block, Real *panels, const Real *strips) {
  bool is_read_often = block->columns > 2 * (int64_t)TILE_COLUMNS &&
                       is_scattered(block->a.column_step, block->depth);
  // Rows before `direct` are read where they are. A last, partial vector cannot be.
  int64_t direct = block->a.row_step != 1 || is_read_often ? 0
                   : block->rows % LANES == 0              ? block->rows
                                                           : block->rows - block->rows % TILE_ROWS;
  if (direct < block->rows) {
    pack_a(panels, from_corner(block->a, direct, 0), block->rows - direct, block->depth);
  }

  Tile tile = {.b_step = strips ? TILE_COLUMNS : block->b.row_step,
               .b_column_step = strips ? 1 : block->b.column_step,
               .c_column_step = block->c_column_step,
               .depth = block->depth,
               .accumulates = block->accumulates,
               .epilogue = block->epilogue};
  // A small strip is done so soon that several go together.
  bool is_small = !strips && block->rows * block->depth <= 2 * (int64_t)L1_ELEMENTS &&
                  block->depth <= 2 * (int64_t)NEAR_STEP;
  int64_t width = (int64_t)(is_small ? 8 : 1) * TILE_COLUMNS;
  for (int64_t j = 0; j < block->columns; j += tile.columns) {
    int64_t left = block->columns - j;
    Block strip = part_of(*block, 0, block->rows, j, !strips && left <= width + 3 ? left : width);
    tile.b = strips ? strips + j * block->depth : strip.b.data;
    tile.columns = (int)strip.columns;
    prefetch_strip(block, strips, j + tile.columns);
    multiply_rows(&tile, &strip, block->a.data, block->a.column_step, TILE_ROWS, 0, direct);
    multiply_rows(&tile, &strip, panels, TILE_ROWS, TILE_ROWS * block->depth, direct, block->rows);
    if (!is_quick_epilogue(block->epilogue)) run_epilogue(&strip);
  }
}

// The stretch of the depth from `first`. Only the last one adds the bias and runs the epilogue.
INLINED Block layer_of(Block block, int64_t first, int64_t depth) {
  if (first + depth < block.depth) {
    block.bias = NULL;
    block.epilogue = OP_COPY;
  }
  block.a = from_corner(block.a, 0, first);
  block.b = from_corner(block.b, first, 0);
  block.depth = smaller(depth, block.depth - first);
  block.accumulates |= first > 0;
  return block;
}

KERNEL void multiply_part(const Block *part, Real *workspace) {
  Real *panels = workspace, *strips = workspace + (int64_t)BLOCK_ROWS * BLOCK_DEPTH;
  int64_t layers = larger(1, divide_up(part->depth, BLOCK_DEPTH));
  int64_t depth = divide_up(part->depth, layers);
  // A strip of a transposed `b` touches a cache line for each row.
  bool packs_b = is_scattered(part->b.row_step, depth) && part->rows > TILE_ROWS;
  for (int64_t j = 0; j < part->columns; j += BLOCK_COLUMNS) {
    for (int64_t index = 0; index < layers; index++) {
      Block layer = layer_of(part_of(*part, 0, part->rows, j, BLOCK_COLUMNS), index * depth, depth);
      if (packs_b) pack_b(strips, layer.b, layer.columns, layer.depth);
      for (int64_t i = 0; i < layer.rows; i += BLOCK_ROWS) {
        Block block = part_of(layer, i, BLOCK_ROWS, 0, layer.columns);
        multiply_block(&block, panels, packs_b ? strips : NULL);
      }
    }
  }
}

// The product's microkernel: a tile of the result, held in registers while the depth is summed.
#pragma once

#include "base/index_map.h"
#include "base/memory.h"
#include "cpu/isa/vector.h"
#include "ir/op.h"

enum { TILE_ROWS = TILE_VECTORS * LANES, TILE_COLUMNS = 6, TALL_VECTORS = 8 };

// Some tiles: any number of rows and, unless `b` is packed, of columns.
typedef struct {
  const Real *a; // whole vectors down each column; `a_step` leads to the next column
  const Real *b;
  Real *c;
  const Real *bias;  // or NULL
  const Real *other; // the epilogue's second operand, which lies as `c` does
  int64_t a_step, a_tile_step, b_step, b_column_step, c_column_step, depth;
  int rows, columns;
  bool accumulates; // onto what `c` holds
  Op epilogue;      // ignored unless it is quick
} Tile;

// These are too quick to repay a pass of their own.
INLINED bool is_quick_epilogue(Op op) {
  return op == OP_COPY || op == OP_RELU || op == OP_RELU_BACKWARD || op == OP_TANH_BACKWARD;
}

// Runs the statement after it for column `j` and vector `v` of a tile.
#define FOR_EACH_SUM                                                                               \
  UNROLLED for (int64_t j = 0; j < columns; j++) UNROLLED for (int64_t v = 0; v < vectors; v++)

INLINED Vector load_some(const Real *from, bool is_cut, int count) {
  return is_cut ? load_first(from, count) : load(from);
}

INLINED void store_some(Real *to, Vector x, bool is_cut, int count) {
  if (is_cut) {
    store_first(to, x, count);
  } else {
    store(to, x);
  }
}

// Does the first tile of `tile` and moves on to the next. `vectors`, `columns` and `is_last` are
// constants wherever this is inlined, so the sums become registers.
INLINED void multiply_tile(Tile *tile, int vectors, int columns, bool is_last) {
  Vector sums[TILE_COLUMNS][TALL_VECTORS];
  FOR_EACH_SUM sums[j][v] = splat(0);
  const Real *a = tile->a, *b = tile->b, *bias = tile->bias;
  Real *c = tile->c;
  const int64_t step = tile->c_column_step;
  UNROLLED for (int j = 0; j < columns; j++) __builtin_prefetch(c + j * step + TILE_ROWS - 1, 1);
  _Pragma("GCC unroll 4") for (int64_t k = 0; k < tile->depth; k++) {
    Vector column[TALL_VECTORS];
    UNROLLED for (int64_t v = 0; v < vectors; v++) column[v] = load(a + v * LANES);
    FOR_EACH_SUM sums[j][v] = fused(column[v], splat(b[j * tile->b_column_step]), sums[j][v]);
    a += tile->a_step;
    b += tile->b_step;
  }
  int cut = is_last ? vectors - 1 : NONE, rest = tile->rows - cut * LANES;
  if (tile->accumulates) {
    FOR_EACH_SUM sums[j][v] += load_some(c + j * step + v * LANES, v == cut, rest);
  }
  if (bias) {
    FOR_EACH_SUM sums[j][v] += load_some(bias + v * LANES, v == cut, rest);
  }
  if (tile->epilogue == OP_RELU) {
    FOR_EACH_SUM sums[j][v] = at_least(sums[j][v], 0);
  } else if (tile->epilogue == OP_RELU_BACKWARD) {
    FOR_EACH_SUM {
      Vector y = load_some(tile->other + j * step + v * LANES, v == cut, rest);
      sums[j][v] = WHERE(y <= 0, splat(0), sums[j][v]);
    }
  } else if (tile->epilogue == OP_TANH_BACKWARD) {
    FOR_EACH_SUM {
      Vector y = load_some(tile->other + j * step + v * LANES, v == cut, rest);
      sums[j][v] *= fused(-y, y, splat(1));
    }
  }
  FOR_EACH_SUM store_some(c + j * step + v * LANES, sums[j][v], v == cut, rest);
  int64_t rows = (int64_t)vectors * LANES;
  tile->a += vectors == TILE_VECTORS ? tile->a_tile_step : rows;
  tile->c += rows;
  if (bias) tile->bias += rows;
  if (tile->other) tile->other += rows;
  tile->rows -= (int)rows;
}

#undef FOR_EACH_SUM

// The strip of `columns` that starts at column `first`.
INLINED void multiply_strip(const Tile *given, int64_t first, int columns) {
  Tile tile = *given; // a copy, which stores to `c` cannot alias
  tile.b += first * tile.b_column_step;
  tile.c += first * tile.c_column_step;
  if (tile.other) tile.other += first * tile.c_column_step;
  // One or two columns have enough sums to keep the processor busy only in a taller tile.
  bool may_be_tall = tile.a_tile_step == TILE_ROWS;
  while (may_be_tall && columns == 1 && tile.rows >= TALL_VECTORS * LANES) {
    multiply_tile(&tile, TALL_VECTORS, columns, false);
  }
  while (may_be_tall && columns <= 2 && tile.rows >= TALL_VECTORS / 2 * LANES) {
    multiply_tile(&tile, TALL_VECTORS / 2, columns, false);
  }
  while (tile.rows >= TILE_ROWS) multiply_tile(&tile, TILE_VECTORS, columns, false);
  int vectors = (tile.rows + LANES - 1) / LANES;
  if (vectors == 1) multiply_tile(&tile, 1, columns, true);
  if (vectors == 2) multiply_tile(&tile, 2, columns, true);
  if (vectors == 3 && TILE_VECTORS >= 3) multiply_tile(&tile, 3, columns, true);
  if (vectors == 4 && TILE_VECTORS >= 4) multiply_tile(&tile, 4, columns, true);
}

static TARGET __attribute__((noinline)) void multiply_tiles(const Tile *tile) {
  for (int first = 0, width; first < tile->columns; first += width) {
    // A strip of one or two columns has too few sums to keep the processor busy: 8 is 4 + 4.
    int left = tile->columns - first;
    width = left <= TILE_COLUMNS ? left : left <= TILE_COLUMNS + 3 ? left / 2 : TILE_COLUMNS;
    switch (width) {
    case 1: multiply_strip(tile, first, 1); break;
    case 2: multiply_strip(tile, first, 2); break;
    case 3: multiply_strip(tile, first, 3); break;
    case 4: multiply_strip(tile, first, 4); break;
    case 5: multiply_strip(tile, first, 5); break;
    default: multiply_strip(tile, first, TILE_COLUMNS);
    }
  }
}

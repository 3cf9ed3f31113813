// The product's microkernel: a tile of the result, held in registers while the depth is summed.
#pragma once

#include "base/index_map.h"
#include "base/memory.h"
#include "cpu/isa/vector.h"

enum { TILE_ROWS = TILE_VECTORS * LANES, TILE_COLUMNS = 6, TALL_VECTORS = 8 };

// A column of tiles.
typedef struct {
  const Real *a; // whole vectors down each column; `a_step` leads to the next column
  const Real *b;
  Real *c;
  const Real *bias; // or NULL
  int64_t a_step, a_tile_step, b_step, b_column_step, c_column_step, depth;
  int rows, columns;
  bool accumulates; // onto what `c` holds
  bool rectifies;   // ReLU is too quick to repay a pass of its own
} Tile;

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
  if (tile->rectifies) {
    FOR_EACH_SUM sums[j][v] = at_least(sums[j][v], 0);
  }
  FOR_EACH_SUM store_some(c + j * step + v * LANES, sums[j][v], v == cut, rest);
  int64_t rows = (int64_t)vectors * LANES;
  tile->a += vectors == TILE_VECTORS ? tile->a_tile_step : rows;
  tile->c += rows;
  if (bias) tile->bias += rows;
  tile->rows -= (int)rows;
}

#undef FOR_EACH_SUM

INLINED void multiply_tiles_of(const Tile *given, int columns) {
  Tile tile = *given; // a copy, which stores to `c` cannot alias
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
  switch (tile->columns) {
  case 1: multiply_tiles_of(tile, 1); break;
  case 2: multiply_tiles_of(tile, 2); break;
  case 3: multiply_tiles_of(tile, 3); break;
  case 4: multiply_tiles_of(tile, 4); break;
  case 5: multiply_tiles_of(tile, 5); break;
  default: multiply_tiles_of(tile, TILE_COLUMNS);
  }
}

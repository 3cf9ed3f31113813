// The product's microkernel: a tile of the result, held in registers while the depth is summed.
#pragma once

#include "base/memory.h"
#include "cpu/isa/vector.h"

enum { TILE_ROWS = TILE_VECTORS * LANES, TILE_COLUMNS = 6 };

typedef struct {
  const Real *a; // whole vectors down each column; `a_step` leads to the next column
  const Real *b;
  Real *c;
  const Real *bias; // or NULL
  int64_t a_step, b_step, b_column_step, c_column_step, depth;
  int rows, columns;
  bool accumulates; // onto what `c` holds
} Tile;

INLINED void finish_vector(const Tile *tile, Real *c, int row, Vector sum, int count) {
  if (count == LANES) {
    if (tile->accumulates) sum += load(c + row);
    if (tile->bias) sum += load(tile->bias + row);
    store(c + row, sum);
  } else {
    if (tile->accumulates) sum += load_first(c + row, count);
    if (tile->bias) sum += load_first(tile->bias + row, count);
    store_first(c + row, sum, count);
  }
}

// `vectors` and `columns` are constants wherever this is inlined, so the sums become registers.
INLINED void multiply_tile_of(const Tile *given, int vectors, int columns) {
  const Tile tile = *given; // a copy, which stores to `c` cannot alias
  Vector sums[TILE_COLUMNS][TILE_VECTORS];
  UNROLLED for (int j = 0; j < columns; j++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[j][v] = splat(0);
      __builtin_prefetch(tile.c + j * tile.c_column_step + (int64_t)v * LANES, 1);
    }
  }
  const Real *a = tile.a, *b = tile.b;
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < tile.depth; k++) {
    Vector column[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) column[v] = load(a + (int64_t)v * LANES);
    UNROLLED for (int j = 0; j < columns; j++) {
      Vector factor = splat(b[j * tile.b_column_step]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[j][v] = fused(column[v], factor, sums[j][v]);
    }
    a += tile.a_step;
    b += tile.b_step;
  }
  int last_count = tile.rows - (vectors - 1) * LANES;
  UNROLLED for (int j = 0; j < columns; j++) {
    Real *c = tile.c + j * tile.c_column_step;
    UNROLLED for (int v = 0; v < vectors; v++) {
      finish_vector(&tile, c, v * LANES, sums[j][v], v == vectors - 1 ? last_count : LANES);
    }
  }
}

INLINED void multiply_tile_with(const Tile *tile, int vectors) {
  switch (tile->columns) {
  case 1: multiply_tile_of(tile, vectors, 1); break;
  case 2: multiply_tile_of(tile, vectors, 2); break;
  case 3: multiply_tile_of(tile, vectors, 3); break;
  case 4: multiply_tile_of(tile, vectors, 4); break;
  case 5: multiply_tile_of(tile, vectors, 5); break;
  default: multiply_tile_of(tile, vectors, TILE_COLUMNS);
  }
}

static TARGET __attribute__((noinline)) void multiply_tile(const Tile *tile) {
  int vectors = (tile->rows + LANES - 1) / LANES;
  if (vectors == TILE_VECTORS) {
    multiply_tile_with(tile, TILE_VECTORS);
  } else if (TILE_VECTORS > 3 && vectors == 3) {
    multiply_tile_with(tile, TILE_VECTORS - 1);
  } else if (TILE_VECTORS > 2 && vectors == 2) {
    multiply_tile_with(tile, 2);
  } else {
    multiply_tile_with(tile, 1);
  }
}

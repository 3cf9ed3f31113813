// The product's microkernel: a tile of the result, held in registers while the depth is summed.
#pragma once

#include "base/index_map.h"
#include "base/memory.h"
#include "cpu/kernels/math.h"
#include "ir/op.h"

enum { TILE_ROWS = TILE_VECTORS * LANES, TILE_COLUMNS = 6, TALL_VECTORS = 8, WIDE_COLUMNS = 8 };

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

INLINED void prefetch_run(const Real *from, int64_t count) {
  for (int64_t i = 0; i < count; i += CACHE_LINE / (int)sizeof(Real)) {
    __builtin_prefetch(from + i, 0, 2);
  }
}

// A deep tile lasts long enough for its part of `c` to come from main memory meanwhile.
enum { LONG_DEPTH = 128 };

INLINED void prefetch_results(const Tile *tile, int64_t corner, int columns) {
  for (int64_t j = 0; j < columns; j++, corner += tile->c_column_step) {
    prefetch_run(tile->c + corner, TILE_ROWS);
    if (tile->other) prefetch_run(tile->other + corner, TILE_ROWS);
  }
}

// Runs the statement after it for column `j` and vector `v` of a tile.
#define FOR_EACH_SUM                                                                               \
  UNROLLED for (int64_t j = 0; j < columns; j++) UNROLLED for (int64_t v = 0; v < vectors; v++)
#define AT_SUM(matrix) load_some((matrix) + j * step + v * LANES, v == cut, rest)

// The tile whose corner is at `row` and `column`, and whose part of `a` starts at `a`. The other
// arguments are constants wherever this is inlined, so the sums become registers.
INLINED void multiply_tile_of(const Tile *tile, const Real *a, int64_t row, int64_t column,
                              int vectors, int columns, bool is_last) {
  Vector sums[WIDE_COLUMNS][TALL_VECTORS];
  FOR_EACH_SUM sums[j][v] = splat(0);
  const int64_t step = tile->c_column_step;
  const Real *b = tile->b + column * tile->b_column_step;
  Real *c = tile->c + row + column * step;
  UNROLLED for (int j = 0; j < columns; j++) __builtin_prefetch(c + j * step + TILE_ROWS - 1, 1);
  _Pragma("GCC unroll 4") for (int64_t k = 0; k < tile->depth; k++) {
    Vector factors[TALL_VECTORS];
    UNROLLED for (int64_t v = 0; v < vectors; v++) factors[v] = load(a + v * LANES);
    FOR_EACH_SUM sums[j][v] = fused(factors[v], splat(b[j * tile->b_column_step]), sums[j][v]);
    a += tile->a_step;
    b += tile->b_step;
  }
  int cut = is_last ? vectors - 1 : NONE, rest = tile->rows - (int)row - cut * LANES;
  if (tile->accumulates) {
    FOR_EACH_SUM sums[j][v] += AT_SUM(c);
  }
  if (tile->bias) {
    FOR_EACH_SUM sums[j][v] += load_some(tile->bias + row + v * LANES, v == cut, rest);
  }
  if (tile->epilogue == OP_RELU) {
    FOR_EACH_SUM sums[j][v] = at_least(sums[j][v], 0);
  } else if (tile->epilogue == OP_RELU_BACKWARD) {
    FOR_EACH_SUM sums[j][v] = relu_backward(sums[j][v], AT_SUM(tile->other + (c - tile->c)));
  } else if (tile->epilogue == OP_TANH_BACKWARD) {
    FOR_EACH_SUM sums[j][v] = tanh_backward(sums[j][v], AT_SUM(tile->other + (c - tile->c)));
  }
  FOR_EACH_SUM store_some(c + j * step + v * LANES, sums[j][v], v == cut, rest);
}

#undef FOR_EACH_SUM
#undef AT_SUM

// One or two columns have enough sums to keep the processor busy only in a taller tile.
INLINED int64_t multiply_tile_with(const Tile *tile, const Real *a, int64_t row, int64_t column,
                                   int columns) {
  int64_t rows = tile->rows - row;
  int tallest = columns == 1 ? TALL_VECTORS : columns == 2 ? TALL_VECTORS / 2 : TILE_VECTORS;
  UNROLLED for (int halvings = 0; halvings <= 2; halvings++) {
    int vectors = tallest >> halvings;
    bool is_tall = vectors > TILE_VECTORS;
    if (vectors < TILE_VECTORS || rows < (int64_t)vectors * LANES) continue;
    if (is_tall && tile->a_tile_step != TILE_ROWS) continue;
    multiply_tile_of(tile, a, row, column, vectors, columns, false);
    return vectors / TILE_VECTORS;
  }
  UNROLLED for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
    if (rows > (int64_t)vectors * LANES) continue;
    multiply_tile_of(tile, a, row, column, vectors, columns, true);
    break;
  }
  return 1;
}

// Gives how many times TILE_ROWS it has done. Inlined into a loop, it would have the compiler work
// out and spill the address of every sum beforehand, which takes as long as a shallow tile.
static TARGET __attribute__((noinline)) int64_t
multiply_tile(const Tile *tile, const Real *a, int64_t row, int64_t column, int columns) {
  if (tile->depth >= LONG_DEPTH) {
    prefetch_results(tile, row + column * tile->c_column_step, columns);
  }
  switch (columns) {
  case 1: return multiply_tile_with(tile, a, row, column, 1);
  case 2: return multiply_tile_with(tile, a, row, column, 2);
  case 3: return multiply_tile_with(tile, a, row, column, 3);
  case 4: return multiply_tile_with(tile, a, row, column, 4);
  case 5: return multiply_tile_with(tile, a, row, column, 5);
  default: return multiply_tile_with(tile, a, row, column, TILE_COLUMNS);
  }
}

static TARGET __attribute__((noinline)) void multiply_wide_tile(const Tile *tile, int64_t row) {
  const Real *a = tile->a + row / TILE_ROWS * tile->a_tile_step + row % TILE_ROWS;
  multiply_tile_of(tile, a, row, 0, TILE_VECTORS / 2, WIDE_COLUMNS, false);
}

INLINED void multiply_tiles(const Tile *tile) {
  // With so few columns the time goes to reading `a`, which one wide strip does only once.
  if (TILE_VECTORS == 4 && tile->columns == WIDE_COLUMNS && tile->rows % (TILE_ROWS / 2) == 0) {
    for (int row = 0; row < tile->rows; row += TILE_ROWS / 2) multiply_wide_tile(tile, row);
    return;
  }
  for (int column = 0, width; column < tile->columns; column += width) {
    // A strip of one or two columns has too few sums to keep the processor busy: 8 is 4 + 4.
    int left = tile->columns - column;
    width = left <= TILE_COLUMNS ? left : left <= TILE_COLUMNS + 3 ? left / 2 : TILE_COLUMNS;
    for (int64_t i = 0; i * TILE_ROWS < tile->rows;) {
      i += multiply_tile(tile, tile->a + i * tile->a_tile_step, i * TILE_ROWS, column, width);
    }
  }
}

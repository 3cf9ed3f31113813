// Products with only a few rows or columns, such as a policy's last layer, which would leave most
// of the microkernel's lanes empty; and those of little depth, such as its first.
#pragma once

#include "cpu/kernels/blocked.h"

enum { FEW = 4, THIN_RUN = 256, DOT_DEPTH = 2048 };

KERNEL void finish_thin(const Block *part) {
  int64_t rows = part->rows, columns = part->columns, done = 0;
  if (part->bias && rows == part->c_column_step && LANES % rows == 0 && columns >= LANES) {
    Real biases[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) biases[lane] = part->bias[lane & (rows - 1)];
    done = columns - columns % LANES;
    for (Real *c = part->c; c < part->c + rows * done; c += LANES) store(c, load(c) + load(biases));
  }
  for (int64_t i = 0; part->bias && i < rows; i++) {
    for (int64_t j = done; j < columns; j++) part->c[i + j * part->c_column_step] += part->bias[i];
  }
  if (part->epilogue != OP_COPY) run_epilogue(part);
}

INLINED Matrix turned(Matrix x) { return (Matrix){x.data, x.column_step, x.row_step}; }

// Where the rows of `b` are runs of memory, the transposed product has full lanes.
KERNEL void multiply_turned(const Block *part, Real *workspace) {
  Real across[THIN_RUN * LANES];
  for (int64_t j = 0; j < part->columns; j += THIN_RUN) {
    Block run = part_of(*part, 0, part->rows, j, THIN_RUN);
    multiply_part(&(Block){.a = turned(run.b),
                           .b = turned(run.a),
                           .c = across,
                           .rows = run.columns,
                           .columns = run.rows,
                           .depth = run.depth,
                           .c_column_step = THIN_RUN,
                           .epilogue = OP_COPY},
                  workspace);
    copy_transposed(run.c, run.c_column_step, across, THIN_RUN, run.rows, run.columns);
    finish_thin(&run);
  }
}

enum { DOTS = 8 };

// The sum of each vector's lanes, by adding neighbours until one is left. It spoils `x`.
INLINED void sum_lanes(Real sums[DOTS], Vector x[DOTS]) {
  UNROLLED for (int round = 1; round <= 4; round++) {
    if (1 << round > LANES) break;
    const int64_t pairs = larger(DOTS >> round, 1);
    UNROLLED for (int64_t i = 0; i < pairs; i++) {
      x[i] = evens(x[2 * i], x[2 * i + 1]) + odds(x[2 * i], x[2 * i + 1]);
    }
  }
  memcpy(sums, x, DOTS * sizeof(Real));
}

// The dot products of `count` lines of `x` with DOTS / `count` lines of `y`. `count` is a constant.
INLINED void dot_lines(Real sums[DOTS], int count, const Real *const *x, const Real *const *y,
                       int64_t depth) {
  Vector totals[DOTS];
  UNROLLED for (int n = 0; n < DOTS; n++) totals[n] = splat(0);
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    UNROLLED for (int n = 0; n < DOTS; n++) {
      totals[n] = fused(load(x[n % count] + k), load(y[n / count] + k), totals[n]);
    }
  }
  if (k < depth) {
    int rest = (int)(depth - k);
    UNROLLED for (int n = 0; n < DOTS; n++) {
      totals[n] =
          fused(load_first(x[n % count] + k, rest), load_first(y[n / count] + k, rest), totals[n]);
    }
  }
  sum_lanes(sums, totals);
}

// Each row of `few` against each column of `many`; both run along the depth in memory.
typedef struct {
  Matrix c, few, many; // `c` is written through its steps
  int64_t rows, columns, depth;
  bool accumulates;
} Dots;

// Takes `count` rows at once, a constant that is no less than their number.
INLINED void dot_all_by(const Dots *given, int count) {
  const Dots dots = *given; // a copy, which stores to `c` cannot alias
  const int width = DOTS / count;
  bool is_dense = !dots.accumulates && dots.rows == count && dots.c.column_step == count &&
                  (count == 1 || dots.c.row_step == 1);
  const Real *x[FEW], *y[DOTS];
  UNROLLED for (int i = 0; i < count; i++) {
    x[i] = from_corner(dots.few, smaller(i, dots.rows - 1), 0).data;
  }
  for (int64_t j = 0; j < dots.columns; j += width) {
    int64_t columns = smaller(width, dots.columns - j);
    y[0] = from_corner(dots.many, 0, j).data;
    UNROLLED for (int n = 1; n < width; n++) {
      y[n] = n < columns ? y[n - 1] + dots.many.column_step : y[0];
    }
    Real sums[DOTS];
    dot_lines(sums, count, x, y, dots.depth);
    if (is_dense && columns == width) {
      memcpy((Real *)dots.c.data + j * count, sums, sizeof sums);
      continue;
    }
    for (int64_t i = 0; i < dots.rows; i++) {
      for (int64_t n = 0; n < columns; n++) {
        Real *to = (Real *)from_corner(dots.c, i, j + n).data;
        *to = dots.accumulates ? *to + sums[n * count + i] : sums[n * count + i];
      }
    }
  }
}

KERNEL void dot_all(const Dots *dots) {
  switch (dots->rows) {
  case 1: dot_all_by(dots, 1); break;
  case 2: dot_all_by(dots, 2); break;
  default: dot_all_by(dots, FEW);
  }
}

// Its sums run in another order than the microkernel's, so this is asked of the whole product.
INLINED bool suits_dots(const Block *whole) {
  return whole->b.row_step == 1 && whole->depth >= 2 * (int64_t)LANES &&
         (whole->rows <= smaller(FEW, LANES / 2) ||
          (whole->a.column_step == 1 && whole->columns <= FEW));
}

KERNEL void multiply_by_dots(const Block *part, Real *workspace) {
  Matrix c = {part->c, 1, part->c_column_step};
  for (int64_t first = 0; first < part->depth; first += DOT_DEPTH) {
    int64_t depth = smaller(DOT_DEPTH, part->depth - first);
    Matrix a = from_corner(part->a, 0, first), b = from_corner(part->b, first, 0);
    if (a.column_step != 1 && a.row_step == 1) {
      copy_transposed(workspace, depth, a.data, a.column_step, depth, part->rows);
    }
    for (int64_t i = 0; a.column_step != 1 && a.row_step != 1 && i < part->rows; i++) {
      for (int64_t k = 0; k < depth; k++) workspace[i * depth + k] = *from_corner(a, i, k).data;
    }
    if (a.column_step != 1) a = (Matrix){workspace, depth, 1};
    if (part->rows <= part->columns) {
      dot_all(&(Dots){c, a, b, part->rows, part->columns, depth, first > 0});
    } else {
      dot_all(
          &(Dots){turned(c), turned(b), turned(a), part->columns, part->rows, depth, first > 0});
    }
  }
  finish_thin(part);
}

#define FOR_EACH_VECTOR UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++)

// TILE_ROWS rows of `a` stay in registers while the columns pass. The sums are the microkernel's.
INLINED void multiply_shallow_rows(const Block *given, int depth) {
  const Block part = *given; // a copy, which stores to `c` cannot alias
  Vector a[FEW][TILE_VECTORS], bias[TILE_VECTORS];
  FOR_EACH_VECTOR {
    UNROLLED for (int k = 0; k < depth; k++) a[k][v] = load(from_corner(part.a, v * LANES, k).data);
    bias[v] = part.bias ? load(part.bias + v * LANES) : splat(-(Real)0);
  }
  for (int64_t j = 0; j < part.columns; j++) {
    const int64_t at = j * part.c_column_step;
    Vector sums[TILE_VECTORS];
    FOR_EACH_VECTOR sums[v] = splat(0);
    UNROLLED for (int k = 0; k < depth; k++) {
      FOR_EACH_VECTOR sums[v] = fused(a[k][v], splat(*from_corner(part.b, k, j).data), sums[v]);
    }
    FOR_EACH_VECTOR sums[v] += bias[v];
    if (part.epilogue == OP_RELU) {
      FOR_EACH_VECTOR sums[v] = at_least(sums[v], 0);
    } else if (part.epilogue == OP_TANH) {
      FOR_EACH_VECTOR sums[v] = vector_tanh(sums[v]);
    } else if (part.epilogue == OP_RELU_BACKWARD) {
      FOR_EACH_VECTOR sums[v] = relu_backward(sums[v], load(part.other + at + v * LANES));
    } else if (part.epilogue == OP_TANH_BACKWARD) {
      FOR_EACH_VECTOR sums[v] = tanh_backward(sums[v], load(part.other + at + v * LANES));
    }
    FOR_EACH_VECTOR store(part.c + at + v * LANES, sums[v]);
  }
}

#undef FOR_EACH_VECTOR

INLINED bool is_shallow(const Block *part) {
  return part->depth >= 1 && part->depth <= FEW && part->rows >= TILE_ROWS &&
         part->rows <= 8 * (int64_t)TILE_ROWS &&
         (is_quick_epilogue(part->epilogue) || part->epilogue == OP_TANH);
}

KERNEL void multiply_shallow(const Block *part, Real *workspace) {
  enum { COLUMNS_AT_ONCE = 128 }; // whose results the next rows find in the cache
  int64_t whole = part->rows - part->rows % TILE_ROWS;
  if (part->a.row_step != 1) pack_a(workspace, part->a, whole, part->depth);
  for (int64_t j = 0; j < part->columns; j += COLUMNS_AT_ONCE) {
    for (int64_t i = 0; i < whole; i += TILE_ROWS) {
      Block rows = part_of(*part, i, TILE_ROWS, j, COLUMNS_AT_ONCE);
      if (rows.a.row_step != 1) rows.a = (Matrix){workspace + i * rows.depth, 1, TILE_ROWS};
      switch (rows.depth) {
      case 1: multiply_shallow_rows(&rows, 1); break;
      case 2: multiply_shallow_rows(&rows, 2); break;
      case 3: multiply_shallow_rows(&rows, 3); break;
      default: multiply_shallow_rows(&rows, FEW);
      }
    }
  }
  if (whole == part->rows) return;
  Block rest = part_of(*part, whole, TILE_ROWS, 0, part->columns);
  multiply_part(&rest, workspace);
}

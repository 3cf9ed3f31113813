// Products with only a few rows or columns, such as a policy's last layer, which would leave most
// of the microkernel's lanes empty.
#pragma once

#include "cpu/kernels/blocked.h"

enum { FEW = 4, THIN_RUN = 256, DOT_DEPTH = 2048 };

KERNEL void finish_thin(const Block *part) {
  for (int64_t i = 0; part->bias && i < part->rows; i++) {
    for (int64_t j = 0; j < part->columns; j++) {
      part->c[i + j * part->c_column_step] += part->bias[i];
    }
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

// Dot products of `few` lines, a constant of 1 or 2, with four others.
INLINED void dot_lines(Real sums[2][4], int few, const Real *const x[2], const Real *const y[4],
                       int64_t depth) {
  Vector totals[2][4] = {{{0}}};
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    UNROLLED for (int j = 0; j < 4; j++) {
      Vector other = load(y[j] + k);
      UNROLLED for (int i = 0; i < few; i++) {
        totals[i][j] = fused(load(x[i] + k), other, totals[i][j]);
      }
    }
  }
  UNROLLED for (int j = 0; j < 4; j++) {
    if (k == depth) break;
    Vector other = load_first(y[j] + k, (int)(depth - k));
    UNROLLED for (int i = 0; i < few; i++) {
      totals[i][j] = fused(load_first(x[i] + k, (int)(depth - k)), other, totals[i][j]);
    }
  }
  UNROLLED for (int i = 0; i < few; i++) sum_lanes(sums[i], totals[i]);
}

// Each row of `few` against each column of `many`; both run along the depth in memory. The sum for
// row i and column j goes to `c`, which is written through its steps.
KERNEL void dot_all(Matrix c, Matrix few, int64_t rows, Matrix many, int64_t columns, int64_t depth,
                    bool accumulates) {
  for (int64_t j = 0; j < columns; j += 4) {
    const Real *y[4];
    UNROLLED for (int n = 0; n < 4; n++) {
      y[n] = from_corner(many, 0, smaller(j + n, columns - 1)).data;
    }
    for (int64_t i = 0; i < rows; i += 2) {
      const Real *x[2] = {from_corner(few, i, 0).data,
                          from_corner(few, smaller(i + 1, rows - 1), 0).data};
      Real sums[2][4];
      if (i + 1 < rows) {
        dot_lines(sums, 2, x, y, depth);
      } else {
        dot_lines(sums, 1, x, y, depth);
      }
      for (int64_t m = 0; m < smaller(2, rows - i); m++) {
        UNROLLED for (int n = 0; n < 4; n++) {
          if (j + n >= columns) break;
          Real *to = (Real *)from_corner(c, i + m, j + n).data;
          *to = accumulates ? *to + sums[m][n] : sums[m][n];
        }
      }
    }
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
    if (a.column_step != 1) {
      for (int64_t i = 0; i < part->rows; i++) {
        for (int64_t k = 0; k < depth; k++) workspace[i * depth + k] = *from_corner(a, i, k).data;
      }
      a = (Matrix){workspace, depth, 1};
    }
    if (part->rows <= part->columns) {
      dot_all(c, a, part->rows, b, part->columns, depth, first > 0);
    } else {
      dot_all(turned(c), turned(b), part->columns, turned(a), part->rows, depth, first > 0);
    }
  }
  finish_thin(part);
}

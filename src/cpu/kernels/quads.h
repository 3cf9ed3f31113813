// Turns matrices over in registers: in squares of four by four elements, or in whole vectors.
#pragma once

#include "cpu/isa/vector.h"

typedef Real Quad __attribute__((vector_size(4 * sizeof(Real))));

// Quads go by pointer: by value, a wide one has no calling convention on a narrow instruction set.
INLINED void transpose_quads(Quad q[4]) {
  Quad low = {q[0][0], q[1][0], q[0][1], q[1][1]}, high = {q[0][2], q[1][2], q[0][3], q[1][3]};
  Quad next_low = {q[2][0], q[3][0], q[2][1], q[3][1]};
  Quad next_high = {q[2][2], q[3][2], q[2][3], q[3][3]};
  q[0] = (Quad){low[0], low[1], next_low[0], next_low[1]};
  q[1] = (Quad){low[2], low[3], next_low[2], next_low[3]};
  q[2] = (Quad){high[0], high[1], next_high[0], next_high[1]};
  q[3] = (Quad){high[2], high[3], next_high[2], next_high[3]};
}

KERNEL void transpose_by_quads(Real *to, int64_t to_step, const Real *from, int64_t from_step,
                               int64_t rows, int64_t columns) {
  int64_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
  for (int64_t i = 0; i < whole_rows && whole_columns > 0; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      Quad q[4];
      UNROLLED for (int k = 0; k < 4; k++) memcpy(&q[k], from + (i + k) * from_step + j, sizeof *q);
      transpose_quads(q);
      UNROLLED for (int k = 0; k < 4; k++) memcpy(to + i + (j + k) * to_step, &q[k], sizeof *q);
    }
  }
  for (int64_t j = whole_columns; j < columns; j++) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < whole_rows; i++) {
      to[i + j * to_step] = from[i * from_step + j];
    }
  }
  for (int64_t i = whole_rows; i < rows; i++) {
    _Pragma("GCC unroll 4") for (int64_t j = 0; j < columns; j++) {
      to[i + j * to_step] = from[i * from_step + j];
    }
  }
}

// Deals the elements of `count` vectors, at most LANES, into `piles`: the first to the first pile,
// and so on round. Both are constants, and powers of two.
INLINED void deal(Vector *x, int count, int piles) {
  UNROLLED for (int round = 0; round < 4; round++) {
    if (1 << round >= piles) break;
    Vector dealt[LANES];
    UNROLLED for (int64_t i = 0; i < count / 2; i++) {
      dealt[i] = evens(x[2 * i], x[2 * i + 1]);
      dealt[count / 2 + i] = odds(x[2 * i], x[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < count; i++) x[i] = dealt[i];
  }
}

INLINED void transpose_vectors(Real *to, int64_t to_step, const Real *from, int64_t from_step,
                               int count, int piles) {
  Vector x[LANES];
  UNROLLED for (int i = 0; i < count; i++) x[i] = load(from + i * from_step);
  deal(x, count, piles);
  UNROLLED for (int i = 0; i < count; i++) store(to + i * to_step, x[i]);
}

// to[i + j * to_step] = from[i * from_step + j], for i below `rows` and j below `columns`.
KERNEL void copy_transposed(Real *to, int64_t to_step, const Real *from, int64_t from_step,
                            int64_t rows, int64_t columns) {
  int64_t i = 0, j = 0; // whole vectors serve the rows and columns before these
  if (columns == from_step && (columns == 2 || (columns == 4 && LANES > 4))) {
    for (j = columns; i + LANES <= rows; i += LANES) {
      if (columns == 2) transpose_vectors(to + i, to_step, from + 2 * i, LANES, 2, 2);
      if (columns == 4 && LANES > 4) transpose_vectors(to + i, to_step, from + 4 * i, LANES, 4, 4);
    }
  } else if (rows == 2 && to_step == 2) {
    for (i = rows; j + LANES <= columns; j += LANES) {
      transpose_vectors(to + 2 * j, LANES, from + j, from_step, 2, LANES);
    }
  } else if (VECTOR_BYTES == 64 && columns >= LANES) { // narrower ones gain nothing on quads
    for (; i + LANES <= rows; i += LANES) {
      for (j = 0; j + LANES <= columns; j += LANES) {
        transpose_vectors(to + i + j * to_step, to_step, from + i * from_step + j, from_step, LANES,
                          LANES);
      }
    }
  }
  if (i > 0 && j < columns) {
    transpose_by_quads(to + j * to_step, to_step, from + j, from_step, i, columns - j);
  }
  if (i < rows) {
    transpose_by_quads(to + i, to_step, from + i * from_step, from_step, rows - i, columns);
  }
}

// Squares of four by four elements, which every instruction set can turn over in its registers.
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

// to[i + j * to_step] = from[i * from_step + j], for i below `rows` and j below `columns`.
KERNEL void copy_transposed(Real *to, int64_t to_step, const Real *from, int64_t from_step,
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

// The sum of the lanes of each of four vectors.
INLINED void sum_lanes(Real sums[4], const Vector x[4]) {
  enum { PARTS = LANES < 4 ? 1 : LANES / 4 };
  Quad q[4];
  UNROLLED for (int k = 0; k < 4; k++) {
    Quad parts[PARTS] = {{0}};
    memcpy(parts, &x[k], sizeof x[k]);
    q[k] = parts[0];
    UNROLLED for (int part = 1; part < PARTS; part++) q[k] += parts[part];
  }
  transpose_quads(q);
  q[0] = (q[0] + q[1]) + (q[2] + q[3]);
  memcpy(sums, &q[0], sizeof *q);
}

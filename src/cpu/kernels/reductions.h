// Sums, argmax and log-softmax. Long sums are taken in pieces, which bounds their rounding error.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/short_columns.h"

enum { PIECE = 1024 };

INLINED Real sum_of_piece(const Real *x, int64_t count, bool squares) {
  enum { CHAINS = 4, STRIDE = CHAINS * LANES }; // independent sums hide the latency of an addition
  Real total = 0;
  int64_t i = 0;
  if (count >= LANES) {
    Vector sums[CHAINS] = {{0}};
    for (; i + STRIDE <= count; i += STRIDE) {
      UNROLLED for (int64_t chain = 0; chain < CHAINS; chain++) {
        Vector term = load(x + i + chain * LANES);
        sums[chain] = squares ? fused(term, term, sums[chain]) : sums[chain] + term;
      }
    }
    for (; i + LANES <= count; i += LANES) {
      sums[0] += squares ? load(x + i) * load(x + i) : load(x + i);
    }
    Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    UNROLLED for (int lane = 0; lane < LANES; lane++) total += sum[lane];
  }
  for (; i < count; i++) total += squares ? x[i] * x[i] : x[i];
  return total;
}

INLINED double sum_of_run(const Real *x, int64_t count, bool squares) {
  double total = 0;
  for (int64_t i = 0; i < count; i += PIECE) {
    total += sum_of_piece(x + i, smaller(PIECE, count - i), squares);
  }
  return total;
}

// Adds up `count` columns that are `step` apart, `vectors` vectors of rows at a time.
INLINED void sum_across(Real *sums, const Real *x, int64_t step, int64_t count, int vectors,
                        int last_count, bool accumulates) {
  Vector totals[4] = {{0}};
  for (int64_t j = 0; j < count; j++, x += step) {
    UNROLLED for (int64_t v = 0; v < vectors; v++) {
      totals[v] += last_count == LANES ? load(x + v * LANES) : load_first(x, last_count);
    }
  }
  UNROLLED for (int64_t v = 0; v < vectors; v++) {
    Real *to = sums + v * LANES;
    store_first(to, accumulates ? totals[v] + load_first(to, last_count) : totals[v], last_count);
  }
}

// The columns are `step` apart.
KERNEL void sum_rows(Real *sums, const Real *x, int64_t rows, int64_t step, int64_t columns) {
  int64_t at_once = larger(64, (int64_t)sqrt((double)columns));
  for (int64_t j = 0; j < larger(columns, 1); j += at_once, x += at_once * step) {
    int64_t count = smaller(at_once, columns - j), i = 0;
    for (; i + 4 * (int64_t)LANES <= rows; i += 4 * (int64_t)LANES) {
      sum_across(sums + i, x + i, step, count, 4, LANES, j > 0);
    }
    for (; i < rows; i += LANES) {
      sum_across(sums + i, x + i, step, count, 1, (int)smaller(LANES, rows - i), j > 0);
    }
  }
}

KERNEL void sum_lines(const Work *work, int64_t first, int64_t end) {
  if (work->kernel->axis.outer > 2 && run_if_short(work, sum_of_short, first, end)) return;
  const AxisWork *axis = &work->kernel->axis;
  const Real *x = (const Real *)input_of(work, 0) + first * axis->inner * axis->length;
  Real *sums = output_of(work, 0);
  for (int64_t o = first; o < end; o++, x += axis->inner * axis->length) {
    if (axis->inner == 1) {
      sums[o] = (Real)sum_of_run(x, axis->length, false);
    } else {
      sum_rows(sums + o * axis->inner, x, axis->inner, axis->inner, axis->length);
    }
  }
}

KERNEL void sum_parts(const Work *work, int64_t first, int64_t end) {
  const AxisWork *axis = &work->kernel->axis;
  int64_t parts = parts_of_sum(work->kernel);
  for (int64_t part = first; part < end; part++) {
    int64_t start = axis->length * part / parts;
    sum_rows((Real *)scratch_of(work) + part * axis->inner,
             (const Real *)input_of(work, 0) + start * axis->inner, axis->inner, axis->inner,
             axis->length * (part + 1) / parts - start);
  }
}

enum { ROW_GROUP = 2 * LANES };

// Its items are groups of rows, of the one matrix.
KERNEL void sum_row_groups(const Work *work, int64_t first, int64_t end) {
  const AxisWork *axis = &work->kernel->axis;
  int64_t row = first * ROW_GROUP;
  sum_rows((Real *)output_of(work, 0) + row, (const Real *)input_of(work, 0) + row,
           smaller(end * ROW_GROUP, axis->inner) - row, axis->inner, axis->length);
}

KERNEL void add_up_parts(const Work *work) {
  int64_t count = work->kernel->outputs->count;
  sum_rows(output_of(work, 0), scratch_of(work), count, count, parts_of_sum(work->kernel));
}

KERNEL void run_sum(const Work *work) {
  // Elements are quick, and each sum is slow to begin and end.
  int64_t parts = parts_of_sum(work->kernel),
          elements = work->kernel->inputs->count / 4 + 2 * work->kernel->axis.outer;
  const AxisWork *axis = &work->kernel->axis;
  if (parts == 1 && axis->outer == 1 && axis->inner > ROW_GROUP) {
    // One thread would be slow to fetch all that the others have just computed.
    run_ranges(work, sum_row_groups, divide_up(axis->inner, ROW_GROUP),
               threads_are_awake() ? 8 * elements : elements);
    return;
  }
  if (parts == 1) {
    run_ranges(work, sum_lines, work->kernel->axis.outer, elements);
    return;
  }
  run_ranges(work, sum_parts, parts, elements);
  add_up_parts(work);
}

KERNEL void run_square_sum(const Work *work) {
  int64_t members = work->kernel->outputs[0].count;
  for (int64_t member = 0; member < members; member++) {
    double total = 0;
    for (int i = 0; i < work->kernel->input_count; i++) {
      int64_t count = work->kernel->inputs[i].count / members;
      total += sum_of_run((const Real *)input_of(work, i) + member * count, count, true);
    }
    ((Real *)output_of(work, 0))[member] = (Real)total;
  }
}

// NaN never wins a comparison, so it counts as -Inf.
INLINED Real find_largest(const Real *x, int64_t count, int64_t step, int64_t *position) {
  Real largest = -(Real)INFINITY;
  *position = 0;
  for (int64_t i = 0; i < count; i++) {
    *position = x[i * step] > largest ? i : *position;
    largest = x[i * step] > largest ? x[i * step] : largest;
  }
  return largest;
}

KERNEL void run_argmax(const Work *work, int64_t first, int64_t end) {
  if (end - first > 2 && run_if_short(work, argmax_of_short, first, end)) return;
  const AxisWork *axis = &work->kernel->axis;
  const Real *x = (const Real *)input_of(work, 0) + first * axis->inner * axis->length;
  Real *result = (Real *)output_of(work, 0) + first * axis->inner;
  for (int64_t o = first; o < end; o++, x += axis->inner * axis->length) {
    for (int64_t i = 0, position; i < axis->inner; i++) {
      find_largest(x + i, axis->length, axis->inner, &position);
      store_position(result++, position, work->kernel->outputs->dtype == DTYPE_I32);
    }
  }
}

// The test keeps an infinite maximum from giving NaN: a column of -Inf is uniform.
INLINED void subtract_largest(Real *y, const Real *x, int64_t length) {
  int64_t whole = length - length % LANES, position;
  Real largest = find_largest(x + whole, length - whole, 1, &position);
  if (whole > 0) {
    Vector best = splat(largest);
    for (int64_t i = 0; i < whole; i += LANES) best = WHERE(load(x + i) > best, load(x + i), best);
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      largest = best[lane] > largest ? best[lane] : largest;
    }
  }
  for (int64_t i = 0; i < whole; i += LANES) {
    store(y + i, WHERE(load(x + i) == largest, splat(0), load(x + i) - largest));
  }
  for (int64_t i = whole; i < length; i++) y[i] = x[i] == largest ? 0 : x[i] - largest;
}

INLINED void subtract_from_each(Real *y, Real amount, int64_t length) {
  int64_t i = 0;
  for (; i + LANES <= length; i += LANES) store(y + i, load(y + i) - amount);
  for (; i < length; i++) y[i] -= amount;
}

KERNEL void log_softmax_of_group(Real *y, const Real *x, int64_t length, int64_t columns) {
  Real powers[PIECE], sums[PIECE];
  for (int64_t j = 0; j < columns; j++) {
    subtract_largest(y + j * length, x + j * length, length);
    sums[j] = 0;
  }
  for (int64_t first = 0; first < length; first += PIECE) { // once, unless there is one long column
    int64_t count = smaller(PIECE, length - first);
    apply(OP_EXP, powers, count * columns, (Stream[]){run_of(y + first), run_of(y), run_of(y)});
    for (int64_t j = 0; j < columns; j++) sums[j] += sum_of_piece(powers + j * count, count, false);
  }
  apply_in_place(OP_LOG, sums, sums, columns);
  for (int64_t j = 0; j < columns; j++) subtract_from_each(y + j * length, sums[j], length);
}

KERNEL void run_log_softmax(const Work *work, int64_t first, int64_t end) {
  if (run_if_short(work, log_softmax_of_short, first, end)) return;
  int64_t length = work->kernel->axis.length, group = larger(1, PIECE / length);
  for (int64_t j = first; j < end; j += group) {
    log_softmax_of_group((Real *)output_of(work, 0) + j * length,
                         (const Real *)input_of(work, 0) + j * length, length,
                         smaller(group, end - j));
  }
}

// g - exp(y) * sum(g), for each column.
KERNEL void run_log_softmax_backward(const Work *work, int64_t first, int64_t end) {
  if (run_if_short(work, log_softmax_backward_of_short, first, end)) return;
  const AxisWork *axis = &work->kernel->axis;
  const Real *g = (const Real *)input_of(work, 0) + first * axis->length;
  const Real *y = (const Real *)input_of(work, 1) + first * axis->length;
  Real *result = (Real *)output_of(work, 0) + first * axis->length;
  apply(OP_EXP, result, axis->length * (end - first), (Stream[]){run_of(y), run_of(y), run_of(y)});
  for (int64_t j = first; j < end; j++, g += axis->length, result += axis->length) {
    Real total = (Real)sum_of_run(g, axis->length, false);
    int64_t i = 0;
    for (; i + LANES <= axis->length; i += LANES) {
      store(result + i, load(g + i) - load(result + i) * total);
    }
    for (; i < axis->length; i++) result[i] = g[i] - result[i] * total;
  }
}

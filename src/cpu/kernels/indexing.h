// Kernels that move slices: concatenation, padding, gathering and scattering.
#pragma once

#include "cpu/kernels/elementwise.h"

// Slices are often short, and a call to memcpy then costs more than the copy.
INLINED void copy_slice(Real *to, const Real *from, int64_t count) {
  enum { FOUR = 4 * sizeof(Real) };
  if (count == 1) {
    *to = *from;
  } else if (count > 1 && count < 4) {
    to[0] = from[0], to[1] = from[1], to[count - 1] = from[count - 1];
  } else if (count >= 4 && count <= 8) {
    memcpy(to, from, FOUR);
    memcpy(to + count - 4, from + count - 4, FOUR);
  } else if (count > 8 && count <= 16) {
    memcpy(to, from, 2 * (size_t)FOUR);
    memcpy(to + count - 8, from + count - 8, 2 * (size_t)FOUR);
  } else {
    memcpy(to, from, (size_t)count * sizeof(Real));
  }
}

// Padding is a concatenation of one part, onto zeros.
KERNEL void concat_lines(const Work *work, int64_t first, int64_t end) {
  const Kernel *kernel = work->kernel;
  const AxisWork *axis = &kernel->axis;
  int64_t width = axis->inner * axis->result_length, lines = end - first;
  Real *result = (Real *)output_of(work, 0) + first * width;
  if (kernel->op == OP_PAD) memset(result, 0, (size_t)(lines * width) * sizeof(Real));
  result += axis->start * axis->inner;
  for (int i = 0; i < kernel->input_count; i++) {
    int64_t run = kernel->inputs[i].count / axis->outer, step = kernel->inputs[i].outer_step;
    if (run == 0) continue;
    const Real *part = (const Real *)input_of(work, i) + first * step;
    if (run == 1) {
      _Pragma("GCC unroll 4") for (int64_t o = 0; o < lines; o++) {
        result[o * width] = part[o * step];
      }
    } else {
      for (int64_t o = 0; o < lines; o++) copy_slice(result + o * width, part + o * step, run);
    }
    result += run;
  }
}

KERNEL void run_concat(const Work *work) {
  run_ranges(work, concat_lines, work->kernel->axis.outer, work->kernel->outputs->count / 4);
}

// Finding a slice costs more than copying a few elements.
INLINED int64_t slices_cost(int64_t slices, const AxisWork *axis) {
  return 2 * slices + slices * axis->inner / 4;
}

// Slices that have an index each, and lie one after the other. The tables that they come from or go
// to are `table_step` apart, which is 0 if they share one.
typedef struct {
  Real *slices, *table;
  const Real *index;
  int64_t count, table_step;
} IndexedRun;

// `op` and, if it is small, `width` are constants.
INLINED void move_slices_of(Op op, IndexedRun run, const Word *positions, int64_t width) {
  _Pragma("GCC unroll 2") for (int64_t j = 0; j < run.count; j++) {
    Real *slice = run.slices + j * width;
    Real *entry = run.table + j * run.table_step + (int64_t)positions[j] * width;
    if (op == OP_GATHER) {
      copy_slice(slice, entry, width);
    } else if (op == OP_SCATTER_INTO) {
      copy_slice(entry, slice, width);
    } else if (width == 1) {
      *entry += *slice;
    } else {
      apply_in_place(OP_ADD, entry, slice, width);
    }
  }
}

INLINED void move_slices(Op op, IndexedRun run, int64_t width, int64_t length, bool is_i32) {
  enum { AT_ONCE = 8 * LANES };
  Word positions[AT_ONCE];
  bool is_far = run.table_step == 0 && length * width > (32 << 10); // as a replay memory is
  for (int64_t left = run.count; left > 0; left -= AT_ONCE) {
    run.count = smaller(left, AT_ONCE);
    for (int64_t j = 0; j < run.count; j += LANES) {
      Vector index = load_first(run.index + j, (int)smaller(LANES, run.count - j));
      store((Real *)(void *)(positions + j), (Vector)clamped_indices(index, is_i32, length));
    }
    for (int64_t j = 0; is_far && j < run.count; j++) {
      __builtin_prefetch(run.table + (int64_t)positions[j] * width, 0, 2);
    }
    if (width == 1) {
      move_slices_of(op, run, positions, 1);
    } else {
      move_slices_of(op, run, positions, width);
    }
    run.index += run.count, run.slices += run.count * width;
    run.table += run.count * run.table_step;
  }
}

// Slices `first` to `end - 1`, of which there are `each` for each table of `length`.
INLINED void move_range(Op op, const Work *work, Real *slices, Real *tables, int64_t each,
                        int64_t length, int64_t first, int64_t end) {
  const AxisWork *axis = &work->kernel->axis;
  const Real *index = input_of(work, 1);
  const int64_t width = axis->inner, stride = axis->index_stride;
  bool is_i32 = work->kernel->inputs[1].dtype == DTYPE_I32;
  bool picks_one = each == 1 && stride == 1; // of each table, so that one run crosses them all
  for (int64_t o = first == 0 ? 0 : first / each; first < end; o++) {
    int64_t last = picks_one ? end : smaller(end, (o + 1) * each);
    IndexedRun run = {slices + first * width, tables + o * length * width,
                      index + o * stride + first - o * each, last - first,
                      picks_one ? length * width : 0};
    move_slices(op, run, width, length, is_i32);
    first = last;
  }
}

// Its items are the result's slices.
KERNEL void gather_slices(const Work *work, int64_t first, int64_t end) {
  const AxisWork *axis = &work->kernel->axis;
  move_range(OP_GATHER, work, output_of(work, 0), (Real *)input_of(work, 0), axis->result_length,
             axis->length, first, end);
}

KERNEL void run_gather(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  int64_t slices = axis->outer * axis->result_length;
  run_ranges(work, gather_slices, slices, slices_cost(slices, axis));
}

KERNEL void run_long_scatter(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  const Real *x = input_of(work, 0), *index = input_of(work, 1);
  bool is_i32 = work->kernel->inputs[1].dtype == DTYPE_I32;
  Real *result = output_of(work, 0);
  int64_t count = work->kernel->outputs[0].count;
  double *totals = memset(scratch_of(work), 0, (size_t)count * sizeof(double));
  for (int64_t o = 0; o < axis->outer; o++, index += axis->index_stride) {
    for (int64_t j = 0; j < axis->length; j++, x += axis->inner) {
      int64_t target =
          o * axis->result_length + clamped_index(index + j, is_i32, axis->result_length);
      for (int64_t i = 0; i < axis->inner; i++) totals[target * axis->inner + i] += (double)x[i];
    }
  }
  for (int64_t i = 0; i < count; i++) result[i] = (Real)totals[i];
}

KERNEL void scatter_lines(const Work *work, int64_t first, int64_t end) {
  const AxisWork *axis = &work->kernel->axis;
  Real *x = (Real *)input_of(work, 0), *result = output_of(work, 0);
  if (work->kernel->op == OP_SCATTER_ADD) {
    int64_t width = axis->result_length * axis->inner;
    memset(result + first * width, 0, (size_t)((end - first) * width) * sizeof(Real));
  }
  int64_t each = axis->length, length = axis->result_length;
  if (work->kernel->op == OP_SCATTER_INTO) {
    move_range(OP_SCATTER_INTO, work, x, result, each, length, first * each, end * each);
  } else {
    move_range(OP_ADD_INTO, work, x, result, each, length, first * each, end * each);
  }
}

KERNEL void run_scatter(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  if (is_long_scatter(work->kernel->op, work->kernel->outputs->dtype, axis)) {
    run_long_scatter(work);
  } else {
    run_ranges(work, scatter_lines, axis->outer, slices_cost(axis->outer * axis->length, axis));
  }
}

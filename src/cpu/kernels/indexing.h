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
  return 6 * slices + slices * axis->inner / 4;
}

// Its items are the result's slices.
KERNEL void gather_slices(const Work *work, int64_t first, int64_t end) {
  const AxisWork axis = work->kernel->axis; // a copy, which stores to the result cannot alias
  int64_t o = first == 0 ? 0 : first / axis.result_length, j = first - o * axis.result_length;
  const Real *x = (const Real *)input_of(work, 0) + o * axis.length * axis.inner;
  const Real *index = (const Real *)input_of(work, 1) + o * axis.index_stride;
  bool is_i32 = work->kernel->inputs[1].dtype == DTYPE_I32;
  Real *result = (Real *)output_of(work, 0) + first * axis.inner;
  for (int64_t left = end - first; left > 0; j = 0) {
    int64_t last = smaller(axis.result_length, j + left);
    left -= last - j;
    for (; axis.inner == 1 && j < last; j++) {
      *result++ = x[clamped_index(index + j, is_i32, axis.length)];
    }
    for (; j < last; j++, result += axis.inner) {
      copy_slice(result, x + clamped_index(index + j, is_i32, axis.length) * axis.inner,
                 axis.inner);
    }
    index += axis.index_stride;
    x += axis.length * axis.inner;
  }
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
  const Real *x = (const Real *)input_of(work, 0) + first * axis->length * axis->inner;
  const Real *index = (const Real *)input_of(work, 1) + first * axis->index_stride;
  bool is_i32 = work->kernel->inputs[1].dtype == DTYPE_I32;
  Real *result = output_of(work, 0);
  bool adds = work->kernel->op != OP_SCATTER_INTO;
  if (work->kernel->op == OP_SCATTER_ADD) {
    int64_t width = axis->result_length * axis->inner;
    memset(result + first * width, 0, (size_t)((end - first) * width) * sizeof(Real));
  }
  for (int64_t o = first; o < end; o++, index += axis->index_stride) {
    for (int64_t j = 0; j < axis->length; j++, x += axis->inner) {
      int64_t target =
          o * axis->result_length + clamped_index(index + j, is_i32, axis->result_length);
      Real *to = result + target * axis->inner;
      if (!adds) {
        copy_slice(to, x, axis->inner);
      } else if (axis->inner == 1) {
        *to += *x;
      } else {
        apply_in_place(OP_ADD, to, x, axis->inner);
      }
    }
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

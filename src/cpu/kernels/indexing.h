// Kernels that move slices: concatenation, padding, gathering and scattering.
#pragma once

#include "cpu/kernels/elementwise.h"

// Slices are often single elements, for which a call to memcpy costs more than the copy.
INLINED void copy_slice(Real *to, const Real *from, int64_t count) {
  if (count == 1) {
    *to = *from;
  } else {
    memcpy(to, from, (size_t)count * sizeof(Real));
  }
}

KERNEL void clear_output(const Work *work) {
  memset(output_of(work, 0), 0, (size_t)work->kernel->outputs[0].count * sizeof(Real));
}

// Padding is a concatenation with zeros.
KERNEL void run_concat(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  const Real *a = input_of(work, 0), *b = work->kernel->op == OP_CONCAT ? input_of(work, 1) : NULL;
  int64_t first = axis->inner * axis->length, both = axis->inner * axis->result_length;
  Real *result = output_of(work, 0);
  if (!b) clear_output(work);
  for (int64_t o = 0; o < axis->outer; o++, result += both) {
    copy_slice(result + axis->start * axis->inner, a + o * first, first);
    if (b) copy_slice(result + first, b + o * (both - first), both - first);
  }
}

INLINED int64_t clamped_index(Real index, int64_t length) {
  return !(index > 0)            ? 0
         : index >= (Real)length ? length - 1
                                 : smaller((int64_t)index, length - 1);
}

KERNEL void run_gather(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  const Real *x = input_of(work, 0), *index = input_of(work, 1);
  Real *result = output_of(work, 0);
  for (int64_t o = 0; o < axis->outer; o++, index += axis->index_stride) {
    for (int64_t j = 0; j < axis->result_length; j++, result += axis->inner) {
      int64_t source = o * axis->length + clamped_index(index[j], axis->length);
      copy_slice(result, x + source * axis->inner, axis->inner);
    }
  }
}

KERNEL void run_scatter(const Work *work) {
  const AxisWork *axis = &work->kernel->axis;
  const Real *x = input_of(work, 0), *index = input_of(work, 1);
  Real *result = output_of(work, 0);
  bool adds = work->kernel->op == OP_SCATTER_ADD;
  if (adds) clear_output(work);
  for (int64_t o = 0; o < axis->outer; o++, index += axis->index_stride) {
    for (int64_t j = 0; j < axis->length; j++, x += axis->inner) {
      int64_t target = o * axis->result_length + clamped_index(index[j], axis->result_length);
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

// Work on columns that are shorter than a vector, such as the scores of a few actions. They are
// turned over, so that each gets a lane. Sums run in the same order as in reductions.h.
#pragma once

#include "cpu/kernels/integers.h"
#include "cpu/kernels/quads.h"

enum { SHORT_GROUP = 8 * LANES };

// Row i of up to SHORT_GROUP columns. The rest of the last vector is 0.
typedef Real ShortRows[LANES][SHORT_GROUP];

// Does the columns from `j` on, a vector of them. The result replaces the first input.
typedef void ShortKernel(const Kernel *kernel, ShortRows *inputs, int64_t length, int64_t j);

#define FOR_EACH_ROW for (int64_t i = 0; i < length; i++)
#define ROW(input) load(inputs[input][i] + j)

INLINED void sum_of_short(const Kernel *kernel, ShortRows *inputs, int64_t length, int64_t j) {
  (void)kernel;
  Vector total = splat(0);
  FOR_EACH_ROW total += ROW(0);
  store(inputs[0][0] + j, total);
}

INLINED void argmax_of_short(const Kernel *kernel, ShortRows *inputs, int64_t length, int64_t j) {
  Vector largest = splat(-(Real)INFINITY), position = splat(0);
  FOR_EACH_ROW {
    position = WHERE(ROW(0) > largest, splat((Real)i), position);
    largest = WHERE(ROW(0) > largest, ROW(0), largest);
  }
  store(inputs[0][0] + j, kernel->outputs->dtype == DTYPE_I32 ? to_integer(position) : position);
}

INLINED void log_softmax_of_short(const Kernel *kernel, ShortRows *inputs, int64_t length,
                                  int64_t j) {
  (void)kernel;
  Vector largest = splat(-(Real)INFINITY), total = splat(0);
  FOR_EACH_ROW largest = WHERE(ROW(0) > largest, ROW(0), largest);
  FOR_EACH_ROW {
    Vector shifted = WHERE(ROW(0) == largest, splat(0), ROW(0) - largest);
    store(inputs[0][i] + j, shifted);
    total += vector_exp(shifted);
  }
  total = vector_log(total);
  FOR_EACH_ROW store(inputs[0][i] + j, ROW(0) - total);
}

INLINED void log_softmax_backward_of_short(const Kernel *kernel, ShortRows *inputs, int64_t length,
                                           int64_t j) {
  (void)kernel;
  Vector total = splat(0);
  FOR_EACH_ROW total += ROW(0);
  FOR_EACH_ROW store(inputs[0][i] + j, ROW(0) - vector_exp(ROW(1)) * total);
}

#undef FOR_EACH_ROW
#undef ROW

// Does columns `first` to `end - 1` and gives true, if they are short.
INLINED bool run_if_short(const Work *work, ShortKernel *run, int64_t first, int64_t end) {
  const Kernel *kernel = work->kernel;
  int64_t length = kernel->axis.length, result_length = kernel->axis.result_length;
  if (kernel->axis.inner != 1 || length < 1 || length >= LANES) return false;
  _Alignas(Vector) ShortRows inputs[2];
  for (int64_t count; first < end; first += count) {
    count = smaller(SHORT_GROUP, end - first);
    for (int input = 0; input < kernel->input_count; input++) {
      for (int64_t i = 0; count % LANES != 0 && i < length; i++) {
        store(inputs[input][i] + count - count % LANES, splat(0));
      }
      copy_transposed(inputs[input][0], SHORT_GROUP,
                      (const Real *)input_of(work, input) + first * length, length, count, length);
    }
    for (int64_t j = 0; j < count; j += LANES) run(kernel, inputs, length, j);
    Real *result = (Real *)output_of(work, 0) + first * result_length;
    if (result_length == 1) {
      memcpy(result, inputs[0][0], (size_t)count * sizeof(Real));
    } else {
      copy_transposed(result, length, inputs[0][0], SHORT_GROUP, length, count);
    }
  }
  return true;
}

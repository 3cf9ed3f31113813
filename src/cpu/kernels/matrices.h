// Factors and solves. Every inner loop runs down a column, and threads share the batch.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/threads.h"

INLINED Real dot(const Real *x, const Real *y, int64_t count) {
  Vector sums[2] = {{0}};
  Real total = 0;
  int64_t i = 0;
  for (const int step = 2 * LANES; i + step <= count; i += step) {
    sums[0] = fused(load(x + i), load(y + i), sums[0]);
    sums[1] = fused(load(x + i + LANES), load(y + i + LANES), sums[1]);
  }
  for (int lane = 0; i > 0 && lane < LANES; lane++) total += sums[0][lane] + sums[1][lane];
  for (; i < count; i++) total += x[i] * y[i];
  return total;
}

INLINED void subtract_multiple(Real *y, const Real *x, Real factor, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    store(y + i, fused(load(x + i), splat(-factor), load(y + i)));
  }
  for (; i < count; i++) y[i] -= x[i] * factor;
}

// Solves in place, with the first `count` rows and columns of `r`.
KERNEL void substitute(const Real *r, int64_t size, int64_t count, bool is_transposed, Real *x) {
  for (int64_t done = 0; done < count; done++) {
    int64_t k = is_transposed ? done : count - 1 - done;
    const Real *column = r + k * size;
    if (is_transposed) x[k] -= dot(column, x, k);
    x[k] = column[k] == 0 ? (Real)NAN : x[k] / column[k];
    if (!is_transposed) subtract_multiple(x, column, x[k], k);
  }
}

KERNEL void factor(const Real *a, int64_t size, Real *r) {
  for (int64_t j = 0; j < size; j++) {
    Real *column = r + j * size;
    for (int64_t i = 0; i < size; i++) column[i] = i <= j ? a[j * size + i] : 0;
    substitute(r, size, j, true, column);
    Real rest = column[j] - dot(column, column, j);
    column[j] = rest > 0 ? BY_DTYPE(sqrtf, sqrt)(rest) : (Real)NAN;
  }
}

// Makes `w` upper triangular, with the largest pivots, and does the same to the `sides` of `x`. For
// a solve, a pivot that rounding may have made counts as 0.
KERNEL void eliminate(Real *w, Real *x, const Matrices *matrices, Real determinant[2]) {
  int64_t size = matrices->size;
  double log_size = 0, largest = 0;
  determinant[1] = 1;
  for (int64_t k = 0; k < size; k++) {
    Real *column = w + k * size;
    int64_t best = k;
    for (int64_t i = k + 1; i < size; i++) {
      if (!(fabs((double)column[i]) <= fabs((double)column[best])) && !isnan(column[best])) {
        best = i;
      }
    }
    Real pivot = column[best];
    if ((best != k) != (pivot < 0)) determinant[1] = -determinant[1];
    if (matrices->sides == 0) log_size += log(fabs((double)pivot));
    largest = fmax(largest, fabs((double)pivot));
    if (matrices->sides > 0 &&
        fabs((double)pivot) <= 2 * (double)BY_DTYPE(FLT_EPSILON, DBL_EPSILON) * largest) {
      pivot = 0;
    }
    column[best] = column[k];
    column[k] = pivot;
    for (int64_t j = k + 1; j < size + matrices->sides; j++) {
      Real *other = j < size ? w + j * size : x + (j - size) * size, taken = other[best];
      other[best] = other[k];
      other[k] = taken;
      if (pivot != 0) subtract_multiple(other + k + 1, column + k + 1, taken / pivot, size - k - 1);
    }
  }
  determinant[0] = (Real)log_size;
}

typedef struct {
  const Work *work;
  int64_t per_task;
} MatrixJob;

KERNEL void run_matrix_part(const void *context, int task, void *workspace) {
  (void)workspace;
  const MatrixJob *job = context;
  const Kernel *kernel = job->work->kernel;
  const Matrices *matrices = &kernel->matrices;
  int64_t size = matrices->size, each = kernel->outputs->count / matrices->count;
  for (int64_t at = task * job->per_task; at < smaller(matrices->count, (task + 1) * job->per_task);
       at++) {
    const Real *a = (const Real *)input_of(job->work, 0) + at * size * size;
    Real *result = (Real *)output_of(job->work, 0) + at * each, unused[2];
    if (matrices->sides > 0) {
      memcpy(result, (const Real *)input_of(job->work, 1) + at * each, (size_t)each * sizeof(Real));
    }
    if (kernel->op == OP_CHOLESKY) factor(a, size, result);
    if (eliminates(kernel->op)) {
      Real *w = memcpy((Real *)scratch_of(job->work) + at * size * size, a,
                       (size_t)(size * size) * sizeof(Real));
      eliminate(w, result, matrices, kernel->op == OP_SOLVE ? unused : result);
      a = w;
    }
    for (int64_t j = 0; j < matrices->sides; j++) {
      substitute(a, size, size, matrices->is_transposed, result + j * size);
    }
  }
}

KERNEL void run_matrices(const Work *work) {
  const double WORTH_A_THREAD = 1e5; // multiplications
  const Matrices *matrices = &work->kernel->matrices;
  double work_in_all =
      (double)work->kernel->inputs->count * (double)(matrices->size + matrices->sides);
  int tasks = (int)smaller(share_work(work, work_in_all, WORTH_A_THREAD), matrices->count);
  run_tasks(work, run_matrix_part, &(MatrixJob){work, divide_up(matrices->count, tasks)}, tasks);
}

// The product kernel: batches, threads, and the choice of a method. Threads divide the result,
// or a depth in parts that the shapes decide, so their number does not change any sum.
#pragma once

#include "cpu/kernels/blocked.h"
#include "cpu/kernels/reductions.h"
#include "cpu/kernels/thin.h"
#include "cpu/threads.h"

KERNEL Block whole_product(const Work *work, int64_t batch) {
  const Product *product = &work->kernel->product;
  int64_t outer = batch < product->batches[0] ? 0 : batch / product->batches[0];
  int64_t inner = batch - outer * product->batches[0];
  Matrix operands[2];
  for (int i = 0; i < 2; i++) {
    const int64_t *strides = work->kernel->inputs[i].strides;
    const Real *data = input_of(work, i);
    operands[i] = (Matrix){data + inner * strides[2] + outer * strides[3], strides[0], strides[1]};
  }
  int64_t start = batch * product->rows * product->columns;
  const Real *other = product->has_other ? input_of(work, work->kernel->input_count - 1) : NULL;
  const Real *bias = product->has_bias ? input_of(work, 2) : NULL;
  return (Block){.a = operands[0],
                 .b = operands[1],
                 .c = (Real *)output_of(work, 0) + start,
                 .bias = bias && product->has_biases ? bias + batch * product->rows : bias,
                 .other = other ? other + start : NULL,
                 .rows = product->rows,
                 .columns = product->columns,
                 .depth = product->depth,
                 .c_column_step = product->rows,
                 .epilogue = product->epilogue};
}

KERNEL void multiply(const Block *part, const Block *whole, Real *workspace) {
  if (suits_dots(whole)) {
    multiply_by_dots(part, workspace);
  } else if (part->rows <= LANES / 2 && part->columns >= LANES && part->b.column_step == 1) {
    multiply_turned(part, workspace);
  } else if (is_shallow(part)) {
    multiply_shallow(part, workspace);
  } else {
    multiply_part(part, workspace);
  }
}

// A task is a run of batches, or one cell of a grid over each batch's result.
typedef struct {
  const Work *work;
  int64_t batches_per_task, row_parts, column_parts;
} ProductJob;

KERNEL void run_product_part(const void *context, int task, void *workspace) {
  const ProductJob *job = context;
  const Product *product = &job->work->kernel->product;
  int64_t cells = job->row_parts * job->column_parts, cell = task % cells;
  int64_t rows = round_up(divide_up(product->rows, job->row_parts), TILE_ROWS);
  int64_t columns = divide_up(product->columns, job->column_parts);
  int64_t row = cell % job->row_parts * rows, column = cell / job->row_parts * columns;
  if (row >= product->rows || column >= product->columns) return;
  int64_t first = task / cells * job->batches_per_task;
  int64_t end = smaller(first + job->batches_per_task, product->batches[0] * product->batches[1]);
  for (int64_t batch = first; batch < end; batch++) {
    Block whole = whole_product(job->work, batch),
          part = part_of(whole, row, rows, column, columns);
    multiply(&part, &whole, workspace);
  }
}

KERNEL void multiply_parts_of_depth(const Work *work, int64_t first, int64_t end) {
  int64_t parts = parts_of_sum(work->kernel), depth = work->kernel->product.depth;
  for (int64_t index = first; index < end; index++) {
    int64_t start = depth * index / parts;
    Block part = whole_product(work, 0);
    part.a = from_corner(part.a, 0, start);
    part.b = from_corner(part.b, start, 0);
    part.c = (Real *)scratch_of(work) + index * part.rows * part.columns;
    part.depth = depth * (index + 1) / parts - start;
    part.bias = NULL;
    part.epilogue = OP_COPY;
    multiply(&part, &part, work->workspace);
  }
}

KERNEL void run_deep_product(const Work *work) {
  Block whole = whole_product(work, 0);
  run_ranges(work, multiply_parts_of_depth, parts_of_sum(work->kernel),
             whole.depth * (whole.rows * whole.columns / 32 + (whole.rows + whole.columns) / 4));
  add_up_parts(work);
  finish_thin(&whole);
}

INLINED int tasks_for_product(const Work *work) {
  // In a thin product most of the time goes to reading `b`, and to finishing the results.
  enum { FEWEST_ROWS = 2 * LANES, FINISHING = 16 }; // the latter in multiply-adds
  const Product *product = &work->kernel->product;
  double cost = (double)(product->batches[0] * product->batches[1] * product->columns) *
                (double)(larger(product->rows, FEWEST_ROWS) * (product->depth + FINISHING));
  if (work->is_alone || cost < PRODUCT_WORTH_A_THREAD) return 1;
  // Threads that are at work already have the operands in their caches.
  return threads_share(cost, PRODUCT_WORTH_A_THREAD / (threads_are_awake() ? 8 : 1));
}

// The squarest cells pack the least. But with a small weight each thread keeps its columns of a
// batch from layer to layer, since another thread's cache is as slow to read as memory.
INLINED int64_t row_parts_for(const Kernel *kernel, int64_t cells) {
  const Product *product = &kernel->product;
  int64_t row_parts = 1;
  bool keeps_columns = kernel->inputs[1].strides[0] <= 1 &&
                       product->rows * product->depth <= L2_ELEMENTS &&
                       product->columns >= 4 * (int64_t)TILE_COLUMNS * cells;
  for (int64_t parts = 2; !keeps_columns && parts <= cells; parts++) {
    int64_t edge = product->rows / parts + product->columns / (cells / parts);
    int64_t best = product->rows / row_parts + product->columns / (cells / row_parts);
    if (cells % parts == 0 && edge < best) row_parts = parts;
  }
  return row_parts;
}

KERNEL void run_product(const Work *work) {
  if (parts_of_sum(work->kernel) > 1) {
    run_deep_product(work);
    return;
  }
  const Product *product = &work->kernel->product;
  int64_t batches = product->batches[0] * product->batches[1];
  int tasks = tasks_for_product(work);
  for (int64_t batch = 0; tasks == 1 && batch < batches; batch++) {
    Block whole = whole_product(work, batch);
    multiply(&whole, &whole, work->workspace);
  }
  if (tasks == 1) return;
  int64_t groups = smaller(batches, tasks), cells = tasks / groups;
  int64_t row_parts = row_parts_for(work->kernel, cells);
  ProductJob job = {work, divide_up(batches, groups), row_parts, cells / row_parts};
  run_tasks(work, run_product_part, &job, (int)(groups * cells));
}

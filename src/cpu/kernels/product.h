// The product kernel: batches, threads, and the choice of a method. Threads divide the result,
// never the depth, so their number does not change any sum.
#pragma once

#include "cpu/kernels/blocked.h"
#include "cpu/kernels/thin.h"
#include "cpu/threads.h"

KERNEL Block whole_product(const Work *work, int64_t batch) {
  const Product *product = &work->kernel->product;
  int64_t inner = batch % product->batches[0], outer = batch / product->batches[0];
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
  int64_t columns = round_up(divide_up(product->columns, job->column_parts), TILE_COLUMNS);
  int64_t row = cell % job->row_parts * rows, column = cell / job->row_parts * columns;
  if (row >= product->rows || column >= product->columns) return;
  int64_t first = task / cells * job->batches_per_task;
  int64_t end = smaller(first + job->batches_per_task, product->batches[0] * product->batches[1]);
  for (int64_t batch = first; batch < end; batch++) {
    Block whole = whole_product(job->work, batch),
          part = part_of(whole, row, rows, column, columns);
    if (suits_dots(&whole)) {
      multiply_by_dots(&part, workspace);
    } else if (part.rows <= LANES / 2 && part.columns >= LANES && part.b.column_step == 1) {
      multiply_turned(&part, workspace);
    } else {
      multiply_part(&part, workspace);
    }
  }
}

KERNEL void run_product(const Work *work) {
  const Product *product = &work->kernel->product;
  int64_t batches = product->batches[0] * product->batches[1];
  int tasks = share_work(work, (double)work->kernel->outputs[0].count * (double)product->depth,
                            PRODUCT_WORTH_A_THREAD);
  if (tasks == 1) {
    run_tasks(work, run_product_part, &(ProductJob){work, batches, 1, 1}, 1);
    return;
  }
  int64_t groups = smaller(batches, tasks), cells = tasks / groups;
  // The squarest cells pack the least. Columns win a tie: they keep a batch with one thread.
  int64_t row_parts = 1;
  for (int64_t parts = 2; parts <= cells; parts++) {
    int64_t edge = product->rows / parts + product->columns / (cells / parts);
    int64_t best = product->rows / row_parts + product->columns / (cells / row_parts);
    if (cells % parts == 0 && edge < best) row_parts = parts;
  }
  ProductJob job = {work, divide_up(batches, groups), row_parts, cells / row_parts};
  run_tasks(work, run_product_part, &job, (int)(groups * cells));
}

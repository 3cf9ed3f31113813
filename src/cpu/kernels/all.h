// Defines KERNEL_SET for the instruction set whose header was included before this one.
#pragma once

#include "cpu/kernels/attention.h"
#include "cpu/kernels/indexing.h"
#include "cpu/kernels/loops.h"
#include "cpu/kernels/matrices.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/program.h"
#include "cpu/kernels/quantized.h"
#include "cpu/kernels/random.h"
#include "cpu/kernels/reductions.h"
#include "cpu/kernels/sequences.h"
#include "cpu/kernels/tilings.h"
#include "cpu/kernels/windows.h"

INLINED void run_by_lines(const Work *work, RangeKernel *kernel) {
  int64_t lines = work->kernel->axis.outer;
  run_ranges(work, kernel, lines, work->kernel->inputs->count + 4 * lines);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
TARGET void KERNEL_SET(const Work *work) {
  if (work->kernel->tiling) {
    run_tiling(work);
    return;
  }
  switch (work->kernel->op) {
  case OP_MATMUL: run_product(work); break;
  case OP_QUANTIZED_PRODUCT: run_quantized_product(work); break;
  case OP_DEQUANTIZE: run_dequantize(work); break;
  case OP_SUM: run_sum(work); break;
  case OP_SQUARE_SUM: run_square_sum(work); break;
  case OP_ARGMAX: run_by_lines(work, run_argmax); break;
  case OP_LOG_SOFTMAX: run_by_lines(work, run_log_softmax); break;
  case OP_LOG_SOFTMAX_BACKWARD: run_by_lines(work, run_log_softmax_backward); break;
  case OP_CONCAT:
  case OP_PAD: run_concat(work); break;
  case OP_GATHER: run_gather(work); break;
  case OP_SCATTER_ADD:
  case OP_ADD_INTO:
  case OP_SCATTER_INTO: run_scatter(work); break;
  case OP_RECURRENCE: run_by_lines(work, run_recurrence); break;
  case OP_ARGSORT: run_argsort(work); break;
  case OP_UNIFORM: run_uniform(work); break;
  case OP_CONVOLVE:
  case OP_CONVOLVE_TO_INPUT:
  case OP_CONVOLVE_TO_WEIGHT: run_convolution(work); break;
  case OP_ATTEND:
  case OP_ATTEND_BACKWARD: run_attention(work); break;
  case OP_CHOLESKY:
  case OP_BACKSOLVE:
  case OP_SOLVE:
  case OP_LOG_DETERMINANT: run_matrices(work); break;
  case OP_LOOP: run_loop(work); break;
  case OP_WINDOW_ARGMAX: run_window_argmax(work); break;
  default: run_program(work); // there is no OP_CAST here: the CPU stores what it computes in
  }
}

// Products with a quantized matrix, whose layout base/quantized.h explains. For a column or two,
// the codes go from memory to registers and are used there. For more, a tile of weights at a time
// is widened into L1 for the product's microkernel.
#pragma once

#include "base/quantized.h"
#include "cpu/kernels.h"
#include "cpu/kernels/tile.h"
#include "cpu/threads.h"

typedef uint32_t CodeWords __attribute__((vector_size(LANES * 4)));
typedef int32_t Codes __attribute__((vector_size(LANES * 4)));
typedef float Scales __attribute__((vector_size(LANES * 4)));

// These two start from the word of a block's scale, and give that row and the next ones.
INLINED Vector scales_at(const uint32_t *block) {
  Scales scales;
  memcpy(&scales, block, sizeof scales);
  return __builtin_convertvector(scales, Vector);
}

INLINED Vector codes_at(const uint32_t *block, int bits, int64_t line, int position) {
  CodeWords words;
  memcpy(&words, block + (1 + line) * PANEL_ROWS, sizeof words);
  Codes codes = (Codes)(words << (32 - bits - position * bits)) >> (32 - bits);
  return __builtin_convertvector(codes, Vector);
}

typedef struct {
  const uint32_t *words;
  const Real *x;
  Real *result;
  int64_t rows, depth, columns, rows_per_task;
  int bits;
} QuantizedJob;

// `bits` is a constant wherever these two are inlined, so every shift is one too.
INLINED void widen_block(Real *to, int64_t step, const uint32_t *block, int bits) {
  int per_word = 32 / bits;
  Vector scales = scales_at(block);
  for (int line = 0; line < bits; line++) {
    UNROLLED for (int i = 0; i < per_word; i++, to += step) {
      store(to, scales * codes_at(block, bits, line, i));
    }
  }
}

INLINED void multiply_panel(const QuantizedJob *job, int64_t row, int64_t column, int bits) {
  enum { VECTORS = PANEL_ROWS / LANES };
  const uint32_t *block = job->words + quantized_block_at(bits, job->depth, row, 0);
  const Real *x = job->x + column * job->depth, *end = x + job->depth;
  int per_word = 32 / bits;
  Vector totals[VECTORS] = {0};
  for (; x < end; block += (int64_t)(1 + bits) * PANEL_ROWS) {
    Vector sums[VECTORS][2] = {0}; // two chains, so that neither waits for its last sum
    for (int line = 0; line < bits; line++) {
      UNROLLED for (int i = 0; i < per_word; i++) {
        Vector factor = splat(*x++);
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
          sums[v][i % 2] =
              fused(codes_at(block + v * LANES, bits, line, i), factor, sums[v][i % 2]);
        }
      }
    }
    UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
      totals[v] = fused(scales_at(block + v * LANES), sums[v][0] + sums[v][1], totals[v]);
    }
  }
  Real values[PANEL_ROWS];
  UNROLLED for (int64_t v = 0; v < VECTORS; v++) store(values + v * LANES, totals[v]);
  memcpy(job->result + column * job->rows + row, values,
         (size_t)smaller(PANEL_ROWS, job->rows - row) * sizeof(Real));
}

// Writes whole vectors, as columns of TILE_ROWS.
KERNEL void widen_tile(Real *to, const QuantizedJob *job, int64_t row, int64_t first,
                       int64_t depth) {
  int64_t rows = smaller(TILE_ROWS, job->rows - row);
  for (int64_t k = 0; k < depth; k += QUANTIZED_BLOCK) {
    for (int64_t i = 0; i < rows; i += LANES) {
      const uint32_t *block = job->words + quantized_block_at(job->bits, job->depth, row + i,
                                                              (first + k) / QUANTIZED_BLOCK);
      Real *corner = to + k * TILE_ROWS + i;
      job->bits == 8 ? widen_block(corner, TILE_ROWS, block, 8)
                     : widen_block(corner, TILE_ROWS, block, 4);
    }
  }
}

KERNEL void multiply_widened(const QuantizedJob *job, int64_t row, Real *widened) {
  enum { LAYER = 256 };
  Tile tile = {.a = widened,
               .a_step = TILE_ROWS,
               .b_step = 1,
               .b_column_step = job->depth,
               .c_column_step = job->rows,
               .rows = (int)smaller(TILE_ROWS, job->rows - row)};
  for (int64_t k = 0; k < job->depth; k += LAYER) {
    tile.depth = smaller(LAYER, job->depth - k);
    tile.accumulates = k > 0;
    widen_tile(widened, job, row, k, tile.depth);
    for (int64_t j = 0; j < job->columns; j += tile.columns) {
      int64_t left = job->columns - j; // 8 is 4 + 4: a narrow strip has too few sums
      tile.columns = (int)divide_up(left, divide_up(left, TILE_COLUMNS));
      tile.b = job->x + j * job->depth + k;
      tile.c = job->result + j * job->rows + row;
      multiply_tiles(&tile);
    }
  }
}

KERNEL void run_quantized_rows(const void *context, int task, void *workspace) {
  const QuantizedJob *job = context;
  bool is_narrow = job->columns <= 2;
  int64_t first = task * job->rows_per_task, end = smaller(job->rows, first + job->rows_per_task);
  for (int64_t row = first; row < end; row += is_narrow ? PANEL_ROWS : TILE_ROWS) {
    if (!is_narrow) multiply_widened(job, row, workspace);
    for (int64_t j = 0; is_narrow && j < job->columns; j++) {
      job->bits == 8 ? multiply_panel(job, row, j, 8) : multiply_panel(job, row, j, 4);
    }
  }
}

KERNEL void run_quantized_product(const Work *work) {
  const double WORTH_A_THREAD = 4e5; // multiply-adds
  const AxisWork *axis = &work->kernel->axis;
  int tasks =
      share_work(work, (double)work->kernel->outputs->count * (double)axis->length, WORTH_A_THREAD);
  QuantizedJob job = {.words = input_of(work, 1),
                      .x = input_of(work, 0),
                      .result = output_of(work, 0),
                      .rows = axis->result_length,
                      .depth = axis->length,
                      .columns = axis->outer,
                      .bits = quantized_bits(work->kernel->inputs[1].dtype)};
  job.rows_per_task = round_up(divide_up(job.rows, tasks), larger(TILE_ROWS, PANEL_ROWS));
  run_tasks(work, run_quantized_rows, &job, tasks);
}

KERNEL void run_dequantize(const Work *work) {
  QuantizedJob job = {.words = input_of(work, 0),
                      .result = output_of(work, 0),
                      .rows = work->kernel->axis.length,
                      .depth = work->kernel->axis.outer,
                      .bits = quantized_bits(work->kernel->inputs[0].dtype)};
  Real widened[QUANTIZED_BLOCK * TILE_ROWS];
  for (int64_t first = 0; first < job.depth; first += QUANTIZED_BLOCK) {
    for (int64_t row = 0; row < job.rows; row += TILE_ROWS) {
      widen_tile(widened, &job, row, first, QUANTIZED_BLOCK);
      for (int64_t k = 0; k < QUANTIZED_BLOCK; k++) {
        memcpy(job.result + (first + k) * job.rows + row, widened + k * TILE_ROWS,
               (size_t)smaller(TILE_ROWS, job.rows - row) * sizeof(Real));
      }
    }
  }
}

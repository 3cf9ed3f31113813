// How a q8_0 or q4_0 matrix is stored. Along a row, each block of 32 values has a scale and 32
// signed codes, and a value is their product.
//
// A file keeps a block's bytes together. Here 16 rows make a panel and lie side by side, a 32-bit
// word each, so that one vector, or one run of a GPU's invocations, reads 16 rows at once and no
// sum crosses lanes. A block is a line of f32 scales, then 8 or 4 lines of codes, the first code of
// a word in its lowest bits. Rows past the last are zero.
#pragma once

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"

enum { QUANTIZED_BLOCK = 32, PANEL_ROWS = 16 };

// Also the number of lines that a block's codes take.
static inline int quantized_bits(DType dtype) { return dtype == DTYPE_Q8_0 ? 8 : 4; }

// The word that has the scale of a block of a row.
static inline int64_t quantized_block_at(int bits, int64_t columns, int64_t row, int64_t block) {
  int64_t blocks_before = row / PANEL_ROWS * (columns / QUANTIZED_BLOCK) + block;
  return blocks_before * (1 + bits) * PANEL_ROWS + row % PANEL_ROWS;
}

static inline size_t quantized_bytes(DType dtype, const Shape *shape) {
  int64_t rows = round_up(shape->size[0], PANEL_ROWS);
  return (size_t)quantized_block_at(quantized_bits(dtype), shape->size[1], rows, 0) * 4;
}

// Fails unless the shape is that of a matrix whose rows fill whole blocks.
bool quantized_check_shape(const Shape *shape);

typedef struct {
  uint32_t *words;
  DType dtype;
  int64_t rows, columns;
} QuantizedMatrix;

// The words must start as zeros.
void quantized_set_block(const QuantizedMatrix *matrix, int64_t row, int64_t block, float scale,
                         const int *codes);

// `count` values from element `first`, in column order.
void quantized_read(const QuantizedMatrix *matrix, int64_t first, int64_t count, void *target,
                    DType dtype);

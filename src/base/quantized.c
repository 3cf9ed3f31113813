#include "base/quantized.h"

#include "base/failure.h"

bool quantized_check_shape(const Shape *shape) {
  if (!shape_check(shape)) return false;
  bool is_matrix = shape_count(shape) > 0 && shape_span(shape, 2, MAX_AXES) == 1;
  return (is_matrix && shape->size[1] % QUANTIZED_BLOCK == 0) ||
         FAIL(FAILURE_SHAPE, "a quantized matrix needs a multiple of %d columns, but this is %s",
              QUANTIZED_BLOCK, shape_text(shape).text);
}

void quantized_set_block(const QuantizedMatrix *matrix, int64_t row, int64_t block, float scale,
                         const int *codes) {
  int bits = quantized_bits(matrix->dtype);
  uint32_t *words = matrix->words + quantized_block_at(bits, matrix->columns, row, block);
  memcpy(words, &scale, sizeof scale);
  for (int64_t i = 0; i < QUANTIZED_BLOCK; i++) {
    uint32_t code = (uint32_t)codes[i] & ((1U << bits) - 1);
    words[(1 + i * bits / 32) * PANEL_ROWS] |= code << (i * bits % 32);
  }
}

void quantized_read(const QuantizedMatrix *matrix, int64_t first, int64_t count, void *target,
                    DType dtype) {
  int bits = quantized_bits(matrix->dtype);
  for (int64_t i = 0; i < count; i++) {
    int64_t row = (first + i) % matrix->rows, column = (first + i) / matrix->rows;
    const uint32_t *words =
        matrix->words + quantized_block_at(bits, matrix->columns, row, column / QUANTIZED_BLOCK);
    int64_t bit = column % QUANTIZED_BLOCK * bits;
    uint32_t at_top = words[(1 + bit / 32) * PANEL_ROWS] << (32 - bits - bit % 32);
    float value;
    memcpy(&value, words, sizeof value);
    value *= (float)((int32_t)at_top >> (32 - bits));
    dtype_convert((char *)target + (size_t)i * dtype_bytes(dtype), dtype, &value, DTYPE_F32, 1);
  }
}

// Element types. Arithmetic is f32 or f64; f16 and bf16 are for storage. So are the quantized
// types, which have no elements of their own: see base/quantized.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Saved tensors hold these numbers: add to the end.
typedef enum {
  DTYPE_F32,
  DTYPE_F64,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_Q8_0,
  DTYPE_Q4_0,
  DTYPE_COUNT
} DType;

static inline bool dtype_is_quantized(DType dtype) { return dtype >= DTYPE_Q8_0; }

static inline bool dtype_is_half(DType dtype) { return dtype == DTYPE_F16 || dtype == DTYPE_BF16; }

static inline size_t dtype_bytes(DType dtype) {
  return dtype == DTYPE_F64 ? 8 : dtype == DTYPE_F32 ? 4 : 2;
}

const char *dtype_name(DType dtype);

// Copies `count` elements, rounding to nearest with ties to even.
void dtype_convert(void *target, DType target_dtype, const void *source, DType source_dtype,
                   int64_t count);

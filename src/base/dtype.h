// Element types. Arithmetic on reals is f32 or f64; f16 and bf16 are for storage. So are the
// quantized types, which have no elements of their own: see base/quantized.h.
//
// Integers are i32. As in R, the least is MISSING_INTEGER, which behaves as NaN does and is the
// result of an overflow. Where reals are f64, so are integers, since that holds them all.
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
  DTYPE_I32,
  DTYPE_COUNT
} DType;

enum { MISSING_INTEGER = INT32_MIN, LAST_EXACT_IN_F32 = 1 << 24 };

static inline DType integers_beside(DType reals) { return reals == DTYPE_F64 ? reals : DTYPE_I32; }

static inline bool dtype_is_quantized(DType dtype) {
  return dtype == DTYPE_Q8_0 || dtype == DTYPE_Q4_0;
}

static inline bool dtype_is_half(DType dtype) { return dtype == DTYPE_F16 || dtype == DTYPE_BF16; }

static inline size_t dtype_bytes(DType dtype) {
  return dtype == DTYPE_F64 ? 8 : dtype_is_half(dtype) ? 2 : 4;
}

const char *dtype_name(DType dtype);

// Reals are rounded to nearest with ties to even, and integers towards 0.
double dtype_load(const void *data, DType dtype, int64_t index);
void dtype_store(void *data, DType dtype, int64_t index, double value);
void dtype_convert(void *target, DType target_dtype, const void *source, DType source_dtype,
                   int64_t count);

// As dtype_convert(), but the CPU back end makes it share much data among its threads. On one,
// narrowing a large batch takes longer than a GPU takes to train on it. Not for use in a kernel.
extern void (*dtype_convert_in_bulk)(void *target, DType target_dtype, const void *source,
                                     DType source_dtype, int64_t count);

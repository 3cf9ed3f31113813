#include "base/dtype.h"

#include <math.h>
#include <string.h>

const char *dtype_name(DType dtype) {
  static const char *const names[DTYPE_COUNT] = {"f32",  "f64",  "f16", "bf16",
                                                 "q8_0", "q4_0", "i32"};
  return names[dtype];
}

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

static uint16_t to_bf16(float value) {
  return isnan(value) ? 0x7fc0 : (uint16_t)shift_to_nearest_even(bits_of(value), 16);
}

// f16's exponent bias is 112 below f32's, and its fraction is 13 bits shorter.
static uint16_t to_f16(float value) {
  uint32_t sign = (bits_of(value) >> 16) & 0x8000;
  float size = fabsf(value);
  if (isnan(value)) return 0x7e00;
  if (size >= 65520) return (uint16_t)(sign | 0x7c00);
  if (size < 0x1p-14F) return (uint16_t)(sign | (uint32_t)nearbyintf(size * 0x1p24F));
  return (uint16_t)(sign | shift_to_nearest_even(bits_of(size) - (112U << 23), 13));
}

static float from_f16(uint16_t half) {
  uint32_t magnitude = half & 0x7fffU;
  float size = magnitude >= 0x7c00  ? float_of(0x7f800000 | magnitude << 13)
               : magnitude >= 0x400 ? float_of((magnitude << 13) + (112U << 23))
                                    : (float)magnitude * 0x1p-24F;
  return half & 0x8000 ? -size : size;
}

static int32_t to_i32(double value) {
  return fabs(value) < 0x1p31 ? (int32_t)value : MISSING_INTEGER;
}

static double from_i32(int32_t value) { return value == MISSING_INTEGER ? (double)NAN : value; }

double dtype_load(const void *data, DType dtype, int64_t index) {
  switch (dtype) {
  case DTYPE_I32: return from_i32(((const int32_t *)data)[index]);
  case DTYPE_F64: return ((const double *)data)[index];
  case DTYPE_F16: return from_f16(((const uint16_t *)data)[index]);
  case DTYPE_BF16: return float_of((uint32_t)((const uint16_t *)data)[index] << 16);
  default: return ((const float *)data)[index];
  }
}

void dtype_store(void *data, DType dtype, int64_t index, double value) {
  switch (dtype) {
  case DTYPE_I32: ((int32_t *)data)[index] = to_i32(value); break;
  case DTYPE_F64: ((double *)data)[index] = value; break;
  case DTYPE_F16: ((uint16_t *)data)[index] = to_f16((float)value); break;
  case DTYPE_BF16: ((uint16_t *)data)[index] = to_bf16((float)value); break;
  default: ((float *)data)[index] = (float)value;
  }
}

// Every batch from R is narrowed and every result widened. Fixed runs let -O2 vectorize the loops.
enum { RUN = 4 };

static int64_t narrow_runs(float *restrict target, const double *restrict source, int64_t count) {
  int64_t done = 0;
  for (; done + RUN <= count; done += RUN) {
    for (int i = 0; i < RUN; i++) target[done + i] = (float)source[done + i];
  }
  return done;
}

static int64_t widen_runs(double *restrict target, const float *restrict source, int64_t count) {
  int64_t done = 0;
  for (; done + RUN <= count; done += RUN) {
    for (int i = 0; i < RUN; i++) target[done + i] = source[done + i];
  }
  return done;
}

void dtype_convert(void *target, DType target_dtype, const void *source, DType source_dtype,
                   int64_t count) {
  if (count == 0) return;
  if (target_dtype == source_dtype) {
    memcpy(target, source, (size_t)count * dtype_bytes(target_dtype));
    return;
  }
  int64_t done = 0;
  if (target_dtype == DTYPE_F32 && source_dtype == DTYPE_F64) {
    done = narrow_runs(target, source, count);
  } else if (target_dtype == DTYPE_F64 && source_dtype == DTYPE_F32) {
    done = widen_runs(target, source, count);
  }
  for (; done < count; done++) {
    dtype_store(target, target_dtype, done, dtype_load(source, source_dtype, done));
  }
}

void (*dtype_convert_in_bulk)(void *, DType, const void *, DType, int64_t) = dtype_convert;

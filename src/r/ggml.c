// The stores behind ggml_* tensors: flat engine tensors, which R reaches at byte offsets.
//
// The engine holds only f32. A half-precision value is stored rounded. An integer is stored as
// consecutive parts that add up to it: its nearest f32, then what that leaves, and so on.
#include <limits.h>
#include <math.h>

#include "r/ggml.h"

// The elements of a store that a tensor covers.
typedef struct {
  int type, parts;
  int64_t element_bytes, first, count;
} Extent;

SEXP store_new(SEXP place, int64_t count) {
  Shape shape = shape_matrix(count, 1);
  SEXP store = handle_new(as_place(place), &shape, DTYPE_F32, ROLE_PARAMETER);
  must(tensor_fill_zeros(tensor_in(store)));
  return store;
}

SEXP ffi_store_new(SEXP place, SEXP count) {
  return store_new(place, as_count(count, "the size", 1));
}

// A user's finalizer may call this at any time, even after the store's own has run.
SEXP ffi_store_free(SEXP store) {
  Tensor *tensor = R_ExternalPtrAddr(store);
  if (tensor) tensor_discard(tensor);
  return R_NilValue;
}

// The `count` elements from a byte `offset`; all the rest if that is negative.
static Extent extent_at(SEXP layout, SEXP offset, int64_t count) {
  const double *field = REAL_RO(layout);
  Extent extent = {(int)field[LAYOUT_TYPE], (int)field[LAYOUT_PARTS], (int64_t)field[LAYOUT_BYTES],
                   (int64_t)field[LAYOUT_OFFSET], count};
  int64_t bytes = as_count(offset, "offset", 0), size = (int64_t)field[LAYOUT_COUNT];
  int64_t skipped = bytes / extent.element_bytes;
  if (bytes % extent.element_bytes != 0) {
    stop(FAILURE_ARGUMENT, "offset must be a multiple of %d bytes, not %.0f",
         (int)extent.element_bytes, (double)bytes);
  }
  if (count < 0) extent.count = larger(size - skipped, 0);
  if (skipped + extent.count > size) {
    stop(FAILURE_SHAPE, "%.0f elements from byte %.0f do not fit a tensor of %.0f",
         (double)extent.count, (double)bytes, (double)size);
  }
  extent.first += skipped;
  return extent;
}

static void check_integer(double value, int type) {
  if (isnan(value)) stop(FAILURE_ARGUMENT, "data has an NA value, which integers cannot hold");
  if (value != floor(value)) {
    stop(FAILURE_ARGUMENT, "data must be whole numbers, not %.15g", value);
  }
  if (type == TYPE_I32 && (value < INT_MIN || value > INT_MAX)) {
    stop(FAILURE_ARGUMENT, "data has %.15g, which is outside the 32-bit range", value);
  }
  if (fabs(value) > 0x1p53) stop(FAILURE_ARGUMENT, "data has %.15g, not within 2^53", value);
}

static const float *split_integers(const double *values, const Extent *extent) {
  float *parts = (float *)(void *)R_alloc((size_t)(extent->count * extent->parts), sizeof(float));
  for (int64_t i = 0, at = 0; i < extent->count; i++) {
    double rest = values[i];
    check_integer(rest, extent->type);
    for (int part = 0; part < extent->parts; part++, at++) {
      parts[at] = (float)rest;
      rest -= parts[at];
    }
  }
  return parts;
}

SEXP ffi_store_write(SEXP store, SEXP layout, SEXP data, SEXP offset) {
  bool is_numeric = !Rf_isObject(data) && Rf_isNumeric(data); // of any number of dimensions
  data = PROTECT(is_numeric ? data : as_plain_numeric(data, "data"));
  const double *values = REAL_RO(PROTECT(Rf_coerceVector(data, REALSXP)));
  Extent extent = extent_at(layout, offset, XLENGTH(data));
  const void *source = values;
  DType dtype = DTYPE_F64;
  if (extent.parts > 1) {
    source = split_integers(values, &extent);
    dtype = DTYPE_F32;
  } else if (extent.type == TYPE_F16 || extent.type == TYPE_BF16) {
    dtype = extent.type == TYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
    void *rounded = R_alloc((size_t)extent.count, (int)dtype_bytes(dtype));
    dtype_convert(rounded, dtype, values, DTYPE_F64, extent.count);
    source = rounded;
  }
  must(extent.count == 0 || tensor_write(tensor_in(store), extent.first * extent.parts,
                                         extent.count * extent.parts, source, dtype));
  UNPROTECT(2);
  return R_NilValue;
}

// An I32 that R cannot hold, such as the cast of a NaN, is NA.
static void join_integers(SEXP result, const float *parts, const Extent *extent) {
  int *narrow = extent->type == TYPE_I32 ? INTEGER(result) : NULL;
  for (int64_t i = 0; i < extent->count; i++) {
    double value = 0;
    for (int part = 0; part < extent->parts; part++) value += *parts++;
    if (narrow) {
      narrow[i] = fabs(value) <= INT_MAX ? (int)value : NA_INTEGER;
    } else {
      REAL(result)[i] = value;
    }
  }
}

SEXP ffi_store_read(SEXP store, SEXP layout, SEXP offset, SEXP count) {
  Extent extent =
      extent_at(layout, offset, count == R_NilValue ? -1 : as_count(count, "n_elements", 0));
  SEXP result = PROTECT(Rf_allocVector(extent.type == TYPE_I32 ? INTSXP : REALSXP, extent.count));
  int64_t first = extent.first * extent.parts, stored = extent.count * extent.parts;
  if (extent.parts == 1) {
    must(tensor_read(tensor_in(store), first, stored, REAL(result), DTYPE_F64));
  } else {
    float *parts = (float *)(void *)R_alloc((size_t)stored, sizeof(float));
    must(tensor_read(tensor_in(store), first, stored, parts, DTYPE_F32));
    join_integers(result, parts, &extent);
  }
  UNPROTECT(1);
  return result;
}

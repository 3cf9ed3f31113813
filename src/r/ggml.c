// The stores behind ggml_* tensors: flat engine tensors, which R reaches at byte offsets.
//
// A half-precision value is stored rounded, as an f32. An I32 is one of the engine's integers. An
// I64 is two, `low` and then `high`, and stands for high * 2^31 + low. Both have the sign of the
// whole, so neither is ever the missing integer, and a value that fits an I32 has a `high` of 0.
#include <limits.h>
#include <math.h>

#include "r/ggml.h"

// The elements of a store that a tensor covers.
typedef struct {
  int type;
  int64_t element_bytes, first, count;
} Extent;

static bool is_integer_type(int type) { return type == TYPE_I32 || type == TYPE_I64; }

static int parts_of(int type) { return type == TYPE_I64 ? 2 : 1; }

static void *scratch(int64_t count, size_t bytes) { return R_alloc((size_t)count, (int)bytes); }

SEXP ffi_store_new(SEXP base, SEXP place) {
  int type = (int)layout_of(base, LAYOUT_TYPE);
  Shape shape = shape_matrix((int64_t)layout_of(base, LAYOUT_COUNT) * parts_of(type), 1);
  SEXP store = handle_new(as_place(place), &shape, is_integer_type(type) ? DTYPE_I32 : DTYPE_F32,
                          ROLE_PARAMETER);
  must(tensor_fill_zeros(tensor_in(store)));
  return store;
}

// Through the host, in doubles, which hold every type exactly.
SEXP ffi_store_copy(SEXP from, SEXP to) {
  int64_t count = shape_count(&tensor_in(from)->shape);
  double *values = scratch(count, sizeof *values);
  must(tensor_read(tensor_in(from), 0, count, values, DTYPE_F64) &&
       tensor_write(tensor_in(to), 0, count, values, DTYPE_F64));
  return R_NilValue;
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
  Extent extent = {(int)field[LAYOUT_TYPE], (int64_t)field[LAYOUT_BYTES],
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
  if (isnan(value)) {
    stop_for("data", FAILURE_ARGUMENT, "has an NA value, which integers cannot hold");
  }
  if (value != floor(value)) {
    stop_for("data", FAILURE_ARGUMENT, "must be whole numbers, not %.15g", value);
  }
  if (fabs(value) > (type == TYPE_I32 ? INT_MAX : 0x1p53)) {
    stop_for("data", FAILURE_ARGUMENT, "has %.15g, which is %s", value,
             type == TYPE_I32 ? "outside the 32-bit range of R's integers" : "not within 2^53");
  }
}

static const double *split_wide(const double *values, int64_t count) {
  double *parts = scratch(2 * count, sizeof *parts);
  for (int64_t i = 0; i < count; i++) {
    parts[2 * i + 1] = trunc(values[i] / 0x1p31);
    parts[2 * i] = values[i] - parts[2 * i + 1] * 0x1p31;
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
  if (is_integer_type(extent.type)) {
    for (int64_t i = 0; i < extent.count; i++) check_integer(values[i], extent.type);
    if (extent.type == TYPE_I64) source = split_wide(values, extent.count);
  } else if (extent.type == TYPE_F16 || extent.type == TYPE_BF16) {
    dtype = extent.type == TYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
    void *rounded = scratch(extent.count, dtype_bytes(dtype));
    dtype_convert(rounded, dtype, values, DTYPE_F64, extent.count);
    source = rounded;
  }
  int parts = parts_of(extent.type);
  must(extent.count == 0 ||
       tensor_write(tensor_in(store), extent.first * parts, extent.count * parts, source, dtype));
  UNPROTECT(2);
  return R_NilValue;
}

// A missing integer, such as the cast of a NaN, is NA as an I32 and NaN as an I64.
SEXP ffi_store_read(SEXP store, SEXP layout, SEXP offset, SEXP count) {
  Extent extent =
      extent_at(layout, offset, count == R_NilValue ? -1 : as_count(count, "n_elements", 0));
  SEXP result = PROTECT(Rf_allocVector(extent.type == TYPE_I32 ? INTSXP : REALSXP, extent.count));
  const Tensor *tensor = tensor_in(store);
  if (extent.type == TYPE_I32) {
    must(tensor_read(tensor, extent.first, extent.count, INTEGER(result), DTYPE_I32));
  } else if (extent.type == TYPE_I64) {
    double *parts = scratch(2 * extent.count, sizeof *parts), *values = REAL(result);
    must(tensor_read(tensor, 2 * extent.first, 2 * extent.count, parts, DTYPE_F64));
    for (int64_t i = 0; i < extent.count; i++) values[i] = parts[2 * i + 1] * 0x1p31 + parts[2 * i];
  } else {
    must(tensor_read(tensor, extent.first, extent.count, REAL(result), DTYPE_F64));
  }
  UNPROTECT(1);
  return result;
}

// ---- Stores that release 0.9.0 saved: two floats add up to an I32, and three to an I64 ----

bool store_is_outdated(SEXP base, SEXP store) {
  return is_integer_type((int)layout_of(base, LAYOUT_TYPE)) && tensor_in(store)->label != DTYPE_I32;
}

// `store`, or a new one at `place` with its values. This works during a recording too.
SEXP ffi_store_updated(SEXP base, SEXP store, SEXP place) {
  if (!store_is_outdated(base, store)) return store;
  int parts = parts_of((int)layout_of(base, LAYOUT_TYPE)), terms = parts + 1;
  int64_t count = (int64_t)layout_of(base, LAYOUT_COUNT);
  const Tensor *old = tensor_in(store);
  if (shape_count(&old->shape) != terms * count) {
    stop(FAILURE_ARGUMENT, "the saved tensor is damaged");
  }
  double *values = scratch(terms * count, sizeof *values);
  must(tensor_check_ready(old) && tensor_download(old, 0, terms * count, values, DTYPE_F64));
  for (int64_t i = 0; i < count; i++) {
    double sum = 0;
    for (int term = 0; term < terms; term++) sum += values[terms * i + term];
    values[i] = sum;
  }
  SEXP updated = PROTECT(ffi_store_new(base, place));
  must(tensor_upload(tensor_in(updated), 0, parts * count,
                     parts == 2 ? split_wide(values, count) : values, DTYPE_F64));
  UNPROTECT(1);
  return updated;
}

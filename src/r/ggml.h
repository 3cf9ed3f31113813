// The objects of R/ggml-handles.R, which are environments, as the ggml*.c files read them.
#pragma once

#include "r/fields.h"

enum { NODE_AXES = 5 };

// The `layout` of a node, as layout_fields() in R/ggml-nodes.R lists it. The unused
// position keeps the others where saved nodes have them.
enum { LAYOUT_TYPE, LAYOUT_UNUSED, LAYOUT_BYTES, LAYOUT_OFFSET, LAYOUT_COUNT };

enum { TYPE_F32 = 0, TYPE_F16 = 1, TYPE_I32 = 26, TYPE_I64 = 27, TYPE_BF16 = 30 };

static inline SEXP field_or_null(SEXP object, Field *field) {
  SEXP value = TYPEOF(object) == ENVSXP ? binding_of(object, field_symbol(field)) : R_UnboundValue;
  if (value == R_UnboundValue) return R_NilValue;
  return TYPEOF(value) == PROMSXP ? field_value(object, field) : value;
}

static inline bool is_set(SEXP object, Field *flag) {
  return Rf_asLogical(field_or_null(object, flag)) == TRUE;
}

static inline double layout_of(SEXP node, int position) {
  static Field LAYOUT = {"layout", NULL};
  return REAL_RO(field_value(node, &LAYOUT))[position];
}

// A flat tensor of zeros, for all the elements of `base`.
SEXP ffi_store_new(SEXP base, SEXP place);

// Release 0.9.0 kept integers in floats. A store that it saved needs ffi_store_updated().
bool store_is_outdated(SEXP base, SEXP store);

// NULL unless the handle is of that kind, and neither it nor its owner has been freed.
SEXP live_or_null(SEXP handle, const char *kind);

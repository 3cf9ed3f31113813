// State that is kept in ordinary vectors in an R environment, so that R can save it, and that C
// changes in place.
#pragma once

#include "r/glue.h"

typedef struct {
  const char *name;
  SEXP symbol; // looked up on first use
} Field;

static inline SEXP field_symbol(Field *field) {
  return field->symbol ? field->symbol : (field->symbol = Rf_install(field->name));
}

static inline SEXP field_value(SEXP self, Field *field) {
  return Rf_eval(field_symbol(field), self);
}

static inline int64_t field_count(SEXP self, Field *field, int64_t least) {
  return as_count(field_value(self, field), field->name, least);
}

static inline void field_set(SEXP self, Field *field, SEXP value) {
  PROTECT(value);
  Rf_defineVar(field_symbol(field), value, self);
  UNPROTECT(1);
}

// The elements of a double or integer field, free to be written: a vector that R also knows under
// another name is copied first.
static inline void *field_elements(SEXP self, Field *field, int type, int64_t length) {
  SEXP value = field_value(self, field);
  if (TYPEOF(value) != type || XLENGTH(value) != length) {
    stop(FAILURE_ARGUMENT, "the field %s must be of type %s and length %.0f, not %s", field->name,
         Rf_type2char((SEXPTYPE)type), (double)length, describe(value));
  }
  if (MAYBE_SHARED(value)) field_set(self, field, value = Rf_duplicate(value));
  return type == REALSXP ? (void *)REAL(value) : (void *)INTEGER(value);
}

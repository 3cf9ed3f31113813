// Calling a function from ag_jit(). R/trace-compile.R makes its programs, and has the same two
// walks.
#include "r/wiring.h"

enum { RECORDING, ARGUMENTS, RESULT, IS_OUTPUT };

static bool is_data(SEXP x) {
  bool is_numeric = TYPEOF(x) == REALSXP || TYPEOF(x) == INTSXP || TYPEOF(x) == LGLSXP;
  return is_numeric && !Rf_isObject(x) && XLENGTH(x) > 0;
}

static bool has_same(SEXP x, SEXP example, SEXP attribute) {
  return is_same_value(Rf_getAttrib(x, attribute), Rf_getAttrib(example, attribute));
}

// Whether `x` differs from `example` only in its data, which it then has added to `inputs`.
// NOLINTBEGIN(misc-no-recursion): as deep as the lists that R has walked before
static bool fits(SEXP x, SEXP example, SEXP inputs, int *count) {
  bool is_list = TYPEOF(example) == VECSXP && !Rf_isObject(example);
  if (!is_list && !is_data(example)) {
    return is_same_value(x, Rf_inherits(example, "ggmlR_fixed") ? VECTOR_ELT(example, 0) : example);
  }
  if (TYPEOF(x) != TYPEOF(example) || Rf_isObject(x) || XLENGTH(x) != XLENGTH(example) ||
      !has_same(x, example, R_NamesSymbol) || !has_same(x, example, R_DimSymbol) ||
      !has_same(x, example, R_DimNamesSymbol)) {
    return false;
  }
  if (!is_list) SET_VECTOR_ELT(inputs, (*count)++, x);
  for (R_xlen_t i = 0; is_list && i < XLENGTH(x); i++) {
    if (!fits(VECTOR_ELT(x, i), VECTOR_ELT(example, i), inputs, count)) return false;
  }
  return true;
}

typedef struct {
  const Recording *recording;
  const int *is_output; // for each leaf of the result that is still to come
  int next_output;
} Filling;

static SEXP filled(SEXP example, Filling *filling) {
  if (TYPEOF(example) != VECSXP && !*filling->is_output++) return example;
  R_xlen_t length = XLENGTH(example);
  SEXP x = PROTECT(Rf_allocVector((SEXPTYPE)TYPEOF(example), length));
  SHALLOW_DUPLICATE_ATTRIB(x, example);
  if (TYPEOF(x) == VECSXP) {
    for (R_xlen_t i = 0; i < length; i++) {
      SET_VECTOR_ELT(x, i, filled(VECTOR_ELT(example, i), filling));
    }
  } else {
    const Tensor *output = recording_output(filling->recording, filling->next_output++);
    void *values = TYPEOF(x) == REALSXP ? (void *)REAL(x) : (void *)INTEGER(x);
    dtype_convert(values, TYPEOF(x) == REALSXP ? DTYPE_F64 : DTYPE_I32, output->storage.host,
                  output->dtype, length);
  }
  UNPROTECT(1);
  return x;
}
// NOLINTEND(misc-no-recursion)

// Gives the symbol `none` if no program fits. A result is never a symbol.
SEXP ffi_call_compiled(SEXP programs, SEXP arguments) {
  follow_fast_option();
  for (R_xlen_t at = XLENGTH(programs) - 1; !is_building() && at >= 0; at--) {
    SEXP program = VECTOR_ELT(programs, at);
    Wiring *wired = R_ExternalPtrAddr(VECTOR_ELT(program, RECORDING));
    if (!wired) continue;
    SEXP inputs = PROTECT(Rf_allocVector(VECSXP, wired->input_count));
    if (!fits(arguments, VECTOR_ELT(program, ARGUMENTS), inputs, &(int){0}) ||
        !wiring_if_usable(wired->pointer)) {
      UNPROTECT(1);
      continue;
    }
    SEXP warnings = PROTECT(run_recording(wired, inputs, 1));
    Filling filling = {wired->recording, LOGICAL_RO(VECTOR_ELT(program, IS_OUTPUT)), 0};
    SEXP result = PROTECT(filled(VECTOR_ELT(program, RESULT), &filling));
    raise_warnings(warnings);
    UNPROTECT(3);
    return result;
  }
  return Rf_install("none");
}

// How often a program has run, or NA if it never can again.
SEXP ffi_compiled_calls(SEXP pointer) {
  const Wiring *wired = R_ExternalPtrAddr(pointer);
  return Rf_ScalarReal(wired && recording_is_current(wired->recording) ? wired->calls : NA_REAL);
}

// Gives what it was before.
SEXP ffi_set_absorbing(SEXP on) {
  SEXP before = Rf_ScalarLogical(modes.absorbs);
  modes.absorbs = Rf_asLogical(on);
  return before;
}

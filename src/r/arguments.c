#include <limits.h>
#include <math.h>

#include "r/glue.h"

const char *describe(SEXP x) {
  static char text[128];
  snprintf(text, sizeof text, "%s", CHAR(STRING_ELT(call_package("describe", x, R_NilValue), 0)));
  return text;
}

bool is_plain_numeric(SEXP x) {
  bool is_numeric = TYPEOF(x) == REALSXP || TYPEOF(x) == INTSXP || TYPEOF(x) == LGLSXP;
  return is_numeric && !Rf_isObject(x) && Rf_length(Rf_getAttrib(x, R_DimSymbol)) <= 3;
}

Shape shape_of_numeric(SEXP x) {
  SEXP sizes = Rf_getAttrib(x, R_DimSymbol);
  int rank = Rf_length(sizes);
  if (rank < 2) return shape_vector(XLENGTH(x));
  const int *size = INTEGER(sizes);
  return shape_with_members(shape_matrix(size[0], size[1]), rank == 3 ? size[2] : 1);
}

void copy_numeric(void *target, DType dtype, SEXP x) {
  R_xlen_t count = XLENGTH(x);
  if (TYPEOF(x) == REALSXP) {
    dtype_convert_in_bulk(target, dtype, REAL_RO(x), DTYPE_F64, count);
    return;
  }
  const int *whole = TYPEOF(x) == INTSXP ? INTEGER_RO(x) : LOGICAL_RO(x);
  if (dtype == DTYPE_I32) { // R's NA is MISSING_INTEGER
    dtype_convert(target, dtype, whole, dtype, count);
    return;
  }
  double piece[256];
  for (R_xlen_t done = 0; done < count; done += LENGTH_OF(piece)) {
    int64_t length = smaller(LENGTH_OF(piece), count - done);
    for (int64_t i = 0; i < length; i++) {
      piece[i] = whole[done + i] == NA_INTEGER ? NA_REAL : whole[done + i];
    }
    dtype_convert((char *)target + (size_t)done * dtype_bytes(dtype), dtype, piece, DTYPE_F64,
                  length);
  }
}

SEXP as_plain_numeric(SEXP x, const char *argument) {
  if (is_plain_numeric(x)) return x;
  SEXP plain = call_package("plain_data_for_engine", x, PROTECT(Rf_mkString(argument)));
  UNPROTECT(1);
  return plain;
}

// NaN unless `x` is one number.
static double single_number(SEXP x) {
  bool is_single =
      (TYPEOF(x) == REALSXP || TYPEOF(x) == INTSXP) && XLENGTH(x) == 1 && !Rf_isObject(x);
  return is_single ? Rf_asReal(x) : NAN;
}

double as_number(SEXP x, const char *argument) {
  double number = single_number(x);
  if (isnan(number)) {
    stop_for(argument, FAILURE_ARGUMENT, "must be a single number, not %s", describe(x));
  }
  return number;
}

int64_t as_count(SEXP x, const char *argument, int64_t least) {
  double number = single_number(x);
  if (!(number >= (double)least && number == floor(number))) {
    stop_for(argument, FAILURE_ARGUMENT, "must be a %s whole number, not %s",
             least > 0 ? "positive" : "non-negative", describe(x));
  }
  if (number > 0x1p48) stop_for(argument, FAILURE_ARGUMENT, "is too large: %s", describe(x));
  return (int64_t)number;
}

bool as_flag(SEXP x, const char *argument) {
  if (TYPEOF(x) != LGLSXP || XLENGTH(x) != 1 || LOGICAL(x)[0] == NA_LOGICAL) {
    stop_for(argument, FAILURE_ARGUMENT, "must be TRUE or FALSE, not %s", describe(x));
  }
  return LOGICAL(x)[0];
}

SEXP new_matrix(const Shape *shape) {
  int64_t rows = shape->size[0], columns = shape_span(shape, 1, MAX_AXES);
  int64_t members = shape->members;
  if (larger(rows, larger(columns, members)) > INT_MAX) {
    stop(FAILURE_SHAPE, "an R matrix cannot be %s", shape_text(shape).text);
  }
  SEXP matrix = PROTECT(allocate_vector(REALSXP, shape_count(shape)));
  SEXP sizes = PROTECT(Rf_allocVector(INTSXP, members == 1 ? 2 : 3));
  memcpy(INTEGER(sizes), (int[]){(int)rows, (int)columns, (int)members},
         sizeof(int) * (size_t)XLENGTH(sizes));
  Rf_dimgets(matrix, sizes);
  UNPROTECT(2);
  return matrix;
}

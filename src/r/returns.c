// Advantages of plain matrices. As tensor ops they would take several times as long.
#include "r/glue.h"

static const double *doubles_or_null(SEXP x) { return x == R_NilValue ? NULL : REAL_RO(x); }

// R has checked the arguments: `steps` is from as_steps(), and `last_values` and `discounts` have
// one number for each environment. NULL `values` are zeros.
SEXP ffi_advantages(SEXP steps, SEXP values, SEXP last_values, SEXP discounts, SEXP lambda) {
  const double *reward = REAL_RO(VECTOR_ELT(steps, 0)), *terminated = REAL_RO(VECTOR_ELT(steps, 1));
  const double *truncated = doubles_or_null(VECTOR_ELT(steps, 2));
  const double *next_value = doubles_or_null(VECTOR_ELT(steps, 3));
  const double *value = doubles_or_null(values);
  Shape shape = shape_of_numeric(VECTOR_ELT(steps, 0));
  SEXP result = PROTECT(new_matrix(&shape));
  double *advantage = REAL(result);
  for (int64_t env = 0; env < shape.size[1]; env++) {
    double discount = REAL_RO(discounts)[env], gain = discount * Rf_asReal(lambda);
    double following = REAL_RO(last_values)[env], carried = 0;
    for (int64_t at = (env + 1) * shape.size[0]; at-- > env * shape.size[0];) {
      if (terminated[at] != 0) {
        following = carried = 0;
      } else if (truncated && truncated[at] != 0) {
        following = next_value ? next_value[at] : NA_REAL;
        carried = 0;
      }
      double here = value ? value[at] : 0;
      advantage[at] = reward[at] + discount * following - here + carried;
      carried = gain == 0 ? 0 : gain * advantage[at];
      following = here;
    }
  }
  UNPROTECT(1);
  return result;
}

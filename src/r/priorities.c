// A prioritized sampler, whose memory is the fields of an R environment.
#include "r/priorities.h"

#include <limits.h>
#include <math.h>

#include "r/fields.h"

#include <R_ext/Random.h>

static Field capacity_field = {.name = "capacity"}, eps_field = {.name = "eps"},
             alpha_field = {.name = ".alpha"}, priorities_field = {.name = ".priorities"},
             largest_field = {.name = ".largest"}, filled_field = {.name = ".filled"},
             tree_field = {.name = ".tree"};

Sampler sampler_open(SEXP self) {
  if (TYPEOF(self) != ENVSXP) stop(FAILURE_ARGUMENT, "the sampler is %s", describe(self));
  Sampler sampler = sampler_laid_out(field_count(self, &capacity_field, 1),
                                     Rf_asReal(field_value(self, &alpha_field)));
  sampler.priorities = field_elements(self, &priorities_field, REALSXP, sampler.capacity);
  sampler.largest = field_elements(self, &largest_field, REALSXP, 1);
  sampler.filled = field_elements(self, &filled_field, REALSXP, 1);
  sampler_use_tree(&sampler,
                   field_elements(self, &tree_field, REALSXP, sampler_tree_length(&sampler)));
  return sampler;
}

// Gives the sampler a new tree. R has checked the arguments, but not that their masses are finite.
SEXP ffi_sampler_build(SEXP self, SEXP priorities, SEXP alpha, SEXP largest) {
  Sampler sampler = sampler_laid_out(XLENGTH(priorities), Rf_asReal(alpha));
  must(sampler_check_priority(&sampler, Rf_asReal(largest)));
  SEXP tree = PROTECT(Rf_allocVector(REALSXP, sampler_tree_length(&sampler)));
  double filled;
  sampler_use_tree(&sampler, REAL(tree));
  sampler.priorities = REAL(priorities);
  sampler.filled = &filled;
  sampler_build(&sampler);
  field_set(self, &filled_field, Rf_ScalarReal(filled));
  field_set(self, &tree_field, tree);
  field_set(self, &priorities_field, priorities);
  field_set(self, &alpha_field, alpha);
  field_set(self, &largest_field, largest);
  UNPROTECT(1);
  return self;
}

// A copy that lasts until the call returns to R.
static double *as_doubles(SEXP x, const char *argument, int64_t *count) {
  x = PROTECT(as_plain_numeric(x, argument));
  *count = XLENGTH(x);
  double *values = (double *)(void *)R_alloc((size_t)*count + 1, sizeof(double));
  copy_numeric(values, DTYPE_F64, x);
  UNPROTECT(1);
  return values;
}

static int64_t *as_slots(SEXP self, SEXP x, int64_t *count) {
  if (TYPEOF(x) == LGLSXP && Rf_asLogical(x) != NA_LOGICAL) {
    stop(FAILURE_ARGUMENT, "slots must be numeric positions from 0, not logical");
  }
  const double *values = as_doubles(x, "slots", count);
  double capacity = (double)field_count(self, &capacity_field, 1);
  int64_t *slots = (int64_t *)(void *)R_alloc((size_t)*count + 1, sizeof(int64_t));
  for (int64_t i = 0; i < *count; i++) {
    slots[i] = values[i] >= 0 && values[i] < capacity ? (int64_t)values[i] : 0;
    if ((double)slots[i] == values[i]) continue;
    stop(FAILURE_ARGUMENT, "slots must be in 0..%.0f and whole, not %s", capacity - 1,
         describe(PROTECT(Rf_ScalarReal(values[i]))));
  }
  return slots;
}

SEXP ffi_sampler_add(SEXP self, SEXP slots) {
  int64_t count, *checked = as_slots(self, slots, &count);
  Sampler sampler = sampler_open(self);
  sampler_set(&sampler, checked, NULL, count);
  return self;
}

SEXP ffi_sampler_update(SEXP self, SEXP slots, SEXP td_errors) {
  int64_t count, error_count, *checked = as_slots(self, slots, &count);
  double *priorities = as_doubles(td_errors, "td_errors", &error_count);
  if (error_count != count) {
    stop(FAILURE_ARGUMENT,
         "td_errors must be finite, one per slot, but there are %.0f for %.0f slots",
         (double)error_count, (double)count);
  }
  double eps = as_number(field_value(self, &eps_field), "eps");
  Sampler sampler = sampler_open(self);
  double largest = *sampler.largest;
  for (int64_t i = 0; i < count; i++) {
    if (!isfinite(priorities[i])) {
      stop(FAILURE_ARGUMENT, "td_errors must be finite, one per slot, but element %.0f is %s",
           (double)i + 1, describe(PROTECT(Rf_ScalarReal(priorities[i]))));
    }
    priorities[i] = fabs(priorities[i]) + eps;
    if (priorities[i] > largest) largest = priorities[i];
  }
  must(sampler_check_priority(&sampler, largest));
  sampler_set(&sampler, checked, priorities, count);
  return self;
}

// NaN unless `x` is one number.
static double number_or_nan(SEXP x) {
  return is_plain_numeric(x) && !Rf_isLogical(x) && XLENGTH(x) == 1 ? Rf_asReal(x) : NAN;
}

SEXP new_draws(SEXP batch, double filled) {
  double count = number_or_nan(batch);
  if (!(count >= 1 && count <= INT_MAX && count == floor(count))) {
    stop(FAILURE_ARGUMENT, "batch must be a positive integer, not %s", describe(batch));
  }
  if (filled == 0) stop(FAILURE_ARGUMENT, "there is nothing to draw: every slot is empty");
  SEXP draws = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"idx", "weights", ""}));
  SET_VECTOR_ELT(draws, 0, Rf_allocVector(INTSXP, (R_xlen_t)count));
  SET_VECTOR_ELT(draws, 1, Rf_allocVector(REALSXP, (R_xlen_t)count));
  UNPROTECT(1);
  return draws;
}

SEXP ffi_sampler_sample(SEXP self, SEXP batch, SEXP beta) {
  double exponent = number_or_nan(beta);
  if (!(isfinite(exponent) && exponent >= 0)) {
    stop(FAILURE_ARGUMENT, "beta must be a number of at least 0, not %s", describe(beta));
  }
  Sampler sampler = sampler_open(self);
  SEXP draws = PROTECT(new_draws(batch, *sampler.filled));
  int count = Rf_length(VECTOR_ELT(draws, 0)), *slots = INTEGER(VECTOR_ELT(draws, 0));
  double *weights = REAL(VECTOR_ELT(draws, 1));
  int64_t *drawn = (int64_t *)(void *)R_alloc((size_t)count, sizeof(int64_t));
  GetRNGstate();
  for (int k = 0; k < count; k++) weights[k] = unif_rand();
  PutRNGstate();
  sampler_draw(&sampler, count, exponent, drawn, weights);
  for (int k = 0; k < count; k++) slots[k] = (int)drawn[k];
  UNPROTECT(1);
  return draws;
}

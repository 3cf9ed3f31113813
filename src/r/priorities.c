// Prioritized sampling, from a tree whose leaves are the slots' masses. A node is always computed
// afresh from its children, so its sum cannot drift. A batch walks the tree one level at a time,
// which lets its cache misses overlap.
#include "r/priorities.h"

#include <float.h>
#include <limits.h>
#include <math.h>

#include "r/fields.h"

#include <R_ext/Random.h>

// The children of node i start at FAN * i + 1. Unused nodes before the root make them share one
// cache line wherever the vector starts on one, as a large one does with glibc.
enum { FAN = 4, BEFORE_ROOT = FAN - 1 };

static Field capacity_field = {.name = "capacity"}, eps_field = {.name = "eps"},
             alpha_field = {.name = ".alpha"}, priorities_field = {.name = ".priorities"},
             largest_field = {.name = ".largest"}, filled_field = {.name = ".filled"},
             tree_field = {.name = ".tree"};

// ---- The tree ----

// All leaves are on one level, which ends with the last slot's siblings.
static Sampler laid_out(int64_t capacity, double alpha) {
  Sampler sampler = {.capacity = capacity, .alpha = alpha};
  for (int64_t width = 1; width < capacity; width *= FAN) sampler.first_leaf += width;
  sampler.node_count = sampler.first_leaf + (capacity + FAN - 1) / FAN * FAN;
  return sampler;
}

static int64_t tree_length(const Sampler *sampler) {
  return 2 * (BEFORE_ROOT + sampler->node_count);
}

// A mass that underflows would hide its slot.
static MassNode leaf_for(double priority, double alpha) {
  double mass = pow(priority, alpha);
  if (mass < DBL_MIN) mass = DBL_MIN;
  return (MassNode){mass, mass};
}

static void check_mass(const Sampler *sampler, double priority) {
  if (isfinite(priority) &&
      isfinite(2 * (double)sampler->capacity * pow(priority, sampler->alpha))) {
    return;
  }
  stop(FAILURE_ARGUMENT, "a priority of %g is too large to sum at alpha %g", priority,
       sampler->alpha);
}

static inline void refresh(MassNode *nodes, int64_t parent) {
  const MassNode *children = &nodes[FAN * parent + 1];
  MassNode node = children[0];
#pragma GCC unroll 4
  for (int i = 1; i < FAN; i++) {
    node.sum += children[i].sum;
    node.least = children[i].least < node.least ? children[i].least : node.least;
  }
  nodes[parent] = node;
}

// Overwrites `slots`.
static void refresh_above(const Sampler *sampler, int64_t *slots, int64_t count) {
  for (int64_t i = 0; i < count; i++) slots[i] += sampler->first_leaf;
  while (count > 0 && slots[0] > 0) {
    int64_t kept = 0, previous = -1;
    for (int64_t i = 0; i < count; i++) {
      int64_t parent = slots[kept] = (slots[i] - 1) / FAN;
      kept += parent != previous; // draws are in order, so their paths soon merge
      previous = parent;
    }
    count = kept;
    for (int64_t i = 0; i < count; i++) refresh(sampler->nodes, slots[i]);
  }
}

// The child that covers `*position`, which becomes relative to it.
static inline int64_t descend(const MassNode *nodes, int64_t parent, double *position) {
  const MassNode *children = &nodes[FAN * parent + 1];
  double starts[FAN] = {0};
  int child = 0;
#pragma GCC unroll 4
  for (int i = 1; i < FAN; i++) {
    starts[i] = starts[i - 1] + children[i - 1].sum;
    child += starts[i] <= *position;
  }
  while (child > 0 && children[child].sum == 0) child--; // rounding went past the last mass
  *position -= starts[child];
  return FAN * parent + 1 + child;
}

// ---- The sampler ----

Sampler sampler_open(SEXP self) {
  if (TYPEOF(self) != ENVSXP) stop(FAILURE_ARGUMENT, "the sampler is %s", describe(self));
  Sampler sampler =
      laid_out(field_count(self, &capacity_field, 1), Rf_asReal(field_value(self, &alpha_field)));
  sampler.priorities = field_elements(self, &priorities_field, REALSXP, sampler.capacity);
  sampler.largest = field_elements(self, &largest_field, REALSXP, 1);
  sampler.filled = field_elements(self, &filled_field, REALSXP, 1);
  sampler.nodes = field_elements(self, &tree_field, REALSXP, tree_length(&sampler));
  sampler.nodes += BEFORE_ROOT;
  return sampler;
}

// Gives the sampler a new tree. R has checked the arguments, but not that their masses are finite.
SEXP ffi_sampler_build(SEXP self, SEXP priorities, SEXP alpha, SEXP largest) {
  Sampler sampler = laid_out(XLENGTH(priorities), Rf_asReal(alpha));
  check_mass(&sampler, Rf_asReal(largest));
  SEXP tree = PROTECT(Rf_allocVector(REALSXP, tree_length(&sampler)));
  MassNode *nodes = (MassNode *)(void *)REAL(tree) + BEFORE_ROOT;
  for (int64_t i = -BEFORE_ROOT; i < sampler.node_count; i++) nodes[i] = (MassNode){0, INFINITY};
  const double *given = REAL_RO(priorities);
  double filled = 0;
  for (int64_t slot = 0; slot < sampler.capacity; slot++) {
    if (isnan(given[slot])) continue;
    nodes[sampler.first_leaf + slot] = leaf_for(given[slot], sampler.alpha);
    filled++;
  }
  for (int64_t i = smaller(sampler.first_leaf, (sampler.node_count - 1) / FAN); i-- > 0;) {
    refresh(nodes, i);
  }
  field_set(self, &filled_field, Rf_ScalarReal(filled));
  field_set(self, &tree_field, tree);
  field_set(self, &priorities_field, priorities);
  field_set(self, &alpha_field, alpha);
  field_set(self, &largest_field, largest);
  UNPROTECT(1);
  return self;
}

static void set_priority(const Sampler *sampler, int64_t slot, double priority) {
  modes.writes++;
  *sampler->filled += isnan(sampler->priorities[slot]) != 0;
  sampler->priorities[slot] = priority;
  sampler->nodes[sampler->first_leaf + slot] = leaf_for(priority, sampler->alpha);
}

void sampler_add(const Sampler *sampler, int64_t *slots, int64_t count) {
  for (int64_t i = 0; i < count; i++) set_priority(sampler, slots[i], *sampler->largest);
  refresh_above(sampler, slots, count);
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
  sampler_add(&sampler, checked, count);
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
  check_mass(&sampler, largest);
  *sampler.largest = largest;
  for (int64_t i = 0; i < count; i++) set_priority(&sampler, checked[i], priorities[i]);
  refresh_above(&sampler, checked, count);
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
  double exponent = -number_or_nan(beta);
  if (!(isfinite(exponent) && exponent <= 0)) {
    stop(FAILURE_ARGUMENT, "beta must be a number of at least 0, not %s", describe(beta));
  }
  Sampler sampler = sampler_open(self);
  SEXP draws = PROTECT(new_draws(batch, *sampler.filled));
  int count = Rf_length(VECTOR_ELT(draws, 0)), *slots = INTEGER(VECTOR_ELT(draws, 0));
  double *weights = REAL(VECTOR_ELT(draws, 1)), *positions = weights;
  int64_t *at = (int64_t *)(void *)R_alloc((size_t)count, sizeof(int64_t));
  const MassNode *nodes = sampler.nodes;
  GetRNGstate();
  for (int k = 0; k < count; k++) {
    positions[k] = (k + unif_rand()) * (nodes[0].sum / count);
    at[k] = 0;
  }
  PutRNGstate();
  while (at[0] < sampler.first_leaf) {
    for (int k = 0; k < count; k++) __builtin_prefetch(&nodes[FAN * at[k] + 1]);
    for (int k = 0; k < count; k++) at[k] = descend(nodes, at[k], &positions[k]);
  }
  for (int k = 0; k < count; k++) {
    slots[k] = (int)(at[k] - sampler.first_leaf);
    __builtin_prefetch(&sampler.priorities[slots[k]]); // for the update that follows
    weights[k] = pow(nodes[at[k]].sum / nodes[0].least, exponent);
  }
  UNPROTECT(1);
  return draws;
}

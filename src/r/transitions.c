// The methods of a replay buffer that are called at every step of an environment.
#include <limits.h>
#include <math.h>

#include "r/fields.h"
#include "r/priorities.h"

#include <R_ext/Random.h>

// The parts of a transition, in the order of its rows.
enum { OBS, ACT, REWARD, TERMINATED, TRUNCATED, NEXT_OBS, PART_COUNT };
static const char *const part_names[PART_COUNT] = {"obs",        "act",       "reward",
                                                   "terminated", "truncated", "next_obs"};

static Field obs_dim_field = {.name = "obs_dim"}, act_dim_field = {.name = "act_dim"},
             n_envs_field = {.name = "n_envs"}, buf_field = {.name = "buf"},
             sampler_field = {.name = "sampler"}, pos_field = {.name = "pos"},
             size_field = {.name = "size"}, episode_start_field = {.name = "episode_start"},
             cur_start_field = {.name = "cur_start"};

// Copies `x`, which has a row for each environment. A vector fits if its length does.
static void read_part(double *target, SEXP x, int part, int64_t envs, int64_t width) {
  x = PROTECT(as_plain_numeric(x, part_names[part]));
  Shape shape = shape_of_numeric(x);
  bool is_vector = shape.size[1] == 1 || (shape.size[0] == 1 && width == 1);
  if (XLENGTH(x) != envs * width || !(is_vector || shape.size[0] == envs)) {
    stop(FAILURE_SHAPE, "shapes do not match: %s is %s, not %.0fx%.0f (environments are rows)",
         part_names[part], shape_text(&shape).text, (double)envs, (double)width);
  }
  copy_numeric(target, DTYPE_F64, x);
  for (int64_t i = 0; (part == TERMINATED || part == TRUNCATED) && i < envs; i++) {
    if (target[i] == 0 || target[i] == 1) continue;
    stop_for(part_names[part], FAILURE_ARGUMENT, "must be logical or 0/1, not %s",
             describe(PROTECT(Rf_ScalarReal(target[i]))));
  }
  UNPROTECT(1);
}

static Tensor *table_of(SEXP self, int64_t rows, int64_t envs) {
  SEXP buf = field_value(self, &buf_field);
  if (!is_buffer(buf)) stop(FAILURE_FREED, "the replay buffer has been freed");
  Tensor *table = tensor_in(buf);
  if (table->shape.size[0] != rows || table->shape.size[1] < envs) {
    stop(FAILURE_SHAPE, "the field buf was replaced by a %s buffer",
         shape_text(&table->shape).text);
  }
  follow_fast_option();
  must(tensor_move(table, modes.place));
  return table;
}

// Training would meet such a number only when it is drawn, long after its cause. What follows a
// terminated step is not used, and may be anything.
static void warn_unless_finite(const double *given, const int64_t *first_rows, int64_t envs) {
  const double *terminated = given + first_rows[TERMINATED] * envs;
  for (int part = 0; part < PART_COUNT; part++) {
    for (int64_t at = first_rows[part] * envs; at < first_rows[part + 1] * envs; at++) {
      if (isfinite(given[at]) || (part == NEXT_OBS && terminated[at % envs] != 0)) continue;
      warn("diverged", "%s is not finite in environment %.0f", part_names[part],
           (double)(at % envs + 1));
      return;
    }
  }
}

// Some whole steps of all environments, one after the other.
static int64_t count_transitions(SEXP reward, int64_t envs, int64_t capacity) {
  int64_t count =
      is_plain_numeric(reward) ? XLENGTH(reward) : XLENGTH(as_plain_numeric(reward, "reward"));
  if (count > capacity && count % envs == 0) {
    stop(FAILURE_SHAPE, "%.0f transitions at once are more than the capacity of %.0f",
         (double)count, (double)capacity);
  }
  return count > 0 && count % envs == 0 ? count : envs;
}

// Gives the slots that it has filled if it `leaves_sampler` to the caller.
SEXP ffi_add_transitions(SEXP self, SEXP parts, SEXP leaves_sampler) {
  int64_t envs = field_count(self, &n_envs_field, 1), obs = field_count(self, &obs_dim_field, 1);
  int64_t widths[PART_COUNT] = {obs, field_count(self, &act_dim_field, 1), 1, 1, 1, obs};
  int64_t first_rows[PART_COUNT + 1] = {0};
  for (int part = 0; part < PART_COUNT; part++) {
    first_rows[part + 1] = first_rows[part] + widths[part];
  }
  int64_t rows = first_rows[PART_COUNT];
  Tensor *table = table_of(self, rows, envs);
  int64_t capacity = table->shape.size[1],
          count = count_transitions(VECTOR_ELT(parts, REWARD), envs, capacity);
  double *given = (double *)(void *)R_alloc((size_t)(2 * rows * count), sizeof(double));
  double *columns = given + rows * count;
  for (int part = 0; part < PART_COUNT; part++) {
    read_part(given + first_rows[part] * count, VECTOR_ELT(parts, part), part, count, widths[part]);
  }
  for (int64_t i = 0; i < count; i++) {
    for (int64_t row = 0; row < rows; row++) columns[i * rows + row] = given[row * count + i];
  }

  Ring ring = {.table = table,
               .terminated_row = first_rows[TERMINATED],
               .truncated_row = first_rows[TRUNCATED],
               .environments = envs,
               .position = field_count(self, &pos_field, 0),
               .size = field_count(self, &size_field, 0),
               .episode_starts = field_elements(self, &episode_start_field, INTSXP, capacity),
               .running_starts = field_elements(self, &cur_start_field, INTSXP, envs)};
  int64_t *slots = (int64_t *)(void *)R_alloc((size_t)count, sizeof(int64_t));
  SEXP prioritized = LOGICAL(leaves_sampler)[0] ? R_NilValue : field_value(self, &sampler_field);
  SEXP filled = PROTECT(LOGICAL(leaves_sampler)[0] ? Rf_allocVector(REALSXP, count) : R_NilValue);
  Sampler sampler = prioritized == R_NilValue ? (Sampler){0} : sampler_open(prioritized);
  if (sampler.nodes && sampler.capacity != capacity) {
    stop(FAILURE_SHAPE, "the field sampler was replaced by one of another capacity");
  }

  if (sampler.nodes) ring.sampler = &sampler;
  must(ring_add(&ring, columns, count, slots));
  for (int64_t i = 0; i < Rf_xlength(filled); i++) REAL(filled)[i] = (double)slots[i];
  field_set(self, &pos_field, Rf_ScalarInteger((int)ring.position));
  field_set(self, &size_field, Rf_ScalarInteger((int)ring.size));
  warn_unless_finite(given, first_rows, count);
  UNPROTECT(1);
  return filled;
}

// A uniform buffer makes the draws of sample.int(size, batch, replace = TRUE).
SEXP ffi_sample_slots(SEXP self, SEXP batch) {
  double size = (double)smaller(field_count(self, &size_field, 0), INT_MAX);
  SEXP draws = PROTECT(new_draws(batch, size));
  int *slots = INTEGER(VECTOR_ELT(draws, 0));
  double *weights = REAL(VECTOR_ELT(draws, 1));
  GetRNGstate();
  for (int k = 0, count = Rf_length(VECTOR_ELT(draws, 0)); k < count; k++) {
    slots[k] = (int)R_unif_index(size);
    weights[k] = 1;
  }
  PutRNGstate();
  UNPROTECT(1);
  return draws;
}

// Running a recording. A replay, from finding the recording to returning matrices, is one call.
#include <math.h>

#include "base/system.h"
#include "r/capture.h"

#include <R_ext/Random.h>
#include <R_ext/Utils.h>

enum { FEW_STEPS = 4 };

typedef struct {
  SEXP pointer;
  Recording *recording;
  Facts *facts;
  StepSettings *steps, few_steps[FEW_STEPS]; // as the optimizers are now, for each recorded step
} Replay;

// ---- Finding the recording ----

static bool inputs_fit(const Replay *replay, SEXP inputs) {
  SEXP names = Rf_getAttrib(inputs, R_NamesSymbol);
  SEXP recorded_names = detail_of(replay->pointer, INPUT_NAMES);
  int count = Rf_length(inputs);
  if (Rf_length(names) != count || Rf_length(recorded_names) != count) return false;
  for (int i = 0; i < count; i++) {
    SEXP input = VECTOR_ELT(inputs, i), name = STRING_ELT(names, i),
         recorded = STRING_ELT(recorded_names, i);
    if ((name != recorded && strcmp(CHAR(name), CHAR(recorded)) != 0) || !is_plain_numeric(input)) {
      return false;
    }
    Shape shape = shape_of_numeric(input);
    const Tensor *expected = recording_input(replay->recording, i);
    bool was_logical = expected->traits & TRAIT_LOGICAL;
    if (!shape_equal(&shape, &expected->shape) || was_logical != (TYPEOF(input) == LGLSXP)) {
      return false;
    }
  }
  return true;
}

static bool watches_hold(SEXP pointer) {
  for (SEXP rest = detail_of(pointer, WATCHES); rest != R_NilValue; rest = CDR(rest)) {
    if (!R_compute_identical(Rf_eval(TAG(rest), CAAR(rest)), CDAR(rest), 0)) return false;
  }
  return true;
}

static bool read_steps(Replay *replay, SEXP limit) {
  size_t count = (size_t)replay->facts->step_count;
  StepSettings *step = replay->steps =
      count <= FEW_STEPS ? replay->few_steps : (StepSettings *)(void *)R_alloc(count, sizeof *step);
  for (SEXP cell = detail_of(replay->pointer, FEEDS); cell != R_NilValue; cell = CDR(cell)) {
    if (optimizer_in(cell) == R_NilValue) continue;
    *step = optimizer_settings(optimizer_in(cell), feed_in(cell)->has_limit ? limit : R_NilValue);
    if (step_structure(step++) != feed_in(cell)->structure) return false;
  }
  return true;
}

static bool find_recording(Replay *replay, SEXP recordings, SEXP inputs, SEXP limit) {
  follow_fast_option();
  Assumptions now = assumptions();
  for (R_xlen_t at = 0; !queue_is_diverted() && at < XLENGTH(recordings); at++) {
    SEXP pointer = replay->pointer = VECTOR_ELT(recordings, at);
    replay->recording = R_ExternalPtrAddr(pointer);
    replay->facts = facts_of(pointer);
    if (replay->recording && memcmp(&replay->facts->assumed, &now, sizeof now) == 0 &&
        recording_is_current(replay->recording) && inputs_fit(replay, inputs) &&
        watches_hold(pointer) && read_steps(replay, limit)) {
      return true;
    }
  }
  return false;
}

// ---- Running it ----

static void fill_scalars(void *context, int64_t run, double *scalars) {
  const Replay *replay = context;
  const StepSettings *next = replay->steps;
  for (SEXP cell = detail_of(replay->pointer, FEEDS); cell != R_NilValue; cell = CDR(cell)) {
    const Feed *feed = feed_in(cell);
    if (optimizer_in(cell) == R_NilValue) {
      draw_key(scalars + feed->position);
      continue;
    }
    StepSettings step = *next++;
    step.step += run * feed->in_run + feed->earlier;
    step_scalars(&step, scalars + feed->position);
  }
}

static double sum_of_last_output(const Replay *replay) {
  const Tensor *last = recording_output(replay->recording, replay->facts->output_count - 1);
  double total = 0;
  for (int64_t i = 0; i < shape_count(&last->shape); i++) {
    total += last->dtype == DTYPE_F32 ? ((const float *)last->storage.host)[i]
                                      : ((const double *)last->storage.host)[i];
  }
  return total;
}

// From a norm that is not finite on, every step that comes after a check was cancelled.
static void count_steps(const Replay *replay, int64_t runs) {
  int64_t passed = recording_first_failure(replay->recording);
  bool has_failed = passed != NONE;
  const StepSettings *step = replay->steps;
  for (SEXP cell = detail_of(replay->pointer, FEEDS); cell != R_NilValue; cell = CDR(cell)) {
    const Feed *feed = feed_in(cell);
    if (optimizer_in(cell) == R_NilValue) continue;
    int64_t applied = passed == NONE || feed->checks_before == 0 ? runs
                      : passed < feed->checks_before
                          ? 0
                          : (passed - feed->checks_before) / replay->facts->check_count + 1;
    if (feed->has_limit && !isfinite(sum_of_last_output(replay))) {
      has_failed = true;
      applied = 0;
    }
    if (applied > 0) optimizer_advance(optimizer_in(cell), step, applied);
    step++;
  }
  if (has_failed) stop_not_finite();
}

static void fill_inputs(const Replay *replay, SEXP inputs) {
  for (int i = 0; i < Rf_length(inputs); i++) {
    const Tensor *input = recording_input(replay->recording, i);
    copy_numeric(input->storage.host, input->dtype, VECTOR_ELT(inputs, i));
  }
}

static void run(Replay *replay, SEXP inputs, int64_t runs) {
  fill_inputs(replay, inputs);
  const Facts *facts = replay->facts;
  bool draws = facts->key_count > 0, is_fed = draws || facts->step_count > 0;
  if (draws) GetRNGstate();
  bool done = recording_replay(replay->recording, runs, is_fed ? fill_scalars : NULL, replay);
  if (draws) PutRNGstate();
  must(done);
  if (facts->step_count + facts->check_count > 0) count_steps(replay, runs);
}

// Warnings wait until the recording is done with, since a handler may free it.
static bool has_rounded_key(const Replay *replay, SEXP inputs) {
  for (int i = 0; i < Rf_length(inputs); i++) {
    if (is_rounded_key(VECTOR_ELT(inputs, i), recording_input(replay->recording, i))) return true;
  }
  return false;
}

static SEXP output_matrix(const Recording *recording, int index) {
  const Tensor *output = recording_output(recording, index);
  SEXP matrix = new_matrix(&output->shape);
  dtype_convert(REAL(matrix), DTYPE_F64, output->storage.host, output->dtype,
                shape_count(&output->shape));
  return matrix;
}

static SEXP collect_outputs(const Replay *replay) {
  int count = replay->facts->output_count;
  SEXP names = detail_of(replay->pointer, OUTPUT_NAMES);
  if (names == R_NilValue) return count == 0 ? R_NilValue : output_matrix(replay->recording, 0);
  SEXP outputs = PROTECT(Rf_allocVector(VECSXP, count));
  for (int i = 0; i < count; i++) SET_VECTOR_ELT(outputs, i, output_matrix(replay->recording, i));
  Rf_setAttrib(outputs, R_NamesSymbol, names);
  UNPROTECT(1);
  return outputs;
}

// This and the next two give FALSE if none of `recordings` fits the call.
SEXP ffi_replay(SEXP recordings, SEXP inputs, SEXP optimizer, SEXP max_grad_norm) {
  caller = optimizer == R_NilValue ? "ag_capture" : "ag_capture_step";
  if (optimizer != R_NilValue) optimizer_clear_gradients(optimizer);
  Replay replay;
  if (!find_recording(&replay, recordings, inputs, max_grad_norm)) return Rf_ScalarLogical(FALSE);
  run(&replay, inputs, 1);
  SEXP outputs = PROTECT(collect_outputs(&replay));
  bool is_key_rounded = has_rounded_key(&replay, inputs);
  if (optimizer != R_NilValue) {
    SEXP loss =
        TYPEOF(outputs) == VECSXP ? VECTOR_ELT(outputs, replay.facts->loss_output) : outputs;
    warn_of_loss(REAL_RO(loss), XLENGTH(loss));
  }
  if (is_key_rounded) warn_of_key(DTYPE_F32);
  UNPROTECT(1);
  return outputs;
}

// Does as many of `runs` as take a moment, so that an interrupt is not kept waiting, and gives how
// many that were.
SEXP ffi_repeat(SEXP recordings, SEXP inputs, SEXP runs) {
  const double MOMENT = 0.1; // seconds
  R_CheckUserInterrupt();
  caller = "ag_capture_repeat";
  Replay replay;
  if (!find_recording(&replay, recordings, inputs, R_NilValue)) return Rf_ScalarLogical(FALSE);
  Facts *facts = replay.facts;
  if (facts->output_count > 0 && Rf_asReal(runs) > 1) {
    call_package("stop_unrepeatable", R_NilValue, R_NilValue);
  }
  double most = fmin(Rf_asReal(runs), 0x1p24 / (facts->check_count + 1)); // an f32 counts checks
  double count = facts->seconds > 0 ? fmax(1, floor(fmin(most, MOMENT / facts->seconds))) : 1;
  double start = system_seconds();
  run(&replay, inputs, (int64_t)count);
  facts->seconds = (system_seconds() - start) / count;
  if (has_rounded_key(&replay, inputs)) warn_of_key(DTYPE_F32);
  return Rf_ScalarReal(count);
}

SEXP ffi_profile(SEXP recordings, SEXP inputs, SEXP max_grad_norm, SEXP runs) {
  caller = "ag_profile";
  Replay replay;
  if (!find_recording(&replay, recordings, inputs, max_grad_norm)) return Rf_ScalarLogical(FALSE);
  fill_inputs(&replay, inputs);
  return profile_recording(replay.recording, Rf_asInteger(runs));
}

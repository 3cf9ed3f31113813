// Running a recording. A replay, from finding the recording to returning matrices, is one call.
#include <math.h>

#include "base/system.h"
#include "r/wiring.h"

#include <R_ext/Random.h>
#include <R_ext/Utils.h>

// ---- Finding the recording ----

static bool has_name(SEXP names, SEXP recorded, int i) {
  if (names == R_NilValue || recorded == R_NilValue) return names == recorded;
  return STRING_ELT(names, i) == STRING_ELT(recorded, i) ||
         strcmp(CHAR(STRING_ELT(names, i)), CHAR(STRING_ELT(recorded, i))) == 0;
}

static bool inputs_fit(const Wiring *wired, SEXP inputs) {
  SEXP names = Rf_getAttrib(inputs, R_NamesSymbol);
  if (Rf_length(inputs) != wired->input_count) return false;
  for (int i = 0; i < wired->input_count; i++) {
    SEXP input = VECTOR_ELT(inputs, i);
    if (!has_name(names, wired->input_names, i) || !is_plain_numeric(input)) return false;
    Shape shape = shape_of_numeric(input);
    const Tensor *expected = recording_input(wired->recording, i);
    if (!shape_equal(&shape, &expected->shape) || expected->is_bool != (TYPEOF(input) == LGLSXP) ||
        (expected->dtype == DTYPE_I32 && TYPEOF(input) != INTSXP)) {
      return false;
    }
  }
  return true;
}

// A quick way to pass over most of the recordings for other shapes.
static int64_t elements_in(SEXP inputs) {
  int64_t count = 0;
  for (R_xlen_t i = 0; i < XLENGTH(inputs); i++) count += Rf_xlength(VECTOR_ELT(inputs, i));
  return count;
}

static bool may_fit(SEXP pointer, int64_t elements) {
  const Wiring *wired = R_ExternalPtrAddr(pointer);
  return wired && wired->input_elements == elements;
}

// NULL for one that was read from a file, or freed, or that its tensors have left behind.
static Wiring *current_wiring(SEXP pointer) {
  Wiring *wired = R_ExternalPtrAddr(pointer);
  return wired && recording_is_current(wired->recording) ? wired : NULL;
}

Wiring *wiring_if_usable(SEXP pointer) {
  Assumptions now = assumptions();
  Wiring *wired = current_wiring(pointer);
  return wired && memcmp(&wired->assumed, &now, sizeof now) == 0 && !broken_guard(wired) &&
                 fill_variables(wired)
             ? wired
             : NULL;
}

// The newest that fits, with its variables filled.
static Wiring *find_recording(SEXP recordings, SEXP inputs) {
  follow_fast_option();
  int64_t elements = elements_in(inputs);
  for (R_xlen_t at = XLENGTH(recordings) - 1; !is_building() && at >= 0; at--) {
    SEXP pointer = VECTOR_ELT(recordings, at);
    if (may_fit(pointer, elements) && current_wiring(pointer) &&
        inputs_fit(R_ExternalPtrAddr(pointer), inputs) && wiring_if_usable(pointer)) {
      return R_ExternalPtrAddr(pointer);
    }
  }
  return NULL;
}

// For a call that none fits: for each recording, whether it can ever be replayed again, whether it
// is for these inputs, how often it has been called, and what has changed since.
SEXP ffi_survey(SEXP recordings, SEXP inputs) {
  R_xlen_t count = XLENGTH(recordings);
  SEXP result =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"is_current", "fits", "calls", "change", ""}));
  const SEXPTYPE types[] = {LGLSXP, LGLSXP, REALSXP, VECSXP};
  for (int i = 0; i < LENGTH_OF(types); i++) {
    SET_VECTOR_ELT(result, i, Rf_allocVector(types[i], count));
  }
  int *is_current = LOGICAL(VECTOR_ELT(result, 0)), *fits = LOGICAL(VECTOR_ELT(result, 1));
  double *calls = REAL(VECTOR_ELT(result, 2));
  int64_t elements = elements_in(inputs);
  bool has_met_current = false; // recordings go out of date oldest first
  for (R_xlen_t at = 0; at < count; at++) {
    is_current[at] = TRUE, fits[at] = FALSE, calls[at] = 0;
    if (has_met_current && !may_fit(VECTOR_ELT(recordings, at), elements)) continue;
    const Wiring *wired = current_wiring(VECTOR_ELT(recordings, at));
    has_met_current |= is_current[at] = wired != NULL;
    if (!wired || !(fits[at] = inputs_fit(wired, inputs))) continue;
    calls[at] = wired->calls;
    const Guard *guard = broken_guard(wired);
    if (guard) {
      SET_VECTOR_ELT(VECTOR_ELT(result, 3), at, guard->symbol ? guard->symbol : CDR(guard->cell));
    }
  }
  UNPROTECT(1);
  return result;
}

// ---- Running it ----

static void draw_keys(void *context, int64_t run, double *scalars) {
  (void)run;
  const Wiring *wired = context;
  for (int i = 0; i < wired->keys.count; i++) draw_key(scalars + wired->keys.items[i].position);
}

static void fill_inputs(const Wiring *wired, SEXP inputs) {
  for (int i = 0; i < wired->input_count; i++) {
    const Tensor *input = recording_input(wired->recording, i);
    copy_numeric(input->storage.host, input->dtype, VECTOR_ELT(inputs, i));
  }
}

SEXP run_recording(Wiring *wired, SEXP inputs, int64_t runs) {
  fill_inputs(wired, inputs);
  SEXP of_arguments = PROTECT(check_arguments(wired, inputs));
  bool draws = wired->keys.count > 0;
  if (draws) GetRNGstate();
  bool done = recording_replay(wired->recording, runs, draws ? draw_keys : NULL, wired);
  if (draws) PutRNGstate();
  must(done);
  wired->calls++;
  finish_run(wired);
  SEXP warnings = read_reports(wired, recording_reports(wired->recording));
  if (of_arguments != R_NilValue) warnings = Rf_cons(of_arguments, warnings);
  UNPROTECT(1);
  return warnings;
}

static bool has_rounded_key(const Wiring *wired, SEXP inputs) {
  for (int i = 0; i < wired->input_count; i++) {
    if (is_rounded_key(VECTOR_ELT(inputs, i), recording_input(wired->recording, i))) return true;
  }
  return false;
}

static SEXP output_matrix(const Recording *recording, int index) {
  const Tensor *output = recording_output(recording, index);
  SEXP matrix = new_matrix(&output->shape);
  dtype_convert_in_bulk(REAL(matrix), DTYPE_F64, output->storage.host, output->dtype,
                        shape_count(&output->shape));
  return matrix;
}

static SEXP collect_outputs(const Wiring *wired) {
  int count = wired->output_count;
  if (wired->output_names == R_NilValue) {
    return count == 0 ? R_NilValue : output_matrix(wired->recording, 0);
  }
  SEXP outputs = PROTECT(Rf_allocVector(VECSXP, count));
  for (int i = 0; i < count; i++) SET_VECTOR_ELT(outputs, i, output_matrix(wired->recording, i));
  Rf_setAttrib(outputs, R_NamesSymbol, wired->output_names);
  UNPROTECT(1);
  return outputs;
}

// This and the next two give FALSE if none of `recordings` fits the call.
SEXP ffi_call_recording(SEXP recordings, SEXP inputs, SEXP optimizer) {
  if (optimizer != R_NilValue) optimizer_clear_gradients(optimizer);
  Wiring *wired = find_recording(recordings, inputs);
  if (!wired) return Rf_ScalarLogical(FALSE);
  SEXP warnings = PROTECT(run_recording(wired, inputs, 1));
  SEXP outputs = PROTECT(collect_outputs(wired));
  SEXP loss = TYPEOF(outputs) == VECSXP ? VECTOR_ELT(outputs, wired->loss_output) : outputs;
  if (has_rounded_key(wired, inputs)) warn_of_key(DTYPE_F32);
  raise_warnings(warnings);
  if (optimizer != R_NilValue && warnings == R_NilValue) warn_of_loss(REAL_RO(loss), XLENGTH(loss));
  UNPROTECT(2);
  return outputs;
}

// Does as many of `runs` as take a moment, so that an interrupt is not kept waiting, and gives how
// many that were: 0 if it has results, which only a call can give.
SEXP ffi_repeat(SEXP recordings, SEXP inputs, SEXP runs) {
  const double MOMENT = 0.1; // seconds
  R_CheckUserInterrupt();
  Wiring *wired = find_recording(recordings, inputs);
  if (!wired) return Rf_ScalarLogical(FALSE);
  if (wired->output_count > 0) return Rf_ScalarReal(0);
  double count =
      wired->seconds > 0 ? fmax(1, floor(fmin(Rf_asReal(runs), MOMENT / wired->seconds))) : 1;
  double start = system_seconds();
  SEXP warnings = PROTECT(run_recording(wired, inputs, (int64_t)count));
  wired->seconds = (system_seconds() - start) / count;
  wired->calls += count - 1;
  if (has_rounded_key(wired, inputs)) warn_of_key(DTYPE_F32);
  raise_warnings(warnings);
  UNPROTECT(1);
  return Rf_ScalarReal(count);
}

SEXP ffi_profile(SEXP recordings, SEXP inputs, SEXP runs) {
  const Wiring *wired = find_recording(recordings, inputs);
  if (!wired) return Rf_ScalarLogical(FALSE);
  fill_inputs(wired, inputs);
  return profile_recording(wired->recording, Rf_asInteger(runs));
}

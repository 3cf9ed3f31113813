// Recordings as R objects. A replay, from finding the recording to returning matrices, is one call.
#include <math.h>

#include "r/glue.h"

#include <R_ext/Random.h>

// A recording's external pointer protects a list of these. WATCHES is a pairlist of
// (environment . value), tagged by the name of a field that had that value when it was recorded.
enum { INPUT_NAMES, OUTPUT_NAMES, WATCHES, KEY, DETAIL_COUNT };

// What a recording assumed, beyond its arguments, its tensors and its watches. It has no padding.
typedef struct {
  const Device *device;
  int dtype, label, precise_products, step_structure;
} Assumptions;

typedef struct {
  Assumptions assumed;
  int output_count;
  int random_streams; // above 0, there is a key for them after the last argument
} Key;

// The external pointer of the recording in progress, which R's record() keeps alive.
static SEXP in_progress;

static Assumptions assumptions(const StepSettings *step) {
  return (Assumptions){modes.place.device, (int)modes.place.dtype, (int)as_label(R_NilValue),
                       modes.precise_products, step ? (int)step_structure(step) : 0};
}

static SEXP detail_of(SEXP pointer, int which) {
  return VECTOR_ELT(R_ExternalPtrProtected(pointer), which);
}

static Key *key_of(SEXP pointer) { return (Key *)(void *)RAW(detail_of(pointer, KEY)); }

static void finalize(SEXP pointer) {
  recording_free(R_ExternalPtrAddr(pointer));
  R_ClearExternalPtr(pointer);
}

SEXP ffi_record_free(SEXP pointer) {
  finalize(pointer);
  return R_NilValue;
}

// Gives the recording, and a tensor for each of the matrices in `inputs`.
SEXP ffi_record_begin(SEXP inputs, SEXP params) {
  caller = "ag_capture";
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"recording", "tensors", ""}));
  SEXP details = PROTECT(Rf_allocVector(VECSXP, DETAIL_COUNT));
  SET_VECTOR_ELT(details, INPUT_NAMES, Rf_getAttrib(inputs, R_NamesSymbol));
  SEXP pointer = SET_VECTOR_ELT(result, 0, R_MakeExternalPtr(NULL, R_NilValue, details));
  memset(RAW(SET_VECTOR_ELT(details, KEY, Rf_allocVector(RAWSXP, sizeof(Key)))), 0, sizeof(Key));
  SEXP tensors = SET_VECTOR_ELT(result, 1, Rf_allocVector(VECSXP, XLENGTH(inputs)));
  R_RegisterCFinalizer(pointer, finalize);
  for (R_xlen_t i = 0; i < Rf_xlength(params); i++) handle_to_engine(VECTOR_ELT(params, i));

  Recording *recording = recording_new();
  must(recording);
  R_SetExternalPtrAddr(pointer, recording);
  for (R_xlen_t i = 0; i < Rf_xlength(params); i++) {
    must(recording_admit(recording, tensor_in(VECTOR_ELT(params, i))));
  }
  for (R_xlen_t i = 0; i < XLENGTH(inputs); i++) {
    Shape shape = shape_of_numeric(VECTOR_ELT(inputs, i));
    Tensor *input = recording_add_input(recording, &shape, as_label(R_NilValue));
    must(input);
    SET_VECTOR_ELT(tensors, i, handle_sharing(input));
  }
  must(recording_begin(recording)); // last: after a jump, nothing would end it
  in_progress = pointer;
  UNPROTECT(2);
  return result;
}

// Uniform numbers that are new at each replay, which draws their key from R's generator.
SEXP ffi_record_uniform(SEXP rows, SEXP columns) {
  caller = "ag_dropout";
  Recording *recording = R_ExternalPtrAddr(in_progress);
  Key *key = key_of(in_progress);
  Shape pair = shape_matrix(2, 1);
  must(key->random_streams > 0 || recording_add_input(recording, &pair, DTYPE_F32));
  Attributes attributes = {
      {0, key->random_streams++, 0, (int64_t)Rf_asReal(rows), (int64_t)Rf_asReal(columns)}};
  Operand operand = {recording_input(recording, Rf_length(detail_of(in_progress, INPUT_NAMES))), 0};
  return run_call(&(Call){OP_UNIFORM, &operand, 1, .attributes = attributes});
}

static void draw_key(Tensor *key) {
  GetRNGstate();
  double words[2];
  for (int i = 0; i < 2; i++) words[i] = floor(unif_rand() * 0x1p24); // all that an f32 holds
  PutRNGstate();
  dtype_convert(key->storage.host, key->dtype, words, DTYPE_F64, 2);
}

// Gives a layer's field. A recording in progress is replayed only while the field has this value.
SEXP ffi_record_watch(SEXP layer, SEXP name) {
  SEXP symbol = Rf_installChar(STRING_ELT(name, 0)), value = PROTECT(Rf_eval(symbol, layer));
  if (queue_is_diverted()) {
    SEXP watch = PROTECT(Rf_cons(layer, value));
    MARK_NOT_MUTABLE(value);
    SET_TAG(SET_VECTOR_ELT(R_ExternalPtrProtected(in_progress), WATCHES,
                           Rf_cons(watch, detail_of(in_progress, WATCHES))),
            symbol);
    UNPROTECT(1);
  }
  UNPROTECT(1);
  return value;
}

static bool watches_hold(SEXP pointer) {
  for (SEXP rest = detail_of(pointer, WATCHES); rest != R_NilValue; rest = CDR(rest)) {
    if (!R_compute_identical(Rf_eval(TAG(rest), CAAR(rest)), CDAR(rest), 0)) return false;
  }
  return true;
}

// `outputs` is a list of tensors: named, or unnamed if it stands for one tensor or for none.
SEXP ffi_record_finish(SEXP pointer, SEXP outputs, SEXP optimizer, SEXP max_grad_norm) {
  caller = "ag_capture";
  Recording *recording = R_ExternalPtrAddr(pointer);
  StepSettings step;
  if (optimizer != R_NilValue) step = optimizer_settings(optimizer, max_grad_norm);
  key_of(pointer)->assumed = assumptions(optimizer == R_NilValue ? NULL : &step);
  key_of(pointer)->output_count = Rf_length(outputs);
  SET_VECTOR_ELT(R_ExternalPtrProtected(pointer), OUTPUT_NAMES,
                 Rf_getAttrib(outputs, R_NamesSymbol));
  for (int i = 0; i < Rf_length(outputs); i++) {
    must(recording_add_output(recording, tensor_in(VECTOR_ELT(outputs, i))));
  }
  must(recording_finish(recording));
  return R_NilValue;
}

// The number of kernels that a replay runs; NA if it can no longer be replayed.
SEXP ffi_record_kernels(SEXP pointer) {
  const Recording *recording = R_ExternalPtrAddr(pointer);
  return Rf_ScalarInteger(recording && recording_is_current(recording)
                              ? recording_plan(recording)->kernel_count
                              : NA_INTEGER);
}

static bool fits(SEXP pointer, SEXP inputs, SEXP names, const Assumptions *now) {
  const Recording *recording = R_ExternalPtrAddr(pointer);
  SEXP recorded_names = detail_of(pointer, INPUT_NAMES);
  if (!recording || Rf_xlength(names) != Rf_xlength(recorded_names) ||
      memcmp(&key_of(pointer)->assumed, now, sizeof *now) != 0 ||
      !recording_is_current(recording)) {
    return false;
  }
  for (int i = 0; i < Rf_length(names); i++) {
    SEXP input = VECTOR_ELT(inputs, i), name = STRING_ELT(names, i),
         recorded = STRING_ELT(recorded_names, i);
    if ((name != recorded && strcmp(CHAR(name), CHAR(recorded)) != 0) || !is_plain_numeric(input)) {
      return false;
    }
    Shape shape = shape_of_numeric(input);
    if (!shape_equal(&shape, &recording_input(recording, i)->shape)) return false;
  }
  return watches_hold(pointer);
}

static SEXP output_matrix(const Recording *recording, int index) {
  const Tensor *output = recording_output(recording, index);
  SEXP matrix = new_matrix(&output->shape);
  dtype_convert(REAL(matrix), DTYPE_F64, output->storage.host, output->dtype,
                shape_count(&output->shape));
  return matrix;
}

static SEXP collect_outputs(SEXP pointer) {
  const Recording *recording = R_ExternalPtrAddr(pointer);
  int count = key_of(pointer)->output_count;
  SEXP names = detail_of(pointer, OUTPUT_NAMES);
  if (names == R_NilValue) return count == 0 ? R_NilValue : output_matrix(recording, 0);
  SEXP outputs = PROTECT(Rf_allocVector(VECSXP, count));
  for (int i = 0; i < count; i++) SET_VECTOR_ELT(outputs, i, output_matrix(recording, i));
  Rf_setAttrib(outputs, R_NamesSymbol, names);
  UNPROTECT(1);
  return outputs;
}

// Gives FALSE if none of `recordings` fits the call.
SEXP ffi_replay(SEXP recordings, SEXP inputs, SEXP optimizer, SEXP max_grad_norm) {
  bool trains = optimizer != R_NilValue;
  caller = trains ? "ag_capture_step" : "ag_capture";
  follow_fast_option();
  if (XLENGTH(recordings) == 0 || queue_is_diverted()) return Rf_ScalarLogical(FALSE);
  StepSettings step;
  double scalars[STEP_SCALAR_COUNT];
  if (trains) {
    step = optimizer_settings(optimizer, max_grad_norm);
    step_scalars(&step, scalars);
    optimizer_clear_gradients(optimizer);
  }
  Assumptions now = assumptions(trains ? &step : NULL);
  SEXP names = Rf_getAttrib(inputs, R_NamesSymbol);
  R_xlen_t at = 0;
  while (at < XLENGTH(recordings) && !fits(VECTOR_ELT(recordings, at), inputs, names, &now)) at++;
  if (at == XLENGTH(recordings)) return Rf_ScalarLogical(FALSE);

  SEXP pointer = VECTOR_ELT(recordings, at);
  Recording *recording = R_ExternalPtrAddr(pointer);
  for (int i = 0; i < Rf_length(inputs); i++) {
    const Tensor *input = recording_input(recording, i);
    copy_numeric(input->storage.host, input->dtype, VECTOR_ELT(inputs, i));
  }
  if (key_of(pointer)->random_streams > 0) draw_key(recording_input(recording, Rf_length(inputs)));
  must(recording_replay(recording, trains ? scalars : NULL));
  if (trains) { // when clipping, the norm is the last output
    double norm = 0;
    const Tensor *last = recording_output(recording, key_of(pointer)->output_count - 1);
    if (step.max_norm > 0) dtype_convert(&norm, DTYPE_F64, last->storage.host, last->dtype, 1);
    optimizer_advance(optimizer, &step, norm);
  }
  return collect_outputs(pointer);
}

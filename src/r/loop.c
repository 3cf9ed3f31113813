// A loop or a branch from an R function. R/ag-loop.R has checked the arguments.
#include "r/wiring.h"

#include <R_ext/Random.h>

// The elements of `settings`.
enum {
  TURNS,
  IS_REVERSED,
  CONDITION,
  CARRIES,
  MEMBERS,
  SEQUENCES,
  WANTS_TURN,
  WATCHED,
  ENDS_EARLY
};

typedef struct {
  SEXP function, settings, frame;
  SEXP pointer; // of the wiring, if no builder is open around the loop
  OpenLoop *loop;
  bool has_tape, has_probes;
} Request;

static SEXP setting(const Request *request, int which) {
  return VECTOR_ELT(request->settings, which);
}

static Place place_of(const Request *request) {
  Place voted = {0};
  for (int which = CONDITION; which <= SEQUENCES; which++) {
    SEXP tensors = setting(request, which);
    for (int i = 0; which != MEMBERS && i < Rf_length(tensors); i++) {
      place_vote(&voted, tensor_in(VECTOR_ELT(tensors, i)));
    }
  }
  return place_settle(voted);
}

// A carry takes other values later, so what is known of its first does not hold for it.
static SEXP parameter_handle(Tensor *parameter, const Tensor *like, bool is_carry) {
  must(parameter);
  parameter->traits = like->traits & (is_carry ? TRAIT_ARGUMENT : TRAIT_ARGUMENT | TRAIT_ROUNDED);
  if (!is_carry) parameter->index_limit = like->index_limit;
  return handle_sharing(parameter);
}

// The carries, the sequences and the turn, as the body sees them.
static SEXP body_call(const Request *request) {
  SEXP carries = PROTECT(Rf_shallow_duplicate(setting(request, CARRIES)));
  SEXP sequences = PROTECT(Rf_shallow_duplicate(setting(request, SEQUENCES)));
  for (int i = 0; i < Rf_length(carries); i++) {
    Tensor *first = tensor_in(VECTOR_ELT(carries, i));
    Tensor *carry = loop_carry(request->loop, first, (int64_t)REAL(setting(request, MEMBERS))[i]);
    SET_VECTOR_ELT(carries, i, parameter_handle(carry, first, true));
  }
  for (int i = 0; i < Rf_length(sequences); i++) {
    Tensor *all = tensor_in(VECTOR_ELT(sequences, i));
    SET_VECTOR_ELT(sequences, i, parameter_handle(loop_sequence(request->loop, all), all, false));
  }
  Tensor *turn = Rf_asLogical(setting(request, WANTS_TURN)) ? loop_turn(request->loop) : NULL;
  must(turn || !Rf_asLogical(setting(request, WANTS_TURN)));
  if (turn) {
    turn->index_limit = (int)smaller((int64_t)Rf_asReal(setting(request, TURNS)), INT32_MAX);
  }
  SEXP call = Rf_lang4(request->function, carries, sequences,
                       PROTECT(turn ? handle_sharing(turn) : R_NilValue));
  UNPROTECT(3);
  return call;
}

static void end_scopes(Request *request) {
  if (request->has_tape) pop_tape_objects();
  if (request->has_probes) {
    probes_lift();
    probes_close();
  }
  request->has_tape = request->has_probes = false;
}

// The handles of the operands that get a gradient are held only by the body's tape, which ends
// here.
static void close_body(Request *request, SEXP values) {
  Tensor **tensors = (Tensor **)(void *)R_alloc((size_t)Rf_length(values) + 1, sizeof(Tensor *));
  for (int i = 0; i < Rf_length(values); i++) tensors[i] = tensor_in(VECTOR_ELT(values, i));
  must(loop_close(request->loop, tensors, Rf_length(values)));
  PROTECT(tape_objects());
  end_scopes(request);
  const Tensor *operand;
  for (int i = 0; (operand = loop_differentiable_operand(request->loop, i)); i++) {
    if (tape_is_recording() && operand->owner) keep_for_tape(operand->owner);
  }
  UNPROTECT(1);
}

static void fill_own_inputs(void) {
  if (!fill_variables(wiring)) {
    stop(FAILURE_ARGUMENT, "a setting or a count has a value that cannot be used");
  }
  for (int i = 0; i < wiring->keys.count; i++) {
    const Tensor *key = tensor_in(wiring->keys.items[i].handle);
    double words[2];
    GetRNGstate();
    draw_key(words);
    PutRNGstate();
    dtype_convert(key->storage.host, key->dtype, words, DTYPE_F64, 2);
  }
}

// A loop that runs by itself is waited for only if the host shares memory with it.
static SEXP finish_alone(const Request *request, Place place) {
  Wiring *wired = wiring;
  const Reports *reports = loop_reports(request->loop);
  wiring_close();
  if (wired->variables.count + wired->keys.count + reports->count == 0) return R_NilValue;
  must(queue_flush() && (!place.device->wait || place.device->wait(place.device)));
  finish_run(wired);
  return read_reports(wired, reports);
}

static SEXP run_loop(const Request *request, SEXP values, Place place) {
  int count = Rf_length(values);
  SEXP results = PROTECT(Rf_allocVector(VECSXP, count));
  Tensor **tensors = (Tensor **)(void *)R_alloc((size_t)count + 1, sizeof(Tensor *));
  for (int i = 0; i < count; i++) {
    Shape shape = loop_result_shape(request->loop, i);
    SEXP result = SET_VECTOR_ELT(
        results, i, handle_for_result(place, &shape, loop_result_label(request->loop, i)));
    tensors[i] = tensor_in(result);
    tensors[i]->is_bool = tensor_in(VECTOR_ELT(values, i))->is_bool;
    tensors[i]->traits = tensor_in(VECTOR_ELT(values, i))->traits & TRAIT_ARGUMENT;
    if (tape_is_recording()) keep_for_tape(result);
  }
  if (request->pointer) fill_own_inputs();
  must(loop_run(request->loop, tensors));
  for (int i = 0; i < count; i++) handle_changed(VECTOR_ELT(results, i));
  if (request->pointer) raise_warnings(finish_alone(request, place));
  UNPROTECT(1);
  return results;
}

static SEXP build(void *data) {
  Request *request = data;
  Place place = place_of(request);
  bool is_branch = Rf_length(setting(request, CONDITION)) > 0;
  Tensor *condition = is_branch ? tensor_in(VECTOR_ELT(setting(request, CONDITION), 0)) : NULL;
  request->loop = loop_open(place, (int64_t)Rf_asReal(setting(request, TURNS)),
                            Rf_asLogical(setting(request, IS_REVERSED)), condition);
  must(request->loop);
  if (Rf_asLogical(setting(request, ENDS_EARLY))) loop_may_end_early(request->loop);
  push_tape_objects(is_branch);
  probes_open();
  request->has_tape = request->has_probes = true;
  probes_reach(setting(request, WATCHED));
  SEXP values = PROTECT(Rf_eval(PROTECT(body_call(request)), request->frame));
  if (values == R_NilValue) {
    UNPROTECT(2);
    return values;
  }
  probes_lift();
  SEXP assigned = PROTECT(probes_examine(is_branch));
  close_body(request, values);
  SEXP results = Rf_list2(PROTECT(run_loop(request, values, place)), assigned);
  UNPROTECT(4);
  return results;
}

static void end_loop(void *data) {
  Request *request = data;
  end_scopes(request);
  loop_free(request->loop);
  if (!request->pointer) return;
  wiring_close();
  wiring_free(request->pointer);
}

// `function` gives the next carries and then what to keep of each turn, as one list; or NULL, to
// give the loop up. The result is a tensor for each of those, and what the code has assigned to.
SEXP ffi_loop(SEXP function, SEXP settings, SEXP frame) {
  follow_fast_option();
  Request request = {function, settings, frame, .pointer = is_building() ? NULL : wiring_open()};
  PROTECT(request.pointer ? request.pointer : R_NilValue);
  SEXP results = R_ExecWithCleanup(build, &request, end_loop, &request);
  UNPROTECT(1);
  return results;
}

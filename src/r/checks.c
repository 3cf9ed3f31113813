// Checks on the values of tensors, in R's words. Where the host has the values it looks at them at
// once. In a builder it adds a check to the program, and the same words are raised after a run.
#include <math.h>

#include "r/wiring.h"

#include <R_ext/Utils.h>

// ---- The words ----

static const char *norm_problem(double norm) { return isnan(norm) ? "NaN" : "infinite"; }

static _Noreturn void stop_at(const Site *site, double value, const char *where) {
  if (site->kind == SITE_MESSAGES) {
    call_package("stop_at_run_time",
                 PROTECT(Rf_list2(site->messages, PROTECT(Rf_ScalarReal(value)))),
                 PROTECT(Rf_mkString(where)));
  }
  if (site->kind == SITE_MESSAGE) {
    stop_after(site->opening, FAILURE_ARGUMENT, "%s%s", site->message, where);
  } else if (site->kind == SITE_FAULT) {
    stop_after(site->opening, FAILURE_ARGUMENT, "the result has %s%s",
               isnan(value) ? "NaN"
               : value > 0  ? "Inf"
                            : "-Inf",
               where);
  } else if (site->kind == SITE_NORM) {
    stop_after(
        site->opening, FAILURE_ARGUMENT,
        "the gradients' norm is %s%s, so the update was not applied; check_grad_anomaly() shows "
        "their sizes",
        norm_problem(value), where);
  } else if (isnan(value)) {
    stop_after(site->opening, FAILURE_ARGUMENT, "contains NA%s", where);
  } else if (value != floor(value)) {
    stop_after(site->opening, FAILURE_ARGUMENT, "must be whole numbers, not %.15g%s", value, where);
  }
  stop_after(site->opening, FAILURE_ARGUMENT,
             "%.15g%s is out of range 0..%.0f (indices count from 0)", value, where,
             (double)site->limit - 1);
}

static SEXP warning_of(const char *kind, const char *message) {
  SEXP warning = PROTECT(Rf_mkString(message));
  Rf_setAttrib(warning, R_NamesSymbol, PROTECT(Rf_mkString(kind)));
  UNPROTECT(2);
  return warning;
}

static SEXP warning_of_clamping(Wiring *wired, const Site *site, double value) {
  if (wired->has_warned_of_clamping) return R_NilValue;
  wired->has_warned_of_clamping = true;
  char message[256];
  snprintf(message, sizeof message,
           "%s %.15g is out of range or not whole, so it is clamped to 0..%.0f (indices count "
           "from 0)",
           site->opening, value, (double)site->limit - 1);
  return warning_of("clamped", message);
}

// `norms` has one for each member.
static SEXP warning_of_members(const char *start, const double *norms, int64_t count) {
  char members[128] = "", message[320];
  for (int64_t i = 0; i < count; i++) {
    size_t used = strlen(members);
    if (!isfinite(norms[i])) {
      snprintf(members + used, sizeof members - used, "%s%.0f", used ? ", " : "", (double)i + 1);
    }
  }
  snprintf(message, sizeof message,
           "%s the gradients' norm of member %s is NaN or infinite, so it skips its step", start,
           members);
  return *members ? warning_of("diverged", message) : R_NilValue;
}

void raise_warnings(SEXP warnings) {
  PROTECT(warnings);
  for (SEXP rest = warnings; rest != R_NilValue; rest = CDR(rest)) {
    if (CAR(rest) != R_NilValue) {
      call_package("warn_engine", CAR(rest), Rf_getAttrib(CAR(rest), R_NamesSymbol));
    }
  }
  UNPROTECT(1);
}

// ---- Checking ----

static int add_site(Site site) {
  must(ARRAY_APPEND(wiring->sites, site));
  return wiring->sites.count;
}

static void add_check(CheckKind kind, Site site, Call *is_bad, Tensor *found) {
  int number = add_site(site);
  is_bad->name = "check";
  Tensor *bad = call_op(is_bad);
  bool done = bad && check_add(kind, number, bad, (Operand){found, 0});
  tensor_release(bad);
  must(done);
}

static bool has_values(const Tensor *tensor) {
  return tensor->storage.device->is_host && tensor->state == TENSOR_READY &&
         (!is_building() || (tensor->traits & TRAIT_CONSTANT));
}

// NA comes first, then a fraction.
static bool find_in(const Tensor *indices, const void *data, int64_t limit, double *value) {
  int worst = 0;
  int64_t count = shape_count(&indices->shape);
  if (indices->dtype == DTYPE_F32 && cpu_are_surely_indices(data, count, limit)) return false;
  for (int64_t i = 0; i < count; i++) {
    double index = dtype_load(data, indices->dtype, i);
    if (index >= 0 && index < (double)limit && index == (double)(int64_t)index) continue;
    int badness = isnan(index) ? 3 : index != floor(index) ? 2 : 1;
    if (badness <= worst) continue;
    worst = badness;
    *value = index;
  }
  return worst > 0;
}

bool find_bad_index(const Tensor *indices, int64_t limit, double *value) {
  return has_values(indices) && find_in(indices, indices->storage.host, limit, value);
}

// The host checks a recording's argument itself, which costs the device nothing.
static int argument_position(const Tensor *tensor) {
  for (int i = 0; !builder->outer && wiring->recording && i < wiring->input_count; i++) {
    if (recording_input(wiring->recording, i) == tensor) return i;
  }
  return NONE;
}

void check_indices(Tensor *indices, const char *name, int64_t limit, bool clamps) {
  double value;
  if (find_bad_index(indices, limit, &value)) {
    stop_at(&(Site){SITE_INDEX, opening(name), .limit = limit}, value, "");
  }
  bool is_sound =
      has_values(indices) || (indices->index_limit > 0 && indices->index_limit <= limit);
  if (!is_building() || is_listing() || is_sound ||
      (clamps && !(indices->traits & TRAIT_ARGUMENT))) {
    return;
  }
  Site site = {clamps ? SITE_CLAMPED_INDEX : SITE_INDEX,
               opening(name),
               NULL,
               limit,
               argument_position(indices),
               NULL};
  if (site.argument != NONE) {
    add_site(site);
    return;
  }
  add_check(clamps ? CHECK_NOTES : CHECK_STOPS, site,
            &(Call){OP_IS_NO_INDEX, (Operand[]){{indices, 0}, {NULL, (double)limit}}, .count = 2},
            indices);
}

void check_norm(Tensor *norm) {
  if (is_building()) {
    Site site = {SITE_NORM, opening(NULL), .argument = NONE};
    add_check(norm->shape.members > 1 ? CHECK_NOTES_MEMBERS : CHECK_STOPS, site,
              &(Call){OP_IS_FAULT, &(Operand){norm, 0}, .count = 1}, norm);
    return;
  }
  const double *norms = REAL_RO(PROTECT(matrix_of(norm)));
  int64_t members = norm->shape.members, first = 0;
  while (first < members && isfinite(norms[first])) first++;
  if (first < members) {
    Site site = {SITE_NORM, .opening = opening(NULL)};
    if (members == 1) stop_at(&site, *norms, "");
    raise_warnings(Rf_cons(warning_of_members(site.opening, norms, members), R_NilValue));
  }
  UNPROTECT(1);
}

void check_result(Tensor *result, const Operand *operands, int count) {
  if (!modes.check_mode || !tape_is_own() || is_listing()) return;
  Operand *all = (Operand *)(void *)R_alloc((size_t)count + 1, sizeof(Operand));
  all[0] = (Operand){result, 0};
  for (int i = 0; i < count; i++) all[i + 1] = operands[i];
  Call is_fault = {OP_IS_FAULT, all, count + 1, .name = "check"};
  if (is_building()) {
    add_check(CHECK_STOPS, (Site){SITE_FAULT, opening(NULL), .argument = NONE}, &is_fault, result);
    return;
  }
  SEXP handle = PROTECT(handle_to_come());
  Tensor *faults = call_op(&is_fault);
  must(faults);
  handle_attach(handle, faults);
  const double *are_bad = REAL_RO(PROTECT(matrix_of(faults)));
  for (int64_t i = 0; i < shape_count(&faults->shape); i++) {
    if (are_bad[i] != 0) {
      double value = REAL_RO(matrix_of(result))[i];
      stop_at(&(Site){SITE_FAULT, .opening = opening(NULL)}, value, "");
    }
  }
  UNPROTECT(2);
}

// In a builder: the program stops where `is_bad` is not 0.
SEXP ffi_stop_where(SEXP is_bad, SEXP message) {
  Site site = {SITE_MESSAGE, opening(NULL), CHAR(kept_for_wiring(STRING_ELT(message, 0))),
               .argument = NONE};
  must(check_add(CHECK_STOPS, add_site(site), as_tensor(is_bad, "the condition"),
                 (Operand){NULL, 0}));
  return R_NilValue;
}

// The same where `fault` is not 0, with that one of the `messages`, counted from 1.
SEXP ffi_stop_at_fault(SEXP fault, SEXP messages) {
  Site site = {SITE_MESSAGES, "", .argument = NONE, .messages = kept_for_wiring(messages)};
  Operand operands[] = {{as_tensor(fault, "the fault"), 0}, {NULL, 0}};
  add_check(CHECK_STOPS, site, &(Call){OP_GREATER, operands, .count = 2}, operands[0].tensor);
  return R_NilValue;
}

// ---- Around a run ----

// A GPU's copy is not read back: each element would cross the bus alone, in about a microsecond.
static const void *readable_values(const Tensor *input, SEXP given) {
  if (input->storage.device->is_host) return input->storage.host;
  void *copy = R_alloc(tensor_bytes(input), 1);
  copy_numeric(copy, input->dtype, given);
  return copy;
}

SEXP check_arguments(Wiring *wired, SEXP inputs) {
  SEXP warning = R_NilValue;
  for (const Site *site = wired->sites.items; site < wired->sites.items + wired->sites.count;
       site++) {
    if (site->argument == NONE) continue;
    const Tensor *input = recording_input(wired->recording, site->argument);
    const void *data = readable_values(input, VECTOR_ELT(inputs, site->argument));
    double value;
    if (!find_in(input, data, site->limit, &value)) continue;
    if (site->kind == SITE_INDEX) stop_at(site, value, "");
    if (warning == R_NilValue) warning = warning_of_clamping(wired, site, value);
  }
  return warning;
}

static _Noreturn void stop_for_report(const Wiring *wired, const Report *report) {
  int site = (int)report_part(report, REPORT_SITE, 0);
  if (site == INTERRUPTED) stop(FAILURE_INTERRUPT, "the loop was interrupted");
  double member = report_part(report, REPORT_MEMBER, 0), turn = report_part(report, REPORT_TURN, 0);
  char where[96] = "";
  if (member != NONE) snprintf(where, sizeof where, " in member %.0f", member + 1);
  if (turn != NONE && wired->sites.items[site - 1].kind != SITE_MESSAGES) {
    snprintf(where + strlen(where), sizeof where - strlen(where), " in turn %.0f", turn + 1);
  }
  stop_at(&wired->sites.items[site - 1], report_part(report, REPORT_VALUE, 0), where);
}

static SEXP warning_for_report(Wiring *wired, const Report *report) {
  int64_t members = report->parts[REPORT_SITE]->shape.members, first = 0;
  while (first < members && report_part(report, REPORT_SITE, first) == 0) first++;
  if (first == members) return R_NilValue;
  if (report->kind == CHECK_STOPS) stop_for_report(wired, report);
  const Site *site = &wired->sites.items[(int)report_part(report, REPORT_SITE, first) - 1];
  if (report->kind == CHECK_NOTES) {
    return warning_of_clamping(wired, site, report_part(report, REPORT_VALUE, 0));
  }
  double *norms = (double *)(void *)R_alloc((size_t)members, sizeof(double));
  for (int64_t i = 0; i < members; i++) {
    norms[i] = report_part(report, REPORT_SITE, i) == 0 ? 0 : NAN;
  }
  return warning_of_members(site->opening, norms, members);
}

SEXP read_reports(Wiring *wired, const Reports *reports) {
  SEXP warnings = R_NilValue;
  for (int i = 0; i < reports->count; i++) {
    PROTECT(warnings);
    SEXP warning = warning_for_report(wired, &reports->items[i]);
    if (warning != R_NilValue) warnings = Rf_cons(warning, warnings);
    UNPROTECT(1);
  }
  return warnings;
}

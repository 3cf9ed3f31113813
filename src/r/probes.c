// Finding out what R code reads and assigns while it is recorded.
//
// R has no hook for that. So each variable and field that the code can reach is replaced, for the
// time, by a probe: a promise that notes being read and gives the value. A probe that is read lays
// more, in whatever its value leads to. One that is gone at the end has been assigned to.
#include "r/wiring.h"

typedef struct {
  SEXP environment, symbol;
  SEXP from;     // for a variable, the scope in which it was looked up
  SEXP original; // a value, or the promise of an argument
  SEXP promise;  // NULL once it has been lifted
  SEXP stand_in; // what reading it gives instead; NULL for an error. See probes_replace()
  int level;
  enum { IS_VARIABLE, IS_FIELD, IS_PRIVATE } kind; // the last belongs to one of our own closures
  bool was_read, was_assigned, is_replaced;
  bool was_left_alone; // it was still there when it was lifted
  bool is_conditional; // it was assigned in a loop or a branch
  bool is_trap;        // ... and R's value is wrong wherever that is not taken
} Probe;

// An environment whose names have been listed, so that new ones show.
typedef struct {
  SEXP environment;
  int level, name_count;
  bool is_scope;
} Listed;

static ARRAY(Probe) probes;
static ARRAY(Listed) listed;
static IndexMap probe_of, level_of; // by binding; by closure, list or environment that was reached
static int level;                   // 0 while nothing is watched
static SEXP kept;                   // a cell for the R objects that all this needs

static SEXP keep(SEXP object) {
  SETCAR(kept, Rf_cons(object, CAR(kept)));
  return object;
}

static uint64_t key_of(SEXP environment, SEXP symbol) {
  return hash_bytes(0, (SEXP[]){environment, symbol}, 2 * sizeof(SEXP));
}

static Probe *probe_at(SEXP environment, SEXP symbol) {
  int found = index_map_get(&probe_of, key_of(environment, symbol));
  return found != NONE && probes.items[found].promise ? &probes.items[found] : NULL;
}

static SEXP value_of(SEXP binding) {
  return TYPEOF(binding) == PROMSXP ? Rf_eval(binding, R_BaseEnv) : binding;
}

static bool is_in_place(const Probe *probe) {
  return binding_of(probe->environment, probe->symbol) == probe->promise;
}

// ---- Laying probes ----

static void arm(int index) {
  static SEXP delayed_assign, dot_call, routine;
  if (!routine) {
    delayed_assign = Rf_install("delayedAssign");
    dot_call = Rf_install(".Call");
    routine = Rf_install("ffi_read_probe");
  }
  Probe *probe = &probes.items[index];
  SEXP reading = PROTECT(Rf_lang3(dot_call, routine, PROTECT(Rf_ScalarInteger(index))));
  SEXP name = PROTECT(Rf_ScalarString(PRINTNAME(probe->symbol)));
  Rf_eval(PROTECT(Rf_lang5(delayed_assign, name, reading, package_namespace(), probe->environment)),
          R_BaseEnv);
  probe->promise = keep(binding_of(probe->environment, probe->symbol));
  UNPROTECT(4);
}

static Probe *lay(Probe probe) {
  int index = probes.count;
  keep(probe.environment);
  keep(probe.original);
  must(ARRAY_APPEND(probes, probe) &&
       index_map_set(&probe_of, key_of(probe.environment, probe.symbol), index));
  arm(index);
  return &probes.items[index];
}

static bool is_missing(SEXP environment, SEXP symbol) {
  SEXP call = PROTECT(Rf_lang2(Rf_findFun(Rf_install("missing"), R_BaseEnv), symbol));
  bool result = Rf_asLogical(Rf_eval(call, environment)) == TRUE;
  UNPROTECT(1);
  return result;
}

// As a name that a package's function has in that package, and so cannot come to mean another.
static bool is_own_name(SEXP symbol, SEXP value) {
  if (TYPEOF(value) != CLOSXP) return false;
  SEXP home = closure_environment(value);
  return R_IsNamespaceEnv(home) && R_existsVarInFrame(home, symbol) &&
         Rf_eval(symbol, home) == value;
}

// Gives whether this is the first time, on any level that is still open.
static bool is_new(SEXP object, int at) {
  int known = index_map_get(&level_of, (uintptr_t)object);
  if (known != NONE && known <= at) return false;
  must(index_map_set(&level_of, (uintptr_t)keep(object), at));
  if (at > 1) must(ARRAY_APPEND(listed, ((Listed){object, at, NONE, false})));
  return true;
}

// Values that are still to be followed.
typedef struct {
  SEXP cell;
  int level;
} Frontier;

static void put(const Frontier *frontier, SEXP value) {
  if (TYPEOF(value) == CLOSXP || TYPEOF(value) == ENVSXP || TYPEOF(value) == VECSXP) {
    SETCAR(frontier->cell, Rf_cons(value, CAR(frontier->cell)));
  }
}

// Assigning to an argument makes missing() false, so one that took its default gets no probe. If
// the code names it, it counts as read.
static void note_default(const Frontier *frontier, Probe probe) {
  int failed = 0;
  SEXP value = probe.kind != IS_PRIVATE && guards_know_name(probe.symbol)
                   ? R_tryEvalSilent(probe.symbol, probe.environment, &failed)
                   : NULL;
  if (!value || failed) return;
  put(frontier, value);
  if (frontier->level == 1) guard_add(probe.from, probe.symbol, value, true);
}

static void lay_in_binding(const Frontier *frontier, Probe probe) {
  SEXP environment = probe.environment, symbol = probe.symbol;
  if (symbol == R_DotsSymbol || symbol == Rf_install(".Random.seed") ||
      symbol == Rf_install("*tmp*")) {
    return;
  }
  Probe *known = probe_at(environment, symbol);
  if (known && known->level > probe.level) known->level = probe.level;
  if (known) return;
  if (R_BindingIsActive(symbol, environment)) {
    put(frontier, R_ActiveBindingFunction(symbol, environment));
    return;
  }
  // Where a nearer variable hides this one, only other code can read it.
  for (SEXP scope = probe.from; scope && scope != environment; scope = parent_environment(scope)) {
    if (R_existsVarInFrame(scope, symbol)) probe.from = environment;
  }
  probe.original = binding_of(environment, symbol);
  if (probe.original == R_MissingArg || is_own_name(symbol, probe.original)) return;
  if (TYPEOF(probe.original) == PROMSXP && environment != R_GlobalEnv &&
      is_missing(environment, symbol)) {
    note_default(frontier, probe);
  } else if (R_BindingIsLocked(symbol, environment)) {
    if (probe.kind == IS_FIELD || guards_know_name(symbol)) put(frontier, value_of(probe.original));
  } else {
    lay(probe);
  }
}

static void lay_in(const Frontier *frontier, Probe pattern) {
  if (!is_new(pattern.environment, frontier->level)) return;
  SEXP names = PROTECT(R_lsInternal3(pattern.environment, TRUE, FALSE));
  bool may_grow =
      pattern.kind != IS_PRIVATE && !R_existsVarInFrame(pattern.environment, Rf_install("*tmp*"));
  if (may_grow) {
    must(ARRAY_APPEND(listed, ((Listed){pattern.environment, frontier->level, Rf_length(names),
                                        pattern.kind == IS_VARIABLE})));
  }
  keep(names);
  pattern.level = frontier->level;
  for (int i = 0; i < Rf_length(names); i++) {
    pattern.symbol = Rf_installChar(STRING_ELT(names, i));
    lay_in_binding(frontier, pattern);
  }
  UNPROTECT(1);
}

static bool is_library(SEXP environment) {
  return environment == R_BaseEnv || environment == R_EmptyEnv || R_IsNamespaceEnv(environment) ||
         R_IsPackageEnv(environment);
}

// A package's own functions and constants cannot change, but an environment among them can.
static void reach_into_namespace(const Frontier *frontier, SEXP home, SEXP code) {
  if (home == package_namespace() || home == R_BaseNamespace || !R_IsNamespaceEnv(home)) return;
  SEXP names = PROTECT(call_package("names_in_code", code, R_NilValue));
  for (int i = 0; i < Rf_length(names); i++) {
    SEXP symbol = Rf_installChar(STRING_ELT(names, i));
    if (R_existsVarInFrame(home, symbol)) put(frontier, Rf_eval(symbol, home));
  }
  UNPROTECT(1);
}

static void reach_scope(const Frontier *frontier, SEXP from) {
  for (SEXP scope = from; !is_library(scope); scope = parent_environment(scope)) {
    lay_in(frontier, (Probe){.environment = scope, .from = from, .kind = IS_VARIABLE});
    if (scope == R_GlobalEnv) return;
  }
}

// Of our own closures only a method has state that matters, in its object `self`.
static void reach_closure(const Frontier *frontier, SEXP closure) {
  SEXP home = closure_environment(closure), self = Rf_install("self"), top = home;
  while (!is_library(top) && top != R_GlobalEnv &&
         !R_existsVarInFrame(top, Rf_install(".packageName"))) {
    top = parent_environment(top);
  }
  if (top == package_namespace() && (home == top || parent_environment(home) == top)) {
    if (home == top || !R_existsVarInFrame(home, self)) return;
    lay_in(frontier, (Probe){.environment = home, .kind = IS_PRIVATE});
  } else if (top != R_BaseNamespace || home != top) {
    guards_read_code(closure);
    reach_scope(frontier, home);
    reach_into_namespace(frontier, top, closure);
  }
}

static void reach(SEXP value, int at) {
  Frontier frontier = {PROTECT(Rf_cons(R_NilValue, R_NilValue)), at};
  put(&frontier, value);
  while (CAR(frontier.cell) != R_NilValue) {
    value = PROTECT(CAAR(frontier.cell));
    SETCAR(frontier.cell, CDAR(frontier.cell));
    if (TYPEOF(value) == ENVSXP) {
      if (!is_library(value)) {
        lay_in(&frontier, (Probe){.environment = value,
                                  .from = value,
                                  .kind = value == R_GlobalEnv ? IS_VARIABLE : IS_FIELD});
      }
    } else if (TYPEOF(value) == CLOSXP) {
      if (is_new(value, at)) reach_closure(&frontier, value);
    } else if (is_new(value, at)) {
      for (R_xlen_t i = 0; i < XLENGTH(value); i++) put(&frontier, VECTOR_ELT(value, i));
    }
    UNPROTECT(1);
  }
  UNPROTECT(1);
}

void probes_open(void) {
  if (!kept) R_PreserveObject(kept = Rf_cons(R_NilValue, R_NilValue));
  for (Probe *probe = probes.items; probe < probes.items + probes.count; probe++) {
    probe->was_assigned = probe->promise && probe->kind == IS_FIELD && !is_in_place(probe);
  }
  level++;
}

void probes_reach(SEXP value) {
  if (TYPEOF(value) != ENVSXP) {
    reach(value, level);
    return;
  }
  Frontier frontier = {PROTECT(Rf_cons(R_NilValue, R_NilValue)), level};
  reach_scope(&frontier, value);
  for (SEXP rest = CAR(frontier.cell); rest != R_NilValue; rest = CDR(rest)) {
    reach(CAR(rest), level);
  }
  UNPROTECT(1);
}

void watch(SEXP value) {
  if (level > 0) reach(value, 1);
}

// `frames` have begun since the recording did, so their variables are its own.
SEXP ffi_watch(SEXP value, SEXP frames) {
  int first = listed.count;
  for (int i = 0; level > 0 && i < Rf_length(frames); i++) {
    SEXP frame = VECTOR_ELT(frames, i);
    must(ARRAY_APPEND(listed,
                      ((Listed){frame, index_map_get(&level_of, (uintptr_t)frame), NONE, false})) &&
         index_map_set(&level_of, (uintptr_t)frame, 1));
  }
  int end = listed.count;
  watch(value);
  for (Listed *frame = listed.items + first; frame < listed.items + end; frame++) {
    index_map_set(&level_of, (uintptr_t)frame->environment, frame->level);
    frame->level = 0;
  }
  return value;
}

// A name that comes from a library has no probe, but a variable may yet come to hide it.
SEXP ffi_guard_library_name(SEXP from, SEXP symbol) {
  SEXP scope = from;
  while (!is_library(scope) && !R_existsVarInFrame(scope, symbol)) {
    scope = parent_environment(scope);
  }
  if (level > 0 && scope != from && is_library(scope)) {
    guard_add(from, symbol, Rf_eval(symbol, from), true);
  }
  return R_NilValue;
}

// ---- Reading them ----

SEXP ffi_read_probe(SEXP position) {
  int index = Rf_asInteger(position);
  if (index >= probes.count) {
    stop(FAILURE_CAPTURE, "a variable was read after its recording had ended");
  }
  Probe probe = probes.items[index];
  const char *name = CHAR(PRINTNAME(probe.symbol));
  if (probe.is_trap) {
    stop(FAILURE_CAPTURE,
         "%s was assigned in a branch of ag_when(), which R cannot do for some runs only; have the "
         "branch give the value instead",
         name);
  }
  if (probe.is_replaced && !probe.stand_in) {
    stop(FAILURE_CAPTURE, "$%s changes while the program runs, so its value is outside the graph",
         name);
  }
  if (probe.is_replaced) return probe.stand_in;
  probes.items[index].was_read = true;
  SEXP value = PROTECT(value_of(probe.original));
  reach(value, probe.level);
  UNPROTECT(1);
  return value;
}

SEXP probes_peek(SEXP object, SEXP symbol, bool *was_assigned) {
  const Probe *probe = probe_at(object, symbol);
  *was_assigned = probe && !is_in_place(probe);
  return probe && !*was_assigned ? value_of(probe->original) : Rf_eval(symbol, object);
}

bool probes_replace(SEXP object, SEXP symbol, SEXP stand_in) {
  Probe *probe = probe_at(object, symbol);
  if (!probe) {
    probe = lay((Probe){object, symbol, object, binding_of(object, symbol), .kind = IS_FIELD});
  }
  if (probe->is_replaced) return false;
  probe->level = 1;
  probe->is_replaced = true;
  probe->stand_in = stand_in;
  if (probe->was_read) arm((int)(probe - probes.items)); // a promise is evaluated only once
  return probe->was_read;
}

// ---- Lifting them ----

static bool holds_tensor(SEXP value) {
  for (R_xlen_t i = 0; TYPEOF(value) == VECSXP && i < XLENGTH(value); i++) {
    if (is_tensor(VECTOR_ELT(value, i))) return true;
  }
  return is_tensor(value);
}

// How R's report_assignments() should take a change, or NULL if a replay does just as a call would.
static const char *concern_of(const Probe *probe, SEXP value) {
  if (probe->was_read && holds_tensor(value)) return "tensor";
  if (probe->kind == IS_VARIABLE || probe->is_conditional || level > 1) return "assigned";
  if (probe->was_read && Rf_inherits(probe->environment, "ag_layer")) return "setting";
  return probe->was_read || holds_tensor(value) || probe->is_replaced ? "assigned" : NULL;
}

static void report(SEXP found, SEXP symbol, const char *concern) {
  SETCAR(found, Rf_cons(PROTECT(Rf_mkString(concern)), CAR(found)));
  SET_TAG(CAR(found), symbol);
  UNPROTECT(1);
}

// A branch is evaluated in its caller's frame, whose variables it may use for its own work. R's
// value of one is wrong only if it is read afterwards.
static void examine(int index, SEXP found, bool is_branch) {
  Probe probe = probes.items[index];
  bool was_assigned = !probe.was_left_alone;
  if (probe.is_trap || !(was_assigned || probe.was_read) ||
      !R_existsVarInFrame(probe.environment, probe.symbol)) {
    return;
  }
  SEXP value = PROTECT(Rf_eval(probe.symbol, probe.environment));
  bool is_unread_promise = TYPEOF(probe.original) == PROMSXP && !probe.was_read;
  bool has_changed =
      was_assigned && (is_unread_promise || !is_same_value(value, value_of(probe.original)));
  const char *concern = has_changed ? concern_of(&probe, value) : NULL;
  if (is_branch && probe.kind == IS_VARIABLE && concern) {
    concern = Rf_isVectorAtomic(value) && level == 1 ? "assigned" : NULL;
    if (Rf_isVectorAtomic(value) && level > 1) {
      lay((Probe){probe.environment, probe.symbol, probe.from, value, .level = 1, .is_trap = true});
    }
  }
  if (concern) report(found, probe.symbol, concern);
  if (concern && strcmp(concern, "tensor") == 0) {
    Rf_defineVar(probe.symbol, probe.original, probe.environment);
  }
  if (level == 1 && probe.kind != IS_PRIVATE) {
    guard_add(probe.from, probe.symbol, value, probe.kind == IS_VARIABLE);
  }
  UNPROTECT(1);
}

static void report_new_names(const Listed *known, SEXP found) {
  SEXP names = PROTECT(R_lsInternal3(known->environment, TRUE, FALSE));
  for (int i = 0; Rf_length(names) > known->name_count && i < Rf_length(names); i++) {
    SEXP symbol = Rf_installChar(STRING_ELT(names, i));
    bool is_known = index_map_get(&probe_of, key_of(known->environment, symbol)) != NONE;
    if (is_known || CHAR(PRINTNAME(symbol))[0] == '.' ||
        R_BindingIsActive(symbol, known->environment) ||
        R_BindingIsLocked(symbol, known->environment)) {
      continue;
    }
    SEXP value = binding_of(known->environment, symbol);
    if (TYPEOF(value) == PROMSXP || value == R_MissingArg || is_own_name(symbol, value)) continue;
    if (known->is_scope || holds_tensor(value)) report(found, symbol, "assigned");
  }
  UNPROTECT(1);
}

static void forget_all(void) {
  probes.count = listed.count = 0;
  index_map_free(&probe_of);
  index_map_free(&level_of);
  memory_free(probes.items);
  memory_free(listed.items);
  memset(&probes, 0, sizeof probes);
  memset(&listed, 0, sizeof listed);
  guards_forget_code();
  SETCAR(kept, R_NilValue);
}

void probes_lift(void) {
  for (Probe *probe = probes.items; probe < probes.items + probes.count; probe++) {
    if (!probe->promise) continue;
    if (probe->level < level) {
      probe->is_conditional |=
          probe->kind == IS_FIELD && !probe->was_assigned && !is_in_place(probe);
    } else if (is_in_place(probe)) {
      Rf_defineVar(probe->symbol, probe->original, probe->environment);
      probe->was_left_alone = true;
    }
  }
}

SEXP probes_examine(bool is_branch) {
  SEXP found = PROTECT(Rf_cons(R_NilValue, R_NilValue));
  for (int i = 0, count = probes.count; i < count; i++) {
    if (probes.items[i].promise && probes.items[i].level == level) {
      probes.items[i].promise = NULL;
      examine(i, found, is_branch);
    }
  }
  for (int i = 0; i < listed.count; i++) {
    const Listed *known = &listed.items[i];
    if (known->level == level && known->name_count != NONE && !(is_branch && known->is_scope)) {
      report_new_names(known, found);
    }
  }
  UNPROTECT(1);
  return CAR(found);
}

void probes_close(void) {
  for (int i = 0; i < probes.count; i++) {
    if (probes.items[i].level == level) probes.items[i].promise = NULL;
  }
  for (Listed *known = listed.items; known < listed.items + listed.count; known++) {
    if (known->level != level) continue;
    if (index_map_get(&level_of, (uintptr_t)known->environment) == level) {
      index_map_set(&level_of, (uintptr_t)known->environment, NONE);
    }
    known->level = 0;
  }
  if (--level == 0) forget_all();
}

// Guards: the values from R that a recording rests on, which are compared before each replay.
#include "r/wiring.h"

// For each name in the code that has been read so far, the ways in which it is used.
enum { AS_WHOLE = 1, AS_LIST = 2, AS_ELEMENT = 4 };
static IndexMap uses_of;
static ARRAY(SEXP) elements; // the names that are used AS_ELEMENT

static int uses(SEXP symbol) { return (int)larger(index_map_get(&uses_of, (uintptr_t)symbol), 0); }

bool guards_know_name(SEXP symbol) { return (uses(symbol) & (AS_WHOLE | AS_LIST)) != 0; }

void guards_forget_code(void) {
  index_map_free(&uses_of);
  memory_free((void *)elements.items);
  memset(&elements, 0, sizeof elements);
}

static void note_use(SEXP name, int use) {
  if (TYPEOF(name) == STRSXP && XLENGTH(name) == 1 && LENGTH(STRING_ELT(name, 0)) > 0 &&
      LENGTH(STRING_ELT(name, 0)) < 256) {
    name = Rf_installChar(STRING_ELT(name, 0));
  }
  if (TYPEOF(name) != SYMSXP) return;
  if (use == AS_ELEMENT && !(uses(name) & use)) must(ARRAY_APPEND(elements, name));
  must(index_map_set(&uses_of, (uintptr_t)name, uses(name) | use));
}

static void add(Guard guard, SEXP value, SEXP detail) {
  PROTECT(detail);
  guard.cell = kept_for_wiring(Rf_cons(value, detail));
  kept_for_wiring(guard.from);
  must(ARRAY_APPEND(wiring->guards, guard));
  UNPROTECT(1);
}

// As getOption("rate") or Sys.getenv("RATE", "1"), which no probe can see.
static bool is_setting(SEXP call) {
  if (CAR(call) != Rf_install("getOption") && CAR(call) != Rf_install("Sys.getenv")) return false;
  return TYPEOF(CADR(call)) == STRSXP;
}

void guards_read_code(SEXP closure) {
  SEXP rest = PROTECT(call_package("code_of", closure, R_NilValue));
  PROTECT_INDEX index;
  PROTECT_WITH_INDEX(rest = Rf_cons(rest, R_NilValue), &index);
  while (rest != R_NilValue) {
    SEXP code = CAR(rest);
    REPROTECT(rest = CDR(rest), index);
    note_use(code, AS_WHOLE);
    if (TYPEOF(code) != LANGSXP && TYPEOF(code) != LISTSXP) continue;
    bool picks = CAR(code) == R_DollarSymbol ||
                 (CAR(code) == R_Bracket2Symbol && TYPEOF(CADDR(code)) == STRSXP);
    if (TYPEOF(code) == LANGSXP && picks && TYPEOF(CADR(code)) == SYMSXP) {
      note_use(CADR(code), AS_LIST);
      note_use(CADDR(code), AS_ELEMENT);
      continue;
    }
    if (TYPEOF(code) == LANGSXP && wiring->recording && is_setting(code)) {
      SEXP call = PROTECT(Rf_lang2(CAR(code), CADR(code)));
      add((Guard){.from = R_BaseEnv}, PROTECT(Rf_eval(call, R_BaseEnv)), call);
      UNPROTECT(2);
    }
    for (; code != R_NilValue; code = CDR(code)) REPROTECT(rest = Rf_cons(CAR(code), rest), index);
  }
  UNPROTECT(2);
}

// Which elements of a list the code can have read, since `$` matches the start of a name; or NULL.
static SEXP elements_read(SEXP symbol, SEXP list) {
  SEXP names = Rf_getAttrib(list, R_NamesSymbol);
  bool is_plain = !Rf_isObject(list) && TYPEOF(list) == VECSXP && names != R_NilValue;
  if (!is_plain || (uses(symbol) & ~AS_ELEMENT) != AS_LIST) return R_NilValue;
  SEXP are_read = PROTECT(Rf_allocVector(LGLSXP, XLENGTH(list)));
  for (R_xlen_t at = 0; at < XLENGTH(list); at++) {
    LOGICAL(are_read)[at] = FALSE;
    for (int i = 0; i < elements.count; i++) {
      SEXP start = PRINTNAME(elements.items[i]);
      if (strncmp(CHAR(STRING_ELT(names, at)), CHAR(start), (size_t)LENGTH(start)) == 0) {
        LOGICAL(are_read)[at] = TRUE;
      }
    }
  }
  UNPROTECT(1);
  return are_read;
}

void guard_add(SEXP from, SEXP symbol, SEXP value, bool is_variable) {
  if (!wiring->recording) return;
  PROTECT(value);
  add((Guard){from, symbol, NULL, is_variable}, value,
      is_variable ? elements_read(symbol, value) : R_NilValue);
  UNPROTECT(1);
}

bool is_same_value(SEXP a, SEXP b) { return a == b || R_compute_identical(a, b, IDENT_USE_CLOENV); }

static bool has_same_elements(SEXP list, SEXP earlier, SEXP are_read) {
  if (TYPEOF(list) != VECSXP || Rf_isObject(list) ||
      !is_same_value(Rf_getAttrib(list, R_NamesSymbol), Rf_getAttrib(earlier, R_NamesSymbol))) {
    return false;
  }
  for (R_xlen_t at = 0; at < XLENGTH(list); at++) {
    if (LOGICAL(are_read)[at] && !is_same_value(VECTOR_ELT(list, at), VECTOR_ELT(earlier, at))) {
      return false;
    }
  }
  return true;
}

// The guard holds a reference to its value, so R must copy that value to change it. If the address
// is the same, the value is therefore the same.
static bool holds(const Guard *guard) {
  SEXP earlier = CAR(guard->cell), detail = CDR(guard->cell);
  SEXP value = !guard->symbol    ? Rf_eval(detail, guard->from)
               : guard->inherits ? inherited_binding_of(guard->from, guard->symbol)
                                 : binding_of(guard->from, guard->symbol);
  if (value == earlier) return true;
  if (value == R_UnboundValue) return false;
  value = PROTECT(TYPEOF(value) == PROMSXP ? Rf_eval(value, R_BaseEnv) : value);
  bool is_same = TYPEOF(detail) == LGLSXP ? has_same_elements(value, earlier, detail)
                                          : is_same_value(value, earlier);
  if (is_same) SETCAR(guard->cell, value);
  UNPROTECT(1);
  return is_same;
}

const Guard *broken_guard(const Wiring *wired) {
  for (const Guard *guard = wired->guards.items; guard < wired->guards.items + wired->guards.count;
       guard++) {
    if (!holds(guard)) return guard;
  }
  return NULL;
}

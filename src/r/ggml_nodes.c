// Making nodes, and going through all of a graph's. It may have 100,000, and then each of R's
// function calls per node adds a tenth of a second. R/ggml-nodes.R says what a node is.
#include "base/index_map.h"
#include "r/ggml.h"

static Field SIZES = {"sizes", NULL}, SHAPES = {"shapes", NULL}, TENSORS = {"tensors", NULL},
             BASE = {"base", NULL}, TENSOR_COUNT = {"tensor_count", NULL},
             NO_ALLOC = {"no_alloc", NULL}, PLACE = {"place", NULL}, SOURCES = {"sources", NULL},
             MAKER = {"maker", NULL}, FUNCTION = {"f", NULL};

// ---- Making them ----

// The fields that the context's nodes of one type and shape share, as a pairlist.
static SEXP shared_fields(SEXP context, SEXP type_and_sizes) {
  SEXP known = field_or_null(context, &SHAPES), fields = R_NilValue;
  if (known != R_NilValue) fields = R_gethash(R_asHashtable(known), type_and_sizes, R_NilValue);
  return fields != R_NilValue ? fields : call_package("add_shape", context, type_and_sizes);
}

// The list has room to spare, and is doubled when it is full.
static void add_to_context(SEXP context, SEXP node) {
  SEXP tensors = field_value(context, &TENSORS), known = field_or_null(context, &TENSOR_COUNT);
  R_xlen_t count = known == R_NilValue ? XLENGTH(tensors) : Rf_asInteger(known);
  if (count == XLENGTH(tensors)) {
    field_set(context, &TENSORS, tensors = Rf_xlengthgets(tensors, 2 * count + 1));
  }
  SET_VECTOR_ELT(tensors, count, node);
  field_set(context, &TENSOR_COUNT, Rf_ScalarInteger((int)count + 1));
}

// Gives the handle of a new node that is its own base. A leaf has NULL for the last three.
SEXP ffi_add_node(SEXP context, SEXP type_and_sizes, SEXP sources, SEXP function, SEXP maker) {
  SEXP shared = PROTECT(shared_fields(context, type_and_sizes));
  SEXP node = PROTECT(R_NewEnv(R_EmptyEnv, FALSE, 0));
  for (; shared != R_NilValue; shared = CDR(shared)) Rf_defineVar(TAG(shared), CAR(shared), node);
  if (!is_set(context, &NO_ALLOC)) field_set(node, &PLACE, field_value(context, &PLACE));
  field_set(node, &MAKER, maker);
  field_set(node, &FUNCTION, function);
  field_set(node, &SOURCES, sources);
  field_set(node, &BASE, node);
  add_to_context(context, node);
  SEXP handle = ffi_wrap(node);
  UNPROTECT(2);
  return handle;
}

static bool broadcasts_to(SEXP node, const double *sizes) {
  const double *own = REAL_RO(field_value(node, &SIZES));
  for (int axis = 0; axis < NODE_AXES; axis++) {
    if (own[axis] != sizes[axis] && own[axis] != 1) return false;
  }
  return true;
}

// The commonest op, with its checks: one on f32 `tensors` that broadcast to the first. For any
// other it gives NULL, and R takes the long way, which has the refusals.
SEXP ffi_add_elementwise(SEXP ctx, SEXP tensors, SEXP function, SEXP maker) {
  SEXP context = live_or_null(ctx, "context"), handle = R_NilValue;
  SEXP sources = PROTECT(Rf_allocVector(VECSXP, XLENGTH(tensors)));
  SEXP type_and_sizes = PROTECT(Rf_allocVector(REALSXP, 1 + NODE_AXES));
  double *sizes = REAL(type_and_sizes) + 1;
  REAL(type_and_sizes)[0] = TYPE_F32;
  bool fits = context != R_NilValue;
  for (R_xlen_t i = 0; fits && i < XLENGTH(tensors); i++) {
    SEXP node = SET_VECTOR_ELT(sources, i, live_or_null(VECTOR_ELT(tensors, i), "tensor"));
    fits = node != R_NilValue && layout_of(node, LAYOUT_TYPE) == TYPE_F32;
    if (fits && i == 0) {
      memcpy(sizes, REAL_RO(field_value(node, &SIZES)), NODE_AXES * sizeof *sizes);
    }
    fits = fits && broadcasts_to(node, sizes);
  }
  if (fits) handle = ffi_add_node(context, type_and_sizes, sources, function, maker);
  UNPROTECT(2);
  return handle;
}

// Whether a frame is of one of the package's functions, or of a closure that one of them made.
SEXP ffi_is_our_scope(SEXP frame) {
  SEXP home = parent_environment(frame), package = package_namespace();
  return Rf_ScalarLogical(home == package ||
                          (home != R_EmptyEnv && parent_environment(home) == package));
}

// ---- Going through them ----

// For each of the `objects`, whether it has a field of that name that is neither NULL nor FALSE.
SEXP ffi_have_field(SEXP objects, SEXP name) {
  Field field = {CHAR(STRING_ELT(name, 0)), NULL};
  SEXP result = PROTECT(Rf_allocVector(LGLSXP, XLENGTH(objects)));
  for (R_xlen_t i = 0; i < XLENGTH(objects); i++) {
    SEXP value = field_or_null(VECTOR_ELT(objects, i), &field);
    LOGICAL(result)[i] = TYPEOF(value) == LGLSXP ? Rf_asLogical(value) : value != R_NilValue;
  }
  UNPROTECT(1);
  return result;
}

// A list of objects, of which `next` is the next to be visited.
typedef struct {
  SEXP user; // the node whose sources they are, if any
  SEXP objects;
  R_xlen_t next;
} Visits;

typedef struct {
  SEXP start;
  Field field;
  IndexMap seen;
  ARRAY(SEXP) found;
  ARRAY(Visits) path; // recursion would limit the depth of a graph
} Walk;

static bool is_first_sight(Walk *walk, SEXP object) {
  if (index_map_get(&walk->seen, (uintptr_t)object) != NONE) return false;
  must(index_map_set(&walk->seen, (uintptr_t)object, 0));
  return true;
}

static SEXP found_by(const Walk *walk) {
  SEXP list = Rf_allocVector(VECSXP, walk->found.count);
  for (int i = 0; i < walk->found.count; i++) SET_VECTOR_ELT(list, i, walk->found.items[i]);
  return list;
}

static void free_walk(void *data) {
  Walk *walk = data;
  index_map_free(&walk->seen);
  memory_free((void *)walk->found.items);
  memory_free(walk->path.items);
}

static SEXP find_fields(void *data) {
  Walk *walk = data;
  for (R_xlen_t i = 0; i < XLENGTH(walk->start); i++) {
    SEXP value = field_or_null(VECTOR_ELT(walk->start, i), &walk->field);
    if (is_first_sight(walk, value)) must(ARRAY_APPEND(walk->found, value));
  }
  return found_by(walk);
}

// What the `objects` have in the field of that name, each thing once.
SEXP ffi_fields_of(SEXP objects, SEXP name) {
  Walk walk = {.start = objects, .field = {CHAR(STRING_ELT(name, 0)), NULL}};
  return R_ExecWithCleanup(find_fields, &walk, free_walk, &walk);
}

static SEXP find_needed(void *data) {
  Walk *walk = data;
  must(ARRAY_APPEND(walk->path, ((Visits){NULL, walk->start, 0})));
  while (walk->path.count > 0) {
    Visits *visits = &walk->path.items[walk->path.count - 1];
    if (visits->next == Rf_xlength(visits->objects)) {
      if (visits->user) must(ARRAY_APPEND(walk->found, visits->user));
      walk->path.count--;
      continue;
    }
    SEXP node = VECTOR_ELT(visits->objects, visits->next++);
    if (!is_first_sight(walk, node)) continue;
    must(ARRAY_APPEND(walk->path, ((Visits){node, field_or_null(node, &SOURCES), 0})));
  }
  return found_by(walk);
}

// Everything that the `roots` need, each node once and after its sources.
SEXP ffi_nodes_needed(SEXP roots) {
  Walk walk = {.start = roots};
  return R_ExecWithCleanup(find_needed, &walk, free_walk, &walk);
}

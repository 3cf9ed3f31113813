// The usual node of a run: an f32 result that fills its base. R/ggml-run.R says what a run is, and
// takes every other case.
#include "r/ggml.h"

static Field BASE = {"base", NULL}, SOURCES = {"sources", NULL}, FUNCTION = {"f", NULL},
             SIZES = {"sizes", NULL}, IS_DENSE = {"is_dense", NULL}, PLACE = {"place", NULL},
             STORE = {"store", NULL}, CONTENTS = {"contents", NULL};

static bool is_usual(SEXP node) {
  return layout_of(node, LAYOUT_TYPE) == TYPE_F32 && is_set(node, &IS_DENSE) &&
         layout_of(node, LAYOUT_COUNT) == layout_of(field_value(node, &BASE), LAYOUT_COUNT);
}

// A reshape also drops the traits of `x` that came from R's data, so one that has any gets it too.
static SEXP in_shape(SEXP x, Shape shape) {
  Operand operand;
  PROTECT(as_operand(x, "x", NULL, &operand));
  if (!is_tensor(x) || operand.tensor->traits || !shape_equal(&operand.tensor->shape, &shape)) {
    x = run_call(&(Call){OP_RESHAPE, &operand, 1, .attributes = attributes_of_shape(&shape)});
  }
  UNPROTECT(1);
  return x;
}

// `x` in the sizes of a node or a window. It is `x` itself if it has them.
SEXP ffi_in_sizes(SEXP x, SEXP sizes) {
  Shape shape = shape_matrix(1, 1);
  for (int axis = 0; axis < LENGTH(sizes); axis++) shape.size[axis] = (int64_t)REAL_RO(sizes)[axis];
  return in_shape(x, shape);
}

static SEXP read_value(SEXP node, SEXP run, R_hashtab_type contents) {
  SEXP parts = R_gethash(contents, field_value(node, &BASE), R_NilValue);
  if (parts == R_NilValue || !is_usual(node)) return call_package("read_value", node, run);
  return ffi_in_sizes(VECTOR_ELT(parts, 0), field_value(node, &SIZES));
}

static void run_usual_node(SEXP node, SEXP run, R_hashtab_type contents) {
  SEXP sources = field_value(node, &SOURCES), names = Rf_getAttrib(sources, R_NamesSymbol);
  SEXP call = PROTECT(Rf_lang1(field_value(node, &FUNCTION))), last = call;
  for (R_xlen_t i = 0; i < XLENGTH(sources); i++) {
    last = SETCDR(last, Rf_list1(read_value(VECTOR_ELT(sources, i), run, contents)));
    if (names != R_NilValue && LENGTH(STRING_ELT(names, i)) > 0) {
      SET_TAG(last, Rf_installChar(STRING_ELT(names, i)));
    }
  }
  SEXP value = PROTECT(Rf_eval(call, package_namespace()));
  SEXP parts = PROTECT(Rf_allocVector(VECSXP, 1));
  SET_VECTOR_ELT(parts, 0, ffi_in_sizes(value, field_value(node, &SIZES)));
  R_sethash(contents, field_value(node, &BASE), parts);
  UNPROTECT(3);
}

SEXP ffi_run_nodes(SEXP nodes, SEXP run) {
  R_hashtab_type contents = R_asHashtable(field_value(run, &CONTENTS));
  for (R_xlen_t i = 0; i < XLENGTH(nodes); i++) {
    SEXP node = VECTOR_ELT(nodes, i);
    if (field_or_null(node, &FUNCTION) != R_NilValue && is_usual(node)) {
      run_usual_node(node, run, contents);
    } else {
      call_package("run_node", node, run);
    }
  }
  return R_NilValue;
}

// For each of the `bases`, whether it is a usual result that lives at `place`. Each that is has its
// store afterwards.
SEXP ffi_store_results_at(SEXP bases, SEXP place) {
  SEXP are_there = PROTECT(Rf_allocVector(LGLSXP, XLENGTH(bases)));
  for (R_xlen_t i = 0; i < XLENGTH(bases); i++) {
    SEXP base = VECTOR_ELT(bases, i);
    bool is_there = field_or_null(base, &SOURCES) != R_NilValue && is_usual(base) &&
                    R_compute_identical(field_value(base, &PLACE), place, 0);
    LOGICAL(are_there)[i] = is_there;
    if (!is_there || field_or_null(base, &STORE) != R_NilValue) continue;
    field_set(base, &STORE, ffi_store_new(base, place));
  }
  UNPROTECT(1);
  return are_there;
}

// Assigns to the stores of those `results` what the run has left in them.
SEXP ffi_keep_results(SEXP results, SEXP run) {
  R_hashtab_type contents = R_asHashtable(field_value(run, &CONTENTS));
  for (R_xlen_t i = 0; i < XLENGTH(results); i++) {
    SEXP base = VECTOR_ELT(results, i), parts = R_gethash(contents, base, R_NilValue);
    Shape flat = shape_matrix((int64_t)layout_of(base, LAYOUT_COUNT), 1);
    ffi_assign(field_value(base, &STORE), PROTECT(in_shape(VECTOR_ELT(parts, 0), flat)));
    UNPROTECT(1);
  }
  return R_NilValue;
}

// An op's attributes as a named list in R.
#include "r/glue.h"

typedef struct {
  const char *name;
  size_t offset;
  int count;
  bool is_of_window; // and so has 32 bits
} Field;

#define WORDS(name, member, count)                                                                 \
  { name, offsetof(Attributes, member), count, false }
#define WORD(member) WORDS(#member, member, 1)
#define OF_WINDOW(member, count)                                                                   \
  { #member, offsetof(Attributes, window.member), count, true }

enum { ORDER = 1, ALONG_AXIS, OF_A_WINDOW = ALONG_AXIS + 5, OTHERS = OF_A_WINDOW + 8 };

// clang-format off
static const Field fields[] = {
    WORDS("sizes", shape.size, MAX_AXES),
    [ORDER] = WORDS("order", order, MAX_AXES),
    [ALONG_AXIS] = WORD(axis), WORD(axis_count), WORD(start), WORD(length), WORD(is_reversed),
    [OF_A_WINDOW] = OF_WINDOW(channels, 1), OF_WINDOW(filters, 1), OF_WINDOW(size, 2),
    OF_WINDOW(result, 2), OF_WINDOW(kernel, 2), OF_WINDOW(stride, 2), OF_WINDOW(dilation, 2),
    OF_WINDOW(padding, 2),
    [OTHERS] = WORD(stream), WORD(word), WORD(rows), WORD(columns), WORD(is_centered),
    WORD(is_causal), WORD(has_mask), WORD(is_capped), WORD(drops),
};
// clang-format on

static const Field *field_named(const char *name) {
  for (const Field *field = fields; field < fields + LENGTH_OF(fields); field++) {
    if (strcmp(field->name, name) == 0) return field;
  }
  stop(FAILURE_ARGUMENT, "there is no attribute %s", name);
}

// The axes that `sizes` leaves out have size 1.
Attributes as_attributes(SEXP list) {
  Attributes attributes = NO_ATTRIBUTES;
  for (int at = 0; at < Rf_length(list); at++) {
    const Field *field = field_named(CHAR(STRING_ELT(Rf_getAttrib(list, R_NamesSymbol), at)));
    SEXP value = PROTECT(Rf_coerceVector(VECTOR_ELT(list, at), REALSXP));
    int count = Rf_length(value);
    if (field == fields) {
      if (count > MAX_AXES) stop(FAILURE_SHAPE, "a tensor has at most 6 axes, not %d", count);
      attributes.shape = shape_scalar();
      attributes.shape.rank = larger(count, 2);
    } else if (count != field->count) {
      stop(FAILURE_ARGUMENT, "the attribute %s has %d numbers, not %d", field->name, field->count,
           count);
    }
    void *place = (char *)&attributes + field->offset;
    for (int i = 0; i < count; i++) {
      if (field->is_of_window) {
        dtype_store(place, DTYPE_I32, i, REAL(value)[i]);
      } else {
        ((int64_t *)place)[i] = (int64_t)REAL(value)[i];
      }
    }
    UNPROTECT(1);
  }
  return attributes;
}

SEXP attributes_of(const Node *node) {
  bool has_window = node_kind(node) == KIND_WINDOW,
       has_axis = node_kind(node) == KIND_AXIS || node->op == OP_SLICE;
  const Field *first = &fields[has_window ? OF_A_WINDOW : has_axis ? ALONG_AXIS : ORDER];
  int count = has_window ? OTHERS - OF_A_WINDOW
              : has_axis ? OF_A_WINDOW - ALONG_AXIS
                         : node->op == OP_PERMUTE;
  SEXP list = PROTECT(Rf_allocVector(VECSXP, count)),
       names = PROTECT(Rf_allocVector(STRSXP, count));
  for (int at = 0; at < count; at++) {
    const void *place = (const char *)&node->attributes + first[at].offset;
    double *value = REAL(SET_VECTOR_ELT(list, at, Rf_allocVector(REALSXP, first[at].count)));
    for (int i = 0; i < first[at].count; i++) {
      value[i] = has_window ? dtype_load(place, DTYPE_I32, i) : (double)((const int64_t *)place)[i];
    }
    SET_STRING_ELT(names, at, Rf_mkChar(first[at].name));
  }
  Rf_setAttrib(list, R_NamesSymbol, names);
  UNPROTECT(2);
  return list;
}

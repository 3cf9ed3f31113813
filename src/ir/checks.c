// OP_CHECK, and what it is asked to look for. runtime/checks.h explains them.
#include "ir/build.h"
#include "ir/rules.h"

EXPANSION(expand_is_no_index) {
  if (x[0]->dtype == DTYPE_I32) {
    return is_zero(multiply(binary(OP_INTEGER_GREATER, x[0], number(x[0], -1)),
                            binary(OP_INTEGER_GREATER, x[1], x[0])));
  }
  Node *nearest = ternary(OP_CLAMP, unary(OP_FLOOR, x[0]), number(x[0], 0), shift(x[1], -1));
  return is_zero(binary(OP_EQUAL, nearest, x[0]));
}

EXPANSION(expand_is_fault) {
  Node *inherited = number(x[0], 0);
  for (int i = 1; i < count; i++) {
    inherited = add(inherited, sum_all(is_zero(unary(OP_IS_FINITE, x[i]))));
  }
  return is_zero(choose(inherited, binary(OP_EQUAL, x[0], x[0]), unary(OP_IS_FINITE, x[0])));
}

// All elements as a column: those of each member apart, or of all `together`.
static Node *as_column(Node *x, const Shape *shape, bool together) {
  Shape column = shape_matrix(shape_count_each(shape), 1);
  x = spread(reshape(expand(x, shape), &column), shape->members);
  return together ? members_along(x, 0, shape->members) : x;
}

EXPANSION(expand_check) {
  Node *is_bad = x[CHECK_IS_BAD], *may_write = is_bad->function->may_write;
  if (may_write && !(is_bad = multiply(is_bad, may_write))) return NULL;
  const Shape shape = is_bad->shape;
  bool together = x[REPORT_SITE]->shape.members == 1;
  Node *found = as_column(x[CHECK_FOUND], &shape, together), *first = number(is_bad, 0);
  Attributes search = {.checked_members = together && shape.members > 1 ? shape.members : 0};
  is_bad = as_column(is_bad, &shape, together);
  if (is_bad && is_bad->shape.size[0] > 1) {
    first = build(OP_ARGMAX, &is_bad, 1, search);
    found = build(OP_GATHER, (Node *[]){found, first}, 2, search);
    is_bad = build(OP_GATHER, (Node *[]){is_bad, first}, 2, search);
  }
  Node *is_news = multiply(is_bad, is_zero(x[REPORT_SITE]));
  Node *member = divide(first, number(first, (double)shape_count_each(&shape)));
  member = build(OP_FLOOR, &member, 1, search);
  Node *news[REPORT_PARTS] = {[REPORT_SITE] = number(is_bad, (double)attributes->site),
                              [REPORT_VALUE] = found,
                              [REPORT_MEMBER] =
                                  together && shape.members > 1 ? member : number(is_bad, NONE),
                              [REPORT_TURN] = x[CHECK_TURN]};
  for (int i = 0; i < REPORT_PARTS; i++) {
    if (!(x[i] = choose(is_news, news[i], x[i]))) return NULL;
  }
  return x[REPORT_SITE];
}

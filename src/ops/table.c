#include "ops/rules.h"

const OpRow op_table[OP_COUNT] = {
#define ELEMENTWISE(op, count, mask, gradient)                                                     \
  {#op, KIND_ELEMENTWISE, count, mask, shape_of_broadcast, gradient, NULL},
#define PRIMITIVE(op, kind, count, mask, shape, gradient)                                          \
  {#op, kind, count, mask, shape, gradient, NULL},
#define COMPOSITE(op, count, mask, shape, expansion)                                               \
  {#op, KIND_COMPOSITE, count, mask, shape, NULL, expansion},
#include "ops/table.def"
};

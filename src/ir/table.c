#include "base/failure.h"
#include "base/memory.h"
#include "ir/rules.h"

const OpRow op_table[OP_COUNT] = {
#define ELEMENTWISE(op, count, mask, gradient)                                                     \
  {#op, KIND_ELEMENTWISE, count, mask, shape_of_broadcast, gradient_of_##op, map_as_it_is, NULL},
#define PRIMITIVE(op, kind, count, mask, shape, gradient, map)                                     \
  {#op, kind, count, mask, shape, gradient, map, NULL},
#define COMPOSITE(op, count, mask, shape, expansion)                                               \
  {#op, KIND_COMPOSITE, count, mask, shape, NULL, NULL, expansion},
#include "ir/table.def"
};

static bool shape_of_each(Op op, const Signature *signature, Shape *result) {
  size_t count = (size_t)signature->count;
  Shape *shapes = memory_zeroed(count, sizeof(Shape) + sizeof(Shape *));
  if (!shapes) return false;
  const Shape **pointers = (const Shape **)(void *)(shapes + count);
  for (size_t i = 0; i < count; i++) {
    shapes[i] = shape_with_members(*signature->operands[i], 1);
    pointers[i] = &shapes[i];
  }
  bool fits =
      op_table[op].shape(&(Signature){pointers, signature->count, signature->attributes}, result);
  memory_free(shapes);
  return fits;
}

bool op_shape(Op op, const Signature *signature, Shape *result) {
  bool sees_members = op == OP_TO_MEMBERS || op == OP_FROM_MEMBERS || op == OP_LOOP;
  const Shape *population = NULL;
  for (int i = 0; !sees_members && i < signature->count; i++) {
    const Shape *shape = signature->operands[i];
    if (shape->members == 1) continue;
    if (population && shape->members != population->members) {
      return FAIL(FAILURE_SHAPE, "the numbers of members differ: %s and %s",
                  shape_text(population).text, shape_text(shape).text);
    }
    population = shape;
  }
  if (!(population ? shape_of_each(op, signature, result)
                   : op_table[op].shape(signature, result))) {
    return false;
  }
  *result = shape_settled(*result);
  if (!population) return true;
  result->members = population->members;
  return shape_check(result);
}

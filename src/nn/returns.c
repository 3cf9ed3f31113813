#include "nn/returns.h"

#include "ir/build.h"
#include "ir/rules.h"

// Choices, not products with 0, so that a value that is not read may be NaN.
EXPANSION(expand_advantages) {
  Node *is_terminated = x[ADVANTAGES_IS_TERMINATED], *is_truncated = x[ADVANTAGES_IS_TRUNCATED];
  Shape steps = x[ADVANTAGES_REWARD]->shape, last = shape_resized(steps, 0, 1);
  Node *value = expand(x[ADVANTAGES_VALUE], &steps), *discount = x[ADVANTAGES_DISCOUNT];
  Node *later[] = {slice(value, 0, 1, steps.size[0] - 1), expand(x[ADVANTAGES_LAST_VALUE], &last)};
  Node *following =
      choose(is_truncated, x[ADVANTAGES_NEXT_VALUE], build(OP_CONCAT, later, 2, NO_ATTRIBUTES));
  Node *target = add(x[ADVANTAGES_REWARD], multiply(unless(is_terminated, following), discount));
  Node *gain =
      unless(is_terminated, unless(is_truncated, multiply(discount, x[ADVANTAGES_LAMBDA])));
  Node *terms[] = {expand(gain, &steps), subtract(target, value)};
  return build(OP_RECURRENCE, terms, 2, (Attributes){.is_reversed = true});
}

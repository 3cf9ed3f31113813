// The composites that write to an operand, but for the optimizers' updates.
#include "ir/build.h"
#include "ir/rules.h"

EXPANSION(expand_assign) { return write_to(&x[0], x[1]); }

// A table may be large, so a suspended write puts the old slices back rather than the old table.
EXPANSION(expand_set_slices) {
  int64_t axis = attributes->axis, members = x[1]->shape.members;
  Node *slices = x[0], *may_write = slices->function->may_write;
  if (may_write) slices = choose(may_write, slices, gather(x[2], x[1], axis));
  Node *operands[] = {members_along(slices, axis, members), members_along(x[1], axis, members),
                      x[2]};
  return x[2] = build(OP_SCATTER_INTO, operands, 3, *attributes);
}

EXPANSION(expand_refresh_master) {
  Node *rounded = cast(cast(x[0], (DType)attributes->dtype), x[0]->dtype);
  return x[0] = choose(binary(OP_EQUAL, rounded, x[1]), x[0], x[1]);
}

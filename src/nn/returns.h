// The operands of OP_ADVANTAGES. The first five have a row for each step and a column for each
// environment. All but the first may broadcast.
#pragma once

enum {
  ADVANTAGES_REWARD,
  ADVANTAGES_IS_TERMINATED, // nothing follows such a step
  ADVANTAGES_IS_TRUNCATED,  // its next value follows such a step, and nothing else
  ADVANTAGES_NEXT_VALUE,
  ADVANTAGES_VALUE,
  ADVANTAGES_LAST_VALUE, // follows the last step
  ADVANTAGES_DISCOUNT,
  ADVANTAGES_LAMBDA,
  ADVANTAGES_OPERAND_COUNT
};

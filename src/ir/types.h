// Which ops work on reals, integers and bools. An operand of another type is converted.
#pragma once

#include "ir/function.h"

// The letters in which ir/types.c writes an op's types.
typedef enum {
  TYPE_REAL = 'r',
  TYPE_INTEGER = 'n',
  TYPE_MOVED = 'm', // operands that become the result. It is of their type if they agree, else real
  TYPE_ANY = '*',   // an operand that is taken as it is, such as an index

  // Only results.
  TYPE_BOOL = 'b',
  TYPE_LOGIC = 'l', // a bool if all operands are, else a real
  TYPE_POSITION =
      'p' // along the first operand's axis: a real if f32 holds them all, else an integer
} TypeRule;

TypeRule operand_type(Op op, int operand);
TypeRule result_type(Op op);

// Whether the result is an integer, given whether all that is moved are.
bool gives_integers(Op op, const Shape *first, const Attributes *attributes, bool moves_integers);

// A plain number that can be moved along with integers.
static inline bool is_whole_number(double number) {
  return number > -0x1p31 && number < 0x1p31 && number == (int32_t)number;
}

// Converts the operands of a primitive that is about to be added, and gives its result's dtype.
bool convert_operands(const Module *module, Op op, Node **operands, int count,
                      const Attributes *attributes, DType *result);

// `x` in another dtype.
Node *cast(Node *x, DType dtype);

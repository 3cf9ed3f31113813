// A tape's contents, which tape.c writes and backward.c reads.
#pragma once

#include "runtime/backward.h"
#include "runtime/tape.h"

// A value is the result of an op, or of ENTRY_GRADIENT, or of this.
enum { VALUE_OF_HOOK = ENTRY_GRADIENT + 1 };

// A call's result; or, with OP_INPUT or OP_SCALAR, something from outside the tape.
typedef struct {
  int op;
  Attributes attributes;
  int first_operand, count;
  const char *name;
  Operand held;
  uint64_t serial;
  void *owner, *hook;
  bool requires_grad;
  bool is_copy; // the tensor has been written since, and `held` is a copy of its old value

  // For one backward pass.
  bool is_reached; // by the loss's gradient
  bool is_wanted;
  Tensor *sum; // of the gradient from the stretches that have run
  int entry;
  uint64_t entry_stamp; // the stretch whose trace has that entry
} Value;

typedef struct Tape {
  struct Tape *outer;
  bool is_recording, outer_ignores_gradients;
  ARRAY(Value) values;
  ARRAY(int) operands;  // of all values, one after the other
  ARRAY(int) arguments; // room for those of one value
  IndexMap value_of;

  // For one backward pass.
  ARRAY(Leaf) leaves;
  Place place;
  int loss, last; // the values after `last` have been passed
} Tape;

extern Tape *tape;

static inline int operand_position(const Value *value, int index) {
  return tape->operands.items[value->first_operand + index];
}

// Where the latest value of `tensor` that needs a gradient is, or NONE.
int tape_position(const Tensor *tensor);

// Gives the new value's position, or NONE.
int tape_append(Value value, const int *operands, Tensor *tensor);

// Calling one op on tensors. Checking and running are separate so that, between them, a front end
// can give the result memory of its own.
#pragma once

#include "runtime/queue.h"

typedef struct {
  Op op;
  const Operand *operands;
  int count;
  Attributes attributes;
  const char *name; // static text that names the call in the queue

  bool is_exact; // the result is never of half precision, and integers that it moves stay so

  // Set by call_check(). A caller may choose the place beforehand.
  Place place;
  Shape shape;
  DType result_label;
  bool gives_bools;
} Call;

bool call_check(Call *call);

bool call_needs_gradient(const Call *call);

// Computes or queues the call into `result`, and notes it on the tape.
bool call_run(const Call *call, Tensor *result);

// Both of the above, into a new tensor.
Tensor *call_op(Call *call);

// Both, into `result`, and at once even while a builder is open. The call has its place.
bool call_aside(Call *call, Tensor *result);

// A new f32 tensor with `number` in every element.
Tensor *call_filled(Place place, const Shape *shape, double number);

// Runs a composite that writes to its operand `target`.
bool call_write(Call *call, int target);

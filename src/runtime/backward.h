// A backward pass over the tape. It is one plan, unless it meets hooks: those cut it into
// stretches, between which the front end runs code of its own.
#pragma once

#include "runtime/call.h"

// A tensor whose gradient is wanted.
typedef struct {
  uint64_t serial;
  void *owner;
  Shape shape;
  Tensor *gradient; // for the caller to set: where its gradient goes, or NULL to skip it
  int value;
} Leaf;

// All of it belongs to the tape, and lasts until that changes.
typedef struct {
  Leaf *items;
  int count;
  Place place; // where the gradients are computed

  void *hook;            // not NULL while the pass waits at one; there are then no items yet
  Tensor *hook_gradient; // of its result
  bool hook_is_outdated; // one of its operands has been written since
} Leaves;

// Starts from `loss`, which has one element for each member.
bool backward_begin(const Tensor *loss);

// Makes `tensor` one of the leaves. Without this they are those that no call on the tape made.
bool backward_want(const Tensor *tensor);

// Goes on to the next hook, or else finds the leaves.
bool backward_advance(Leaves *leaves);

// Adds to the gradient of an operand of the hook that the pass waits at.
bool backward_give(int operand, Tensor *gradient);

// Computes or queues the leaves' gradients.
bool backward_finish(const Leaves *leaves, bool fuses);

// All of the above for a tape without hooks. Each of `gradients` is a new tensor, or NULL if `loss`
// does not depend on that one of `tensors`. The caller releases them, also after a failure.
bool backward_all(const Tensor *loss, Tensor *const *tensors, int count, Tensor **gradients,
                  bool fuses);

// Puts those gradients on the tape, if it is recording, so that they have gradients in turn.
bool backward_note(const Leaves *leaves);

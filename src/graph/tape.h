// The tape: the calls whose gradient may be asked for, with their operands and results. It retains
// the engine's tensors; whoever lends it a borrowed one keeps that alive until it is cleared.
#pragma once

#include "graph/call.h"

void tape_set_recording(bool on);
bool tape_is_recording(void);
void tape_clear(void);

// Sets the tape aside for an empty one, and brings it back. A captured function has its own.
bool tape_push(void);
void tape_pop(void);

// Adds a call that has run, if the tape is recording and the result needs a gradient.
bool tape_note(const Call *call, Tensor *result);

// Gives every tape that needs `tensor`'s present value a copy of it.
bool tape_before_write(Tensor *tensor);

// A tensor on the tape that a loss depends on and that no call on the tape made.
typedef struct {
  uint64_t serial;
  void *owner;
  Shape shape;
  Tensor *gradient; // for the caller to set: where its gradient goes, or NULL to skip it
  int value;
} Leaf;

typedef struct {
  Leaf *items;
  int count;
  Place place; // where the gradients are computed
} Leaves;

// The leaves of a scalar `loss`. They belong to the tape, and last until it changes.
bool tape_find_leaves(const Tensor *loss, Leaves *leaves);

// Computes or queues the gradients of the leaves just found, as one plan.
bool tape_backward(const Leaves *leaves, bool fuses);

void tape_shut_down(void);

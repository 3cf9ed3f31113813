// The tape: the calls whose gradient may be asked for, with their operands and results. It retains
// the engine's tensors; whoever lends it a borrowed one keeps that alive until it is cleared.
#pragma once

#include "runtime/call.h"

void tape_set_recording(bool on);
bool tape_is_recording(void);
void tape_clear(void);

// Sets the tape aside for an empty one, and brings it back. A captured function has its own.
// Under the new one, gradients are not ignored.
bool tape_push(void);
void tape_pop(void);

// Fills the new tape with the calls of the one that was set aside, so that a backward pass in a
// branch can start from a loss that was computed before it.
bool tape_copy_outer(void);

// Whether some call on the tape has made `tensor`, or would pass it a gradient.
bool tape_holds(const Tensor *tensor);

// Adds a call that has run, if the tape is recording and the result needs a gradient.
bool tape_note(const Call *call, Tensor *result);

// The same for a call that is no op, whose gradient the front end's `hook` will work out.
bool tape_note_hook(const Call *call, Tensor *result, void *hook);

// Gives every tape that needs `tensor`'s present value a copy of it.
bool tape_before_write(Tensor *tensor);

// What the tape holds, for reports.
typedef struct {
  const char *name; // of the call; NULL for an operand from outside the tape
  size_t bytes;
  bool is_copy;
  void *object; // its hook; or the owner of an operand from outside that needs a gradient
} TapeItem;

// False past the last.
bool tape_item(int index, TapeItem *item);

void tape_shut_down(void);

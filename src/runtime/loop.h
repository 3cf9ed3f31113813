// Loops and branches. The caller makes the ops of one turn, which a builder keeps as the loop's
// body, and the loop is then one call like any other: it runs, or joins the builder around it, and
// a tape can differentiate it.
//
//   OpenLoop *loop = loop_open(place, 100, false, NULL);
//   Tensor *total = loop_carry(loop, zero, 1), *x = loop_sequence(loop, xs);
//   Tensor *next = ... ops on total and x ...;
//   loop_close(loop, &next, 1);
//   Tensor *last = result_new(place, &next->shape, DTYPE_F32);
//   loop_run(loop, &last);
//   loop_free(loop);
//
// A tensor from outside that the body reads becomes an operand. One that it writes is carried from
// turn to turn, and written when the loop ends. The body has a tape of its own.
#pragma once

#include "runtime/call.h"

typedef struct OpenLoop OpenLoop;

// With a `condition`, which is 0 or 1 for each member, it is a branch of one turn. Where that is 0,
// its writes do not happen, no gradient passes through it, and its results mean nothing.
OpenLoop *loop_open(Place place, int64_t turns, bool is_reversed, Tensor *condition);

// These give symbolic tensors, which belong to the loop.
// A value that is `first` in the first turn, with at least so many members.
Tensor *loop_carry(OpenLoop *loop, Tensor *first, int64_t members);
// The columns of `all` are cut into equal blocks, and each turn gets one.
Tensor *loop_sequence(OpenLoop *loop, Tensor *all);
// The number of the turn, an integer from 0: that of the block which it gets.
Tensor *loop_turn(OpenLoop *loop);

// For a loop that keeps nothing of its turns: once its first carry is 0 for every member, a turn
// changes nothing, and so need not run. One that is differentiated still takes all its turns.
void loop_may_end_early(OpenLoop *loop);

// The turn of the innermost open loop that has several turns, or NULL if there is none.
bool loop_innermost_turn(Tensor **turn);

// A new symbolic tensor: a random key that differs from `key` and from itself in every turn of the
// open loops.
Tensor *loop_vary_key(Tensor *key);

// What the checks of an outermost loop have found, once it has run: see runtime/checks.h.
const Reports *loop_reports(const OpenLoop *loop);

// Ends the body. `values` are the next value of each carry, and then any that the loop should keep
// for every turn.
bool loop_close(OpenLoop *loop, Tensor *const *values, int count);

// Each value has a result: a carry's last, or those of all turns side by side.
Shape loop_result_shape(const OpenLoop *loop, int index);
DType loop_result_label(const OpenLoop *loop, int index);

// The operands that may get a gradient, for a front end that must keep them alive; NULL past the
// last.
const Tensor *loop_differentiable_operand(const OpenLoop *loop, int index);

// Computes or queues the loop into new tensors at its place, and notes it on the tape.
bool loop_run(OpenLoop *loop, Tensor *const *results);

void loop_free(OpenLoop *loop);

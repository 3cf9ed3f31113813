// Loops and branches.
#pragma once

#include "base/failure.h"
#include "cpu/kernels/scalars.h"

// These operands are carried or passed whole, so they stay where they are.
INLINED bool is_any_set(const Work *work, int operand) {
  const Real *flags = input_of(work, operand);
  for (int64_t i = 0; i < work->kernel->inputs[operand].count; i++) {
    if (flags[i] != 0) return true;
  }
  return false;
}

INLINED bool is_next_turn_needed(const Work *work, bool looks_for_interrupt) {
  const Loop *loop = &work->kernel->loop;
  if (loop->condition != NONE && !is_any_set(work, loop->condition)) return false;
  if (loop->goes_on != NONE && !is_any_set(work, loop->goes_on)) return false;
  if (loop->failure == NONE) return true;
  if (looks_for_interrupt && is_interrupt_pending && is_interrupt_pending()) {
    *(Real *)input_of(work, loop->failure) = INTERRUPTED;
  }
  return !is_any_set(work, loop->failure);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
KERNEL void run_loop(const Work *work) {
  enum { WORTH_TAKING_APART = 16, QUICK_TURNS = 1024 };
  const Loop *loop = &work->kernel->loop;
  if (!is_next_turn_needed(work, true)) return;
  const Storage *slots = loop_slots(work->kernel, work->slots, 0);
  Scalars *scalars = loop->turns >= WORTH_TAKING_APART ? scalars_of(loop, slots) : NULL;
  bool is_quick = scalars && !scalars->has_kernels;
  for (int64_t done = 1;; done++) {
    if (scalars) run_scalars(scalars, slots);
    for (int i = 0; !scalars && i < loop->body->kernel_count; i++) {
      KERNEL_SET(&(Work){&loop->body->kernels[i], slots});
    }
    if (done == loop->turns || !is_next_turn_needed(work, !is_quick || done % QUICK_TURNS == 0)) {
      break;
    }
    if (!is_quick) loop_slots(work->kernel, work->slots, done);
  }
  memory_free(scalars);
}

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

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
KERNEL void run_turns(const Work *work, int64_t first, int64_t end) {
  enum { QUICK_TURNS = 1024 };
  const Loop *loop = &work->kernel->loop;
  if (!is_next_turn_needed(work, true)) return;
  Storage *slots = (Storage *)(void *)((char *)scratch_of(work) + slots_offset(loop));
  loop_fill_slots(work->kernel, work->slots, first, true, slots);
  Scalars *scalars = is_taken_apart(loop)
                         ? scalars_of(loop, slots, (char *)scratch_of(work) + scalars_offset(loop))
                         : NULL;
  bool is_quick = scalars && !scalars->has_kernels;
  Work body = {NULL, slots, work->workspace, work->is_alone, NULL};
  for (int64_t done = first + 1;; done++) {
    if (scalars) run_scalars(scalars, &body);
    for (int i = 0; !scalars && i < loop->body->kernel_count; i += kernels_run_by(body.kernel)) {
      body.kernel = &loop->body->kernels[i];
      KERNEL_SET(&body);
    }
    if (done == end || !is_next_turn_needed(work, !is_quick || done % QUICK_TURNS == 0)) break;
    if (!is_quick) loop_fill_slots(work->kernel, work->slots, done, false, slots);
  }
}

KERNEL void run_loop(const Work *work) {
  const Loop *loop = &work->kernel->loop;
  if (!loop->groups || (loop->groups->is_of_columns && share_work(work, 2, 1) == 1)) {
    run_turns(work, 0, loop->turns);
    return;
  }
  for (int64_t first = 0, end; first < loop->turns && is_next_turn_needed(work, true);
       first = end) {
    end = smaller(first + loop->groups->slice_turns, loop->turns);
    if (!run_in_groups(work, run_turns, first, end)) run_turns(work, first, end);
  }
}
// NOLINTEND(misc-no-recursion)

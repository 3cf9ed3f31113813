// The memory plan. A value's memory is free again after the last level that reads it, never
// within that level, so reuse adds no dependency between kernels.
#include "base/ranges.h"
#include "compile/passes.h"

typedef struct {
  Compilation *compilation;
  Ranges arena;
  int *unread; // by node: how many inputs of steps still refer to it
} Allocation;

static int64_t arena_bytes(const Node *node) {
  int64_t bytes = shape_count(&node->shape) * (int64_t)dtype_bytes(node->dtype);
  return round_up(larger(bytes, 1), CACHE_LINE);
}

static bool place_outputs(Allocation *allocation, const Step *step) {
  Plan *plan = allocation->compilation->plan;
  for (int i = 0; i < step->output_count; i++) {
    Home *home = &allocation->compilation->homes[step->outputs[i]->index];
    if (home->slot != SLOT_ARENA || home->owner || home->is_in_lane) continue;
    int64_t start, bytes = arena_bytes(step->outputs[i]);
    if (!ranges_take(&allocation->arena, bytes, &start)) return false;
    home->offset = (size_t)start;
    plan->arena_bytes = (size_t)larger((int64_t)plan->arena_bytes, start + bytes);
  }
  return true;
}

static void release_inputs(Allocation *allocation, const Step *step) {
  for (int i = 0; i < step->input_count; i++) {
    const Node *base = owner_of(allocation->compilation, step->inputs[i]);
    Home home = allocation->compilation->homes[base->index];
    if (--allocation->unread[base->index] == 0 && home.slot == SLOT_ARENA && !home.is_in_lane) {
      ranges_give_back(&allocation->arena, (Range){(int64_t)home.offset, arena_bytes(base)});
    }
  }
}

bool pass_allocate(Compilation *compilation) {
  Step **steps = compilation->steps.items;
  int count = compilation->steps.count;
  Allocation allocation = {
      compilation, .unread = SCRATCH(compilation->module, int, compilation->function->nodes.count)};
  if (!allocation.unread || !ranges_open(&allocation.arena, INT64_MAX)) return false;
  for (int at = 0; at < count; at++) {
    for (int i = 0; i < steps[at]->input_count; i++) {
      allocation.unread[owner_of(compilation, steps[at]->inputs[i])->index]++;
    }
  }
  bool done = true;
  for (int at = 0, released = 0; done && at < count; at++) {
    while (steps[released]->level < steps[at]->level) {
      release_inputs(&allocation, steps[released++]);
    }
    done = place_outputs(&allocation, steps[at]);
  }
  ranges_close(&allocation.arena);
  return done;
}

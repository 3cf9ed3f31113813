#include "runtime/blend.h"

#include "runtime/tape.h"
#include "runtime/values.h"

// As an operand, a parameter would move to the batch's place. Only a recording needs that.
static int add_source(Batch *batch, Tensor *source) {
  Place place = batch->trace->place;
  if (is_building() || tensor_is_at(source, place)) return batch_operand(batch, source);
  Tensor *copy = tensor_new(place, &source->shape, source->label, MEMORY_RESIDENT);
  bool is_copied = copy && tensor_check_ready(source) && tensor_transfer(copy, source);
  int entry = is_copied ? batch_operand(batch, copy) : trace_fail(batch->trace);
  tensor_release(copy);
  return entry;
}

static bool is_copy(const Blend *blend) { return !blend->share.tensor && blend->share.number == 1; }

static int add_value(Batch *batch, const Blend *blend, int target) {
  Trace *trace = batch->trace;
  int source = add_source(batch, blend->source);
  if (is_copy(blend)) return trace_call(trace, OP_COPY, &source, 1, NO_ATTRIBUTES);
  int share = batch_value(batch, blend->share);
  int rest = blend->share.tensor
                 ? trace_call(trace, OP_SUBTRACT, (int[]){trace_constant(trace, 1), share}, 2,
                              NO_ATTRIBUTES)
                 : batch_number(batch, 1 - blend->share.number);
  int kept = trace_call(trace, OP_MULTIPLY, (int[]){target, rest}, 2, NO_ATTRIBUTES);
  int value = trace_call(trace, OP_MULTIPLY_ADD, (int[]){source, share, kept}, 3, NO_ATTRIBUTES);
  if (!blend->share.tensor) return value;
  value = trace_call(trace, OP_CHOOSE, (int[]){share, value, target}, 3, NO_ATTRIBUTES);
  return trace_call(trace, OP_CHOOSE, (int[]){rest, value, source}, 3, NO_ATTRIBUTES);
}

// A small step is less than the spacing of half-precision numbers, so such a target would never
// move. So an f32 copy, its master, takes the steps, and the target is rounded from that. Gives the
// master's entry.
static int add_master(Batch *batch, Tensor *target, int entry) {
  if (!target->master) {
    Tensor *master = tensor_new(batch->trace->place, &target->shape, DTYPE_F32, MEMORY_RESIDENT);
    if (!master || !tensor_fill_zeros(master)) {
      tensor_release(master);
      return trace_fail(batch->trace);
    }
    master->role = ROLE_PARAMETER;
    target->master = master;
  }
  int master = batch_target(batch, target->master);
  trace_call(batch->trace, OP_REFRESH_MASTER, (int[]){master, entry}, 2,
             (Attributes){.dtype = target->label});
  return master;
}

typedef struct {
  int target, master, value; // entries; the master is the target itself if it needs none
} Assignment;

bool blend_tensors(const Blend *blends, int count) {
  if (count == 0) return true;
  Place voted = {0};
  for (int i = 0; i < count; i++) {
    if (!tape_before_write(blends[i].target)) return false;
    place_vote(&voted, blends[i].target);
  }
  Assignment *assignments = memory_zeroed((size_t)count, sizeof *assignments);
  Batch batch;
  bool done = assignments && batch_open(&batch, place_settle(voted), true);
  for (int i = 0; done && i < count; i++) {
    Tensor *target = blends[i].target;
    Assignment *each = &assignments[i];
    each->master = each->target = batch_target(&batch, target);
    if (each->target != NONE && dtype_is_half(stored_dtype(batch.trace->place, target->label)) &&
        !is_copy(&blends[i])) {
      each->master = add_master(&batch, target, each->target);
    }
    each->value = add_value(&batch, &blends[i], each->master);
  }
  for (int i = 0; done && i < count; i++) {
    const Assignment *each = &assignments[i];
    trace_call(batch.trace, OP_ASSIGN, (int[]){each->target, each->value}, 2, NO_ATTRIBUTES);
    if (each->master == each->target) continue;
    trace_call(batch.trace, OP_ASSIGN, (int[]){each->master, each->value}, 2, NO_ATTRIBUTES);
  }
  done = done && batch_close(&batch, "target update");
  memory_free(assignments);
  return done;
}

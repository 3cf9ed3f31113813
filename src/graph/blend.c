#include "graph/blend.h"

#include "graph/tape.h"

// As an operand, a parameter would move to the batch's place. Only a recording needs that.
static int add_source(Batch *batch, Tensor *source) {
  Place place = batch->trace->place;
  if (queue_is_diverted() || tensor_is_at(source, place)) return batch_operand(batch, source);
  Tensor *copy = tensor_new(place, &source->shape, source->label, MEMORY_RESIDENT);
  bool is_copied = copy && tensor_check_ready(source) && tensor_transfer(copy, source);
  int entry = is_copied ? batch_operand(batch, copy) : trace_fail(batch->trace);
  tensor_release(copy);
  return entry;
}

static int add_value(Batch *batch, const Blend *blend, int target) {
  Trace *trace = batch->trace;
  int source = add_source(batch, blend->source);
  if (blend->share == 1) return trace_call(trace, OP_COPY, &source, 1, NO_ATTRIBUTES);
  int factors[] = {target, batch_number(batch, 1 - blend->share)};
  int kept = trace_call(trace, OP_MULTIPLY, factors, 2, NO_ATTRIBUTES);
  int terms[] = {source, batch_number(batch, blend->share), kept};
  return trace_call(trace, OP_MULTIPLY_ADD, terms, 3, NO_ATTRIBUTES);
}

bool blend_tensors(const Blend *blends, int count) {
  if (count == 0) return true;
  Place voted = {0};
  for (int i = 0; i < count; i++) {
    if (!tape_before_write(blends[i].target)) return false;
    place_vote(&voted, blends[i].target);
  }
  int(*assignments)[2] = memory_zeroed((size_t)count, sizeof *assignments);
  Batch batch;
  bool done = assignments && batch_open(&batch, place_settle(voted), true);
  for (int i = 0; done && i < count; i++) {
    assignments[i][0] = batch_target(&batch, blends[i].target);
    assignments[i][1] = add_value(&batch, &blends[i], assignments[i][0]);
  }
  for (int i = 0; done && i < count; i++) {
    trace_call(batch.trace, OP_ASSIGN, assignments[i], 2, NO_ATTRIBUTES);
  }
  done = done && batch_close(&batch, "target update");
  memory_free(assignments);
  return done;
}

#include "graph/listing.h"

#include "base/failure.h"

// Borrowed memory may be gone by the time that the listing is read.
static Tensor *lasting(Tensor *tensor) {
  if (tensor->references > 0) return tensor_retain(tensor);
  Tensor *copy = tensor_new(tensor_place(tensor), &tensor->shape, tensor->label, MEMORY_RESIDENT);
  if (!copy || tensor_transfer(copy, tensor)) return copy;
  tensor_release(copy);
  return NULL;
}

int listing_bind(Trace *trace, Tensor *tensor) {
  Tensor *kept = tensor_check_ready(tensor) ? lasting(tensor) : NULL;
  int entry = kept ? trace_input(trace, kept) : trace_fail(trace);
  tensor_release(kept);
  if (entry != NONE) trace->entries.items[entry].dtype = (int)trace->place.dtype; // needs no cast
  return entry;
}

static bool check_pure(const Trace *trace) {
  for (int i = 0; i < trace->bindings.count; i++) {
    if (!trace->bindings.items[i].is_written) continue;
    return FAIL(FAILURE_CAPTURE, "the model writes to a tensor or a buffer, which cannot be "
                                 "exported; if a layer in it is training, call ag_eval() on that");
  }
  for (int i = 0; i < trace->entries.count; i++) {
    if (trace->entries.items[i].op != OP_UNIFORM) continue;
    return FAIL(FAILURE_CAPTURE, "the model draws random numbers, which cannot be exported; if a "
                                 "layer in it is training, call ag_eval() on that");
  }
  return true;
}

bool listing_make(Compilation *listing, const Trace *trace) {
  DType dtype = trace->place.dtype;
  *listing = (Compilation){.trace = trace, .lowered = {.dtype = dtype}, .graph = {.dtype = dtype}};
  return check_pure(trace) && pass_lower(listing) && pass_simplify(listing);
}

void listing_free(Compilation *listing) {
  graph_free(&listing->lowered);
  graph_free(&listing->graph);
  memory_free(listing->results.items);
}

const Tensor *listing_tensor(const Compilation *listing, const Node *node) {
  const Trace *trace = listing->trace;
  const Binding *binding = trace->bindings.items;
  while (trace->entries.items[binding->entry].slot != node->position) binding++;
  return binding->tensor;
}

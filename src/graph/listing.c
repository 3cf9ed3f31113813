#include "graph/listing.h"

#include "base/failure.h"
#include "graph/queue.h"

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

bool check_not_listing(void) {
  return !queue_is_listing() || FAIL(FAILURE_CAPTURE, "a function that trains cannot be exported");
}

static bool refuse(const char *deed) {
  return FAIL(FAILURE_CAPTURE,
              "the model %s, which cannot be exported; if a layer in it is training, call "
              "ag_eval() on that",
              deed);
}

static bool check_pure(const Trace *trace, const Graph *graph) {
  for (int i = 0; i < trace->bindings.count; i++) {
    if (trace->bindings.items[i].is_written) return refuse("writes to a tensor or a buffer");
  }
  for (int i = 0; i < graph->nodes.count; i++) {
    if (graph->nodes.items[i]->op == OP_UNIFORM) return refuse("draws random numbers");
  }
  return true;
}

bool listing_make(Compilation *listing, const Trace *trace) {
  DType dtype = trace->place.dtype;
  *listing = (Compilation){.trace = trace, .lowered = {.dtype = dtype}, .graph = {.dtype = dtype}};
  return pass_lower(listing) && check_pure(trace, &listing->lowered) && pass_simplify(listing);
}

void listing_free(Compilation *listing) {
  graph_free(&listing->lowered);
  graph_free(&listing->graph);
  memory_free(listing->results.items);
}

const Tensor *listing_tensor(const Compilation *listing, const Node *node) {
  const Trace *trace = listing->trace;
  for (const Binding *binding = trace->bindings.items;; binding++) {
    const Entry *entry = &trace->entries.items[binding->entry];
    if (entry->op == OP_INPUT && entry->slot == node->position) return binding->tensor;
  }
}

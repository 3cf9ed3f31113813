#include "runtime/listing.h"

#include "base/failure.h"
#include "runtime/builder.h"
#include "transform/transform.h"

bool check_not_listing(void) {
  return !is_listing() || FAIL(FAILURE_CAPTURE, "a function that trains cannot be exported");
}

static bool refuse(const char *deed) {
  return FAIL(FAILURE_CAPTURE,
              "the model %s, which cannot be exported; if a layer in it is training, call "
              "ag_eval() on that",
              deed);
}

static bool check_pure(const Trace *trace, const Function *function) {
  for (int i = 0; i < trace->bindings.count; i++) {
    if (trace->bindings.items[i].is_written) return refuse("writes to a tensor or a buffer");
  }
  for (int i = 0; i < function->nodes.count; i++) {
    if (function->nodes.items[i]->op == OP_UNIFORM) return refuse("draws random numbers");
  }
  return true;
}

// Exported code has one type of number.
bool listing_make(Listing *listing, const Trace *trace) {
  *listing = (Listing){
      {.reals = trace->place.dtype, .integers = trace->place.dtype, .is_for_export = true},
      {.place = trace->place},
      {0}};
  Compilation *compilation = &listing->compilation;
  *compilation = (Compilation){&listing->module, lower_trace(&listing->module, trace, true),
                               .plan = &listing->plan};
  return compilation->source && check_pure(trace, compilation->source) &&
         list_results(compilation) && pass_simplify(compilation);
}

void listing_free(Listing *listing) {
  module_free(&listing->module);
  memory_free(listing->compilation.results.items);
}

const Tensor *listing_tensor(const Trace *trace, const Node *node) {
  for (const Binding *binding = trace->bindings.items;; binding++) {
    const Entry *entry = &trace->entries.items[binding->entry];
    if (entry->op == OP_INPUT && entry->slot == node->position) return binding->tensor;
  }
}

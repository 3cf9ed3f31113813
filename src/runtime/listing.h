// A listing: a trace as a simplified function without loops, for exporters to translate. The trace
// is never run, so its builder takes tensors wherever they are.
#pragma once

#include "compile/passes.h"
#include "ir/trace.h"

typedef struct {
  Module module;
  Plan plan; // only its place
  Compilation compilation;
} Listing;

// For what would change a parameter's gradient or an optimizer before the listing could object.
bool check_not_listing(void);

// Fills the compilation's `function` and `results`. Fails if the trace writes or draws. Free the
// listing either way.
bool listing_make(Listing *listing, const Trace *trace);
void listing_free(Listing *listing);

// The tensor that an OP_INPUT node reads.
const Tensor *listing_tensor(const Trace *trace, const Node *node);

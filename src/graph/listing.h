// A listing: a trace as a graph of primitives, for exporters to translate. The trace is never run,
// so it may name tensors wherever they are, and R's own data too.
#pragma once

#include "graph/passes.h"

// The entry for an operand of a trace that `is_for_listing`. The tensor is left as it is.
int listing_bind(Trace *trace, Tensor *tensor);

// For what would change a parameter's gradient or an optimizer before the listing could object.
bool check_not_listing(void);

// Fills `graph` and `results`. Fails if the trace writes or draws. Free the listing either way.
bool listing_make(Compilation *listing, const Trace *trace);
void listing_free(Compilation *listing);

// The tensor that an OP_INPUT node reads.
const Tensor *listing_tensor(const Compilation *listing, const Node *node);

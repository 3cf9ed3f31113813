// From traces to plans.
#pragma once

#include "graph/trace.h"

// A plan that the caller owns.
Plan *plan_compile(const Trace *trace);
void plan_free(Plan *plan);

// The plan for every trace with this structure. It lasts until the next call.
const Plan *plan_cached(const Trace *trace);
void plan_cache_clear(void);

// Writes the trace's scalars and the plan's constants as SLOT_SCALARS holds them.
void plan_fill_scalars(const Plan *plan, const double *scalars, void *target);
size_t plan_scalar_bytes(const Plan *plan);

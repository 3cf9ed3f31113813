// From traces to plans.
#pragma once

#include "ir/trace.h"

// A plan that the caller owns.
Plan *plan_compile(const Trace *trace);
void plan_free(Plan *plan);

// Writes the trace's scalars and the plan's constants as SLOT_SCALARS holds them.
void plan_fill_scalars(const Plan *plan, const double *scalars, void *target);
size_t plan_scalar_bytes(const Plan *plan);

#include "graph/compile.h"

#include "graph/passes.h"

Plan *plan_compile(const Trace *trace) {
  Plan *plan = memory_zeroed(1, sizeof *plan);
  if (!plan) return NULL;
  plan->place = trace->place;
  plan->scalar_count = trace->scalars.count;
  Compilation compilation = {.trace = trace,
                             .lowered = {.dtype = trace->place.dtype},
                             .graph = {.dtype = trace->place.dtype},
                             .plan = plan};
  bool done = pass_lower(&compilation) && pass_simplify(&compilation) && pass_fuse(&compilation) &&
              pass_hoist(&compilation) && pass_schedule(&compilation) &&
              pass_allocate(&compilation) && pass_emit(&compilation);
  graph_free(&compilation.lowered);
  graph_free(&compilation.graph);
  memory_free(compilation.results.items);
  memory_free(compilation.steps.items);
  if (done) return plan;
  plan_free(plan);
  return NULL;
}

void plan_free(Plan *plan) {
  if (plan) region_free(&plan->region);
  memory_free(plan);
}

size_t plan_scalar_bytes(const Plan *plan) {
  return (size_t)(plan->scalar_count + plan->constant_count) * dtype_bytes(plan->place.dtype);
}

void plan_fill_scalars(const Plan *plan, const double *scalars, void *target) {
  DType dtype = plan->place.dtype;
  char *constants = (char *)target + (size_t)plan->scalar_count * dtype_bytes(dtype);
  dtype_convert(target, dtype, scalars, DTYPE_F64, plan->scalar_count);
  dtype_convert(constants, dtype, plan->constants, DTYPE_F64, plan->constant_count);
}

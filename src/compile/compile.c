#include "compile/compile.h"

#include "compile/passes.h"
#include "transform/transform.h"

static bool list_writes(Compilation *compilation) {
  const Function *source = compilation->source;
  for (int i = 0; i < source->parameters.count; i++) {
    const Parameter *parameter = &source->parameters.items[i];
    Result result = {parameter->next, parameter->node->position, parameter->node};
    if (result.node != result.overwrites && !ARRAY_APPEND(compilation->results, result)) {
      return false;
    }
  }
  return true;
}

bool list_results(Compilation *compilation) {
  if (!list_writes(compilation)) return false;
  for (int i = 0; i < compilation->source->outputs.count; i++) {
    const Output *output = &compilation->source->outputs.items[i];
    if (!ARRAY_APPEND(compilation->results, ((Result){output->node, output->slot, NULL}))) {
      return false;
    }
  }
  return true;
}

// A body keeps only the outputs that its loop's step has. Their slots follow the parameters'.
static bool list_body_results(Compilation *inner, const Step *step) {
  if (!list_writes(inner)) return false;
  inner->slot_count = FIRST_TENSOR_SLOT + inner->source->parameters.count;
  for (int i = 0; i < step->output_count; i++) {
    int output = step->outputs[i]->position - step->members[0]->operand_count;
    if (output < 0) continue;
    Result result = {inner->source->outputs.items[output].node, inner->slot_count++, NULL};
    if (!ARRAY_APPEND(inner->results, result)) return false;
  }
  return true;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static bool run_passes(Compilation *compilation, bool has_results);

static Plan *compile_body(const Compilation *outer, const Step *step, const Function *body) {
  Compilation inner = {outer->module,
                       body,
                       .is_unfused = outer->is_unfused,
                       .is_for_group = outer->is_for_group || body != loop_body(step->members[0]),
                       .plan = region_zeroed(outer->lasting, 1, sizeof(Plan)),
                       .lasting = outer->lasting};
  if (!body || !inner.plan) return NULL;
  inner.plan->place = outer->plan->place;
  return run_passes(&inner, list_body_results(&inner, step)) ? inner.plan : NULL;
}

static bool compile_loop(const Compilation *outer, const Step *step, BodyPlans *plans) {
  const Node *loop = step->members[0];
  Function *unmapped = loop_body(loop)->unmapped, *grouped;
  Function *source = unmapped ? unmapped : loop_body(loop);
  plans->source = source;
  if (!(plans->whole = compile_body(outer, step, loop_body(loop)))) return false;
  if (outer->is_for_group || !outer->plan->place.device->is_host) return true;
  int64_t most = most_groups(source), columns = most == 0 ? batch_columns(source, &most) : 0;
  plans->group_count = choose_group_count(loop, plans->whole, most);
  if (plans->group_count == 1) return true;
  if (!group_function(source, plans->group_count, columns, &grouped)) return false;
  if (!(plans->grouped = grouped)) return true;
  if (!(plans->group = compile_body(outer, step, map_function(grouped)))) return false;
  plans->slice_turns = choose_slice_turns(loop, plans);
  return true;
}

// It frees the compilation's lists, also unless it `has_results`.
static bool run_passes(Compilation *compilation, bool has_results) {
  bool done = has_results && pass_simplify(compilation) && pass_fuse(compilation) &&
              pass_hoist(compilation) && pass_line_up(compilation) && pass_schedule(compilation) &&
              pass_tile(compilation) && pass_allocate(compilation);
  BodyPlans *bodies =
      done ? SCRATCH(compilation->module, BodyPlans, compilation->steps.count) : NULL;
  for (int i = 0; bodies && done && i < compilation->steps.count; i++) {
    const Step *step = compilation->steps.items[i];
    if (step->members[0]->op == OP_LOOP) done = compile_loop(compilation, step, &bodies[i]);
  }
  done = done && bodies && pass_emit(compilation, bodies);
  memory_free(compilation->results.items);
  memory_free((void *)compilation->steps.items);
  return done;
}
// NOLINTEND(misc-no-recursion)

Plan *plan_compile(const Trace *trace) {
  Plan *plan = memory_zeroed(1, sizeof *plan);
  if (!plan) return NULL;
  plan->place = trace->place;
  plan->scalar_count = trace->scalars.count;
  Module module = {.reals = trace->place.dtype,
                   .integers = integers_beside(trace->place.dtype),
                   .is_for_gpu = !trace->place.device->is_host};
  Compilation compilation = {&module,
                             lower_trace(&module, trace, false),
                             .is_unfused = trace->is_unfused,
                             .slot_count = FIRST_TENSOR_SLOT + trace->tensor_slots,
                             .plan = plan,
                             .lasting = &plan->region};
  bool done = run_passes(&compilation, compilation.source && list_results(&compilation));
  module_free(&module);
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
  size_t bytes = dtype_bytes(dtype);
  dtype_convert(target, dtype, scalars, DTYPE_F64, plan->scalar_count);
  if (plan->constant_count > 0) {
    memcpy((char *)target + (size_t)plan->scalar_count * bytes, plan->constants,
           (size_t)plan->constant_count * bytes);
  }
}

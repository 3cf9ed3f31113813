#include "ir/trace.h"

#include "ir/body.h"

TraceMark trace_mark(const Trace *trace) {
  return (TraceMark){trace->entries.count,  trace->arguments.count, trace->scalars.count,
                     trace->bindings.count, trace->tensor_slots,    trace->bodies.count};
}

void trace_rewind(Trace *trace, TraceMark mark) {
  while (trace->bindings.count > mark.bindings) {
    tensor_release(trace->bindings.items[--trace->bindings.count].tensor);
  }
  while (trace->bodies.count > mark.bodies) {
    body_release(trace->bodies.items[--trace->bodies.count]);
  }
  if (mark.bindings == 0) index_map_clear(&trace->binding_of);
  if (mark.entries == 0) trace->is_unfused = false;
  trace->entries.count = mark.entries;
  trace->arguments.count = mark.arguments;
  trace->scalars.count = mark.scalars;
  trace->tensor_slots = mark.tensor_slots;
  trace->failed = false;
}

void trace_free(Trace *trace) {
  trace_rewind(trace, (TraceMark){0});
  memory_free(trace->entries.items);
  memory_free(trace->arguments.items);
  memory_free(trace->scalars.items);
  memory_free(trace->bindings.items);
  memory_free((void *)trace->bodies.items);
  index_map_free(&trace->binding_of);
  *trace = (Trace){0};
}

int trace_fail(Trace *trace) {
  trace->failed = true;
  return NONE;
}

Binding *trace_find(const Trace *trace, const Tensor *tensor) {
  int found = index_map_get(&trace->binding_of, tensor->serial);
  if (found == NONE || found >= trace->bindings.count) return NULL; // a rewind leaves stale keys
  Binding *binding = &trace->bindings.items[found];
  return binding->tensor->serial == tensor->serial ? binding : NULL;
}

int trace_call(Trace *trace, int op, const int *arguments, int count, Attributes attributes) {
  if (trace->failed || !ARRAY_RESERVE(trace->entries, 1) ||
      !ARRAY_RESERVE(trace->arguments, count)) {
    return trace_fail(trace);
  }
  if (op == OP_LOOP) {
    if (!ARRAY_APPEND(trace->bodies, attributes.loop.body.recorded)) return trace_fail(trace);
    attributes.loop.body.recorded->references++;
  }
  trace->entries.items[trace->entries.count] =
      (Entry){op, trace->arguments.count, count, NONE, NONE, NONE, attributes};
  for (int i = 0; i < count; i++) trace->arguments.items[trace->arguments.count++] = arguments[i];
  return trace->entries.count++;
}

int trace_result(Trace *trace, int entry, Tensor *tensor) {
  if (trace->failed || !index_map_set(&trace->binding_of, tensor->serial, trace->bindings.count) ||
      !ARRAY_RESERVE(trace->bindings, 1)) {
    return trace_fail(trace);
  }
  trace->bindings.items[trace->bindings.count++] = (Binding){tensor_retain(tensor), entry, false};
  trace->entries.items[entry].dtype = (int)tensor->dtype;
  if (tensor->state != TENSOR_SYMBOLIC) {
    trace->entries.items[entry].slot = FIRST_TENSOR_SLOT + trace->tensor_slots++;
  }
  return entry;
}

int trace_input(Trace *trace, Tensor *tensor) {
  int entry = trace_call(trace, OP_INPUT, NULL, 0, attributes_of_shape(&tensor->shape));
  return trace_result(trace, entry, tensor);
}

int trace_scalars(Trace *trace, const double *values, Shape shape) {
  int entry = trace_call(trace, OP_SCALAR, NULL, 0, attributes_of_shape(&shape));
  int count = (int)shape_count(&shape);
  if (entry == NONE || !ARRAY_RESERVE(trace->scalars, count)) return trace_fail(trace);
  trace->entries.items[entry].slot = trace->scalars.count;
  for (int i = 0; i < count; i++) {
    trace->scalars.items[trace->scalars.count++] = values ? values[i] : 0;
  }
  return entry;
}

int trace_scalar(Trace *trace, double value) {
  return trace_scalars(trace, &value, shape_scalar());
}

int trace_constant(Trace *trace, double value) {
  Attributes bits = {0};
  memcpy(bits.words, &value, sizeof value);
  return trace_call(trace, OP_CONSTANT, NULL, 0, bits);
}

int trace_filled(Trace *trace, int entry, const Shape *shape) {
  Shape joined = shape->members == 1 ? *shape : shape_resized(*shape, LAST_AXIS, shape->members);
  entry = trace_call(trace, OP_EXPAND, &entry, 1, attributes_of_shape(&joined));
  return shape->members == 1 ? entry : trace_call(trace, OP_TO_MEMBERS, &entry, 1, NO_ATTRIBUTES);
}

int trace_known(Trace *trace, int entry, int known) {
  if (trace->failed) return NONE;
  trace->entries.items[entry].known = known;
  return entry;
}

void trace_fill_slots(const Trace *trace, Storage *slots) {
  for (int i = 0; i < trace->bindings.count; i++) {
    const Binding *binding = &trace->bindings.items[i];
    const Entry *entry = &trace->entries.items[binding->entry];
    if (entry->slot != NONE && entry->op != OP_SCALAR) {
      slots[entry->slot] = binding->tensor->storage;
    }
  }
}

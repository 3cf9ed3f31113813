#include "runtime/queue.h"

#include <stdio.h>

#include "base/failure.h"
#include "runtime/cache.h"

// A queue that nobody reads still runs, so that what it holds is freed.
enum { LONGEST_QUEUE = 4096, MOST_QUEUED_BYTES = 256 << 20 };

Modes modes;

static Trace host_trace, gpu_trace;
static ARRAY(const char *) batch_names; // of the batches in `gpu_trace`
static size_t queued_bytes;             // of the tensors that it holds
static ARRAY(Storage) slots;
static ARRAY(double) scalar_memory;

void place_vote(Place *place, const Tensor *tensor) {
  bool was_left_behind = tensor->role == ROLE_PARAMETER && modes.place.device->is_host &&
                         tensor->placed_at != modes.switches;
  Place wish = tensor->role == ROLE_BUFFER || was_left_behind ? modes.place : tensor_place(tensor);
  if (!place->device || (place->device->is_host && !wish.device->is_host)) *place = wish;
}

Place place_settle(Place voted) {
  if (builder) return builder->trace.place;
  return !voted.device || voted.device == modes.place.device ? modes.place : voted;
}

// ---- Running ----

static bool launch(Trace *trace) {
  const Plan *plan = plan_cached(trace);
  if (!plan || !ARRAY_RESERVE(slots, FIRST_TENSOR_SLOT + trace->tensor_slots) ||
      !ARRAY_RESERVE(scalar_memory, plan->scalar_count + plan->constant_count + 1)) {
    return false;
  }
  Device *device = trace->place.device;
  Storage arena = {0};
  if (plan->arena_bytes && !storage_allocate(&arena, device, plan->arena_bytes, MEMORY_RESIDENT)) {
    return false;
  }
  plan_fill_scalars(plan, trace->scalars.items, scalar_memory.items);
  slots.items[SLOT_ARENA] = arena;
  slots.items[SLOT_SCALARS] =
      (Storage){.host = scalar_memory.items, .bytes = plan_scalar_bytes(plan)};
  trace_fill_slots(trace, slots.items);
  modes.launches += !device->is_host;
  bool done = device->launch(device, plan, slots.items);
  storage_release(&arena); // later work that reuses the memory comes after this plan
  return done;
}

static bool run(Trace *trace) {
  bool done = launch(trace);
  for (int i = 0; i < trace->bindings.count; i++) {
    Tensor *tensor = trace->bindings.items[i].tensor;
    bool is_result = trace->entries.items[trace->bindings.items[i].entry].op != OP_INPUT;
    if (!done && is_result) tensor->state = TENSOR_FAILED;
    if (tensor->state == TENSOR_FREED) storage_release(&tensor->storage); // it awaited this run
  }
  trace_rewind(trace, (TraceMark){0});
  return done;
}

bool queue_flush(void) {
  int count = batch_names.count;
  batch_names.count = 0;
  queued_bytes = 0;
  if (count == 0 || run(&gpu_trace)) return true;
  char names[256] = "";
  for (int i = 0; i < count; i++) {
    size_t used = strlen(names);
    snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", batch_names.items[i]);
  }
  return FAIL(last_failure()->kind, "%s (while running %s)", last_failure()->message, names);
}

bool queue_holds(const Tensor *tensor) { return trace_find(&gpu_trace, tensor) != NULL; }

const char *queue_name(int index) {
  return index < batch_names.count ? batch_names.items[index] : NULL;
}

const Tensor *queue_tensor(int index) {
  return index < gpu_trace.bindings.count ? gpu_trace.bindings.items[index].tensor : NULL;
}

void queue_shut_down(void) {
  trace_free(&host_trace);
  trace_free(&gpu_trace);
  memory_free(batch_names.items);
  memory_free(slots.items);
  memory_free(scalar_memory.items);
  memset(&batch_names, 0, sizeof batch_names);
  memset(&slots, 0, sizeof slots);
  memset(&scalar_memory, 0, sizeof scalar_memory);
}

// ---- Batches ----

bool batch_open(Batch *batch, Place place, bool writes) {
  Trace *trace = builder ? &builder->trace : place.device->is_host ? &host_trace : &gpu_trace;
  bool changes_gpu = trace == &gpu_trace && gpu_trace.place.device != place.device;
  if ((writes || changes_gpu) && !queue_flush()) return false;
  if (trace == &gpu_trace && !place.device->make_room(place.device)) return false;
  if (!builder) trace->place = place;
  *batch = (Batch){trace, trace_mark(trace), writes};
  return true;
}

bool batch_close(Batch *batch, const char *name) {
  Trace *trace = batch->trace;
  if (trace->failed || (trace == &gpu_trace && !ARRAY_APPEND(batch_names, name))) {
    trace_rewind(trace, batch->start);
    return false;
  }
  modes.writes += batch->writes;
  if (builder) {
    builder->work += 50.0 * (trace->entries.count - batch->start.entries);
    for (int i = batch->start.bindings; i < trace->bindings.count; i++) {
      const Tensor *tensor = trace->bindings.items[i].tensor;
      if (tensor->role != ROLE_BUFFER) builder->work += (double)shape_count(&tensor->shape);
    }
    return true;
  }
  if (trace == &host_trace) return run(trace);
  bool waits = modes.graph_mode && !modes.check_mode && !batch->writes;
  for (int i = batch->start.bindings; i < trace->bindings.count; i++) {
    queued_bytes += trace->bindings.items[i].tensor->storage.bytes;
  }
  return (waits && batch_names.count < LONGEST_QUEUE && queued_bytes < MOST_QUEUED_BYTES) ||
         queue_flush();
}

static Tensor *copy_to(const Tensor *tensor, Place place) {
  if (queue_holds(tensor) && !queue_flush()) return NULL;
  Tensor *copy = tensor_new(place, &tensor->shape, tensor->label, MEMORY_RESIDENT);
  if (!copy || tensor_transfer(copy, tensor)) return copy;
  tensor_release(copy);
  return NULL;
}

bool tensor_move(Tensor *tensor, Place place) {
  if (!tensor_check_ready(tensor)) return false;
  if (!tensor_is_at(tensor, place)) {
    Tensor *copy = copy_to(tensor, place);
    if (!copy) return false;
    tensor_adopt(tensor, copy);
  }
  tensor->placed_at = modes.switches;
  return true;
}

static bool check_recordable(const Builder *recording, const Tensor *tensor) {
  bool is_listed = index_map_get(&recording->admitted, tensor->serial) != NONE;
  return (tensor->references > 0 && (is_listed || tensor->role != ROLE_VALUE)) ||
         FAIL(FAILURE_CAPTURE,
              "a %s tensor comes from outside the graph; pass it as an argument "
              "or list it in `params`",
              shape_text(&tensor->shape).text);
}

// Whether the open builder may use a tensor that it does not have yet.
static bool check_reachable(const Tensor *tensor) {
  const Builder *outermost = builder;
  for (const Builder *outer = builder->outer; outer; outer = outer->outer) {
    if (trace_find(&outer->trace, tensor) && tensor->state != TENSOR_FREED) return true;
    outermost = outer;
  }
  return tensor_check_ready(tensor) &&
         (outermost->kind != BUILDS_RECORDING || check_recordable(outermost, tensor));
}

// A body or a listing does not run by itself, so it leaves a tensor where it is.
static int bind_in_place(Trace *trace, Tensor *tensor) {
  Tensor *kept = tensor_lasting(tensor);
  int entry = kept ? trace_input(trace, kept) : trace_fail(trace);
  tensor_release(kept);
  if (entry == NONE) return NONE;
  DType dtype = tensor->dtype == DTYPE_I32 ? integers_beside(trace->place.dtype)
                : (tensor->dtype == DTYPE_F32 || is_listing())
                    ? trace->place.dtype
                    : stored_dtype(trace->place, tensor->label);
  trace->entries.items[entry].dtype = (int)dtype;
  return entry;
}

static int bind(Batch *batch, Tensor *tensor, bool must_move) {
  Trace *trace = batch->trace;
  const Binding *binding = trace->failed ? NULL : trace_find(trace, tensor);
  if (binding && tensor->state != TENSOR_FREED) return binding->entry;
  if (trace->failed || !(builder ? check_reachable(tensor) : tensor_check_ready(tensor))) {
    return trace_fail(trace);
  }
  if (builder && builder->kind != BUILDS_RECORDING) return bind_in_place(trace, tensor);
  if (must_move || tensor->role != ROLE_VALUE || tensor_is_at(tensor, trace->place)) {
    return tensor_move(tensor, trace->place) ? trace_input(trace, tensor) : trace_fail(trace);
  }
  Tensor *copy = copy_to(tensor, trace->place);
  int entry = copy ? trace_input(trace, copy) : trace_fail(trace);
  tensor_release(copy);
  return entry;
}

// A replay must see the tensor itself, not a copy.
int batch_operand(Batch *batch, Tensor *tensor) { return bind(batch, tensor, builder != NULL); }

int batch_state(Batch *batch, Tensor *tensor) {
  int entry = bind(batch, tensor, true);
  if (entry == NONE) return NONE;
  Binding *binding = trace_find(batch->trace, tensor);
  if (tensor->references > 0 && binding->tensor != tensor) { // it was borrowed when it was read
    tensor_release(binding->tensor);
    binding->tensor = tensor_retain(tensor);
  }
  binding->is_written = true;
  return entry;
}

int batch_target(Batch *batch, Tensor *tensor) {
  if (builder && builder->members > tensor->shape.members && tensor->role != ROLE_BUFFER) {
    failure_record(FAILURE_SHAPE,
                   "each of %.0f members has its own condition, so the branch cannot write to a %s "
                   "tensor that they share",
                   (double)builder->members, shape_text(&tensor->shape).text);
    return trace_fail(batch->trace);
  }
  return batch_state(batch, tensor);
}

// As data, a changed number needs no new plan. In a builder it cannot change.
int batch_number(Batch *batch, double value) {
  return (builder ? trace_constant : trace_scalar)(batch->trace, value);
}

int batch_value(Batch *batch, Operand operand) {
  return operand.tensor ? batch_operand(batch, operand.tensor)
                        : batch_number(batch, operand.number);
}

Tensor *result_new(Place place, const Shape *shape, DType label) {
  return builder ? tensor_new_symbolic(place, shape, label)
                 : tensor_new(place, shape, label, MEMORY_RESIDENT);
}

bool queue_copy(Tensor *copy, Tensor *source, Place place, const char *name) {
  Batch batch;
  if (!batch_open(&batch, place, false)) return false;
  int entry = batch_operand(&batch, source);
  trace_result(batch.trace, trace_call(batch.trace, OP_COPY, &entry, 1, NO_ATTRIBUTES), copy);
  return batch_close(&batch, name);
}

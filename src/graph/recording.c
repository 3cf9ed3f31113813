#include "graph/recording.h"

#include "base/failure.h"
#include "cpu/cpu.h"
#include "graph/compile.h"
#include "graph/tape.h"
#include "graph/values.h"

// A tensor of the user's that replays read or write, and how it was when it was recorded.
typedef struct {
  Tensor *tensor;
  uint32_t generation;
  bool requires_grad, is_written;
} Dependency;

typedef struct {
  Trace trace; // until it is finished
  IndexMap admitted;
  ARRAY(Tensor *) inputs;
  ARRAY(Tensor *) outputs;
  ARRAY(Dependency) dependencies;
  Tensor *checks;
  Plan *plan;
  double *scalars; // room for those of one run
  Storage *slots;
  void *prepared; // the back end's
  bool is_ready;
} Contents;

struct Recording {
  Recording *next, **link; // the list of all recordings, and the pointer to this one in it
  Contents contents;
};

static Recording *all_recordings, *in_progress;

Recording *recording_new(void) {
  Recording *recording = memory_zeroed(1, sizeof *recording);
  if (!recording) return NULL;
  recording->next = all_recordings;
  recording->link = &all_recordings;
  if (all_recordings) all_recordings->link = &recording->next;
  recording->contents.trace.place = modes.place;
  return all_recordings = recording;
}

bool recording_begin(Recording *recording) {
  if (!check_not_recording("calling another captured function") || !queue_flush()) return false;
  in_progress = recording;
  queue_divert(&recording->contents.trace, &recording->contents.admitted);
  return true;
}

bool recording_admit(Recording *recording, const Tensor *tensor) {
  return index_map_set(&recording->contents.admitted, tensor->serial, 0);
}

// Arguments and results are stored in full precision, whatever their label: indices must be exact.
Tensor *recording_add_input(Recording *recording, const Shape *shape, DType label) {
  Contents *contents = &recording->contents;
  if (!ARRAY_RESERVE(contents->inputs, 1)) return NULL;
  Tensor *input = tensor_new(contents->trace.place, shape, DTYPE_F32, MEMORY_INBOUND);
  if (!input) return NULL;
  contents->inputs.items[contents->inputs.count++] = input;
  input->label = label;
  return recording_admit(recording, input) ? input : NULL;
}

bool recording_add_output(Recording *recording, Tensor *value) {
  Contents *contents = &recording->contents;
  if (!ARRAY_RESERVE(contents->outputs, 1)) return false;
  Tensor *output = tensor_new(contents->trace.place, &value->shape, DTYPE_F32, MEMORY_OUTBOUND);
  if (!output) return false;
  contents->outputs.items[contents->outputs.count++] = output;
  return queue_copy(output, value, contents->trace.place, "output");
}

bool recording_add_scalars(Recording *recording, Tensor *tensor) {
  Batch batch;
  if (!batch_open(&batch, recording->contents.trace.place, false)) return false;
  trace_result(batch.trace, trace_scalars(batch.trace, NULL, tensor->shape), tensor);
  return batch_close(&batch, "scalars");
}

int recording_scalar_count(const Recording *recording) {
  return recording->contents.trace.scalars.count;
}

bool recording_add_check(Recording *recording, Tensor *norm) {
  Contents *contents = &recording->contents;
  Shape scalar = shape_scalar();
  if (!contents->checks) {
    contents->checks = tensor_new(contents->trace.place, &scalar, DTYPE_F32, MEMORY_OUTBOUND);
  }
  Operand operands[] = {{contents->checks, 0}, {norm, 0}};
  return contents->checks && recording_admit(recording, contents->checks) &&
         call_write(&(Call){OP_COUNT_FINITE, operands, 2, .label = "check"}, 0);
}

Tensor *recording_checks(const Recording *recording) { return recording->contents.checks; }

static void stop_diverting(const Recording *recording) {
  if (in_progress != recording) return;
  in_progress = NULL;
  queue_divert(NULL, NULL);
}

static bool note_dependencies(Contents *contents) {
  const Trace *trace = &contents->trace;
  if (!ARRAY_RESERVE(contents->dependencies, trace->tensor_slots)) return false;
  for (int i = 0; i < contents->inputs.count; i++) {
    const Binding *binding = trace_find(trace, contents->inputs.items[i]);
    if (binding && binding->is_written) {
      return FAIL(FAILURE_CAPTURE, "fn assigns to an argument, whose value is outside the graph");
    }
  }
  for (int i = 0; i < trace->bindings.count; i++) {
    const Binding *binding = &trace->bindings.items[i];
    if (trace->entries.items[binding->entry].op != OP_INPUT) continue;
    Tensor *tensor = binding->tensor;
    if (!tensor_check_ready(tensor)) return false;
    contents->dependencies.items[contents->dependencies.count++] = (Dependency){
        tensor_retain(tensor), tensor->generation, tensor->requires_grad, binding->is_written};
  }
  return true;
}

static bool bind_memory(Contents *contents) {
  const Plan *plan = contents->plan;
  Device *device = plan->place.device;
  Storage *slots = contents->slots =
      memory_zeroed(FIRST_TENSOR_SLOT + (size_t)contents->trace.tensor_slots, sizeof(Storage));
  contents->scalars = memory_zeroed((size_t)plan->scalar_count, sizeof(double));
  if (!slots || !contents->scalars ||
      !storage_allocate(&slots[SLOT_ARENA], device, plan->arena_bytes, MEMORY_RESIDENT) ||
      !storage_allocate(&slots[SLOT_SCALARS], device, plan_scalar_bytes(plan), MEMORY_INBOUND)) {
    return false;
  }
  plan_fill_scalars(plan, contents->trace.scalars.items, slots[SLOT_SCALARS].host);
  trace_fill_slots(&contents->trace, slots);
  if (device->record) contents->prepared = device->record(device, plan, slots);
  return contents->prepared || !device->record;
}

bool recording_finish(Recording *recording) {
  Contents *contents = &recording->contents;
  stop_diverting(recording);
  contents->plan = plan_compile(&contents->trace);
  contents->is_ready = contents->plan && note_dependencies(contents) && bind_memory(contents);
  trace_free(&contents->trace);
  index_map_free(&contents->admitted);
  return contents->is_ready;
}

static void release_contents(Recording *recording) {
  Contents *contents = &recording->contents;
  stop_diverting(recording);
  if (contents->prepared) {
    contents->plan->place.device->forget(contents->plan->place.device, contents->prepared);
  }
  for (int slot = 0; contents->slots && slot < FIRST_TENSOR_SLOT; slot++) {
    storage_release(&contents->slots[slot]);
  }
  for (int i = 0; i < contents->inputs.count; i++) tensor_release(contents->inputs.items[i]);
  for (int i = 0; i < contents->outputs.count; i++) tensor_release(contents->outputs.items[i]);
  for (int i = 0; i < contents->dependencies.count; i++) {
    tensor_release(contents->dependencies.items[i].tensor);
  }
  trace_free(&contents->trace);
  index_map_free(&contents->admitted);
  tensor_release(contents->checks);
  plan_free(contents->plan);
  memory_free(contents->scalars);
  memory_free(contents->slots);
  memory_free(contents->inputs.items);
  memory_free(contents->outputs.items);
  memory_free(contents->dependencies.items);
  *contents = (Contents){0};
}

void recording_free(Recording *recording) {
  if (!recording) return;
  release_contents(recording);
  *recording->link = recording->next;
  if (recording->next) recording->next->link = recording->link;
  memory_free(recording);
}

void recordings_release_all(void) {
  for (Recording *each = all_recordings; each; each = each->next) release_contents(each);
}

bool recording_is_current(const Recording *recording) {
  const Contents *contents = &recording->contents;
  for (int i = 0; i < contents->dependencies.count; i++) {
    const Dependency *dependency = &contents->dependencies.items[i];
    if (dependency->tensor->generation != dependency->generation ||
        dependency->tensor->requires_grad != dependency->requires_grad) {
      return false;
    }
  }
  const Device *device = contents->is_ready ? contents->plan->place.device : NULL;
  return device && (!device->check_usable || device->check_usable(device));
}

// While earlier runs are queued, new scalars must reach the device in turn with them.
static bool run_once(const Contents *contents, bool has_scalars, bool queues) {
  const Plan *plan = contents->plan;
  Device *device = plan->place.device;
  const Storage *slot = &contents->slots[SLOT_SCALARS];
  int count = has_scalars ? plan->scalar_count : 0;
  if (queues) {
    Transfer scalars = {slot, plan->place.dtype, 0, count, contents->scalars, DTYPE_F64};
    return device->upload(&scalars) && device->enqueue(device, contents->prepared);
  }
  dtype_convert(slot->host, plan->place.dtype, contents->scalars, DTYPE_F64, count);
  return device->replay ? device->replay(device, contents->prepared)
                        : device->launch(device, plan, contents->slots);
}

bool recording_replay(Recording *recording, int64_t runs, ScalarSource *source, void *context) {
  const Contents *contents = &recording->contents;
  for (int i = 0; i < contents->dependencies.count; i++) {
    const Dependency *dependency = &contents->dependencies.items[i];
    if (dependency->is_written && !tape_before_write(dependency->tensor)) return false;
  }
  if (!queue_flush()) return false;
  if (contents->checks) memset(contents->checks->storage.host, 0, tensor_bytes(contents->checks));
  Device *device = contents->plan->place.device;
  modes.launches += !device->is_host;
  bool queues = runs > 1 && device->enqueue, done = true;
  for (int64_t run = 0; done && run < runs; run++) {
    if (source) source(context, run, contents->scalars);
    done = run_once(contents, source != NULL, queues);
  }
  return (!queues || device->wait(device)) && done;
}

int64_t recording_first_failure(const Recording *recording) {
  const Tensor *checks = recording->contents.checks;
  double count = 0;
  if (checks) dtype_convert(&count, DTYPE_F64, checks->storage.host, checks->dtype, 1);
  return count < 0 ? (int64_t)-count - 1 : NONE;
}

bool recording_time_kernels(Recording *recording, int runs, double *seconds) {
  const Contents *contents = &recording->contents;
  const Plan *plan = contents->plan;
  int count = contents->dependencies.count;
  Tensor **saved = queue_flush() ? memory_zeroed((size_t)count, sizeof(Tensor *)) : NULL;
  bool done = saved != NULL;
  for (int i = 0; done && i < count; i++) {
    const Dependency *dependency = &contents->dependencies.items[i];
    if (!dependency->is_written) continue;
    saved[i] = tensor_new((Place){cpu_device(), dependency->tensor->dtype},
                          &dependency->tensor->shape, DTYPE_F32, MEMORY_RESIDENT);
    done = saved[i] && tensor_transfer(saved[i], dependency->tensor);
  }
  bool is_saved = done;
  for (int run = 0; done && run < runs; run++, seconds += plan->kernel_count) {
    done = plan->place.device->time_kernels(plan->place.device, plan, contents->slots, seconds);
  }
  for (int i = 0; saved && i < count; i++) {
    if (saved[i] && is_saved) {
      done &= tensor_transfer(contents->dependencies.items[i].tensor, saved[i]);
    }
    tensor_release(saved[i]);
  }
  memory_free((void *)saved);
  return (!plan->place.device->wait || plan->place.device->wait(plan->place.device)) && done;
}

int recording_dispatch_count(const Recording *recording) {
  const Contents *contents = &recording->contents;
  return contents->prepared ? contents->plan->place.device->count_dispatches(contents->prepared)
                            : contents->plan->kernel_count;
}

size_t recording_bytes(const Recording *recording) {
  const Contents *contents = &recording->contents;
  size_t bytes = contents->slots[SLOT_ARENA].bytes + contents->slots[SLOT_SCALARS].bytes;
  for (int i = 0; i < contents->inputs.count; i++) {
    bytes += contents->inputs.items[i]->storage.bytes;
  }
  for (int i = 0; i < contents->outputs.count; i++) {
    bytes += contents->outputs.items[i]->storage.bytes;
  }
  return bytes;
}

Tensor *recording_input(const Recording *recording, int index) {
  return recording->contents.inputs.items[index];
}

const Tensor *recording_output(const Recording *recording, int index) {
  return recording->contents.outputs.items[index];
}

const Plan *recording_plan(const Recording *recording) { return recording->contents.plan; }

Trace *recording_trace(Recording *recording) { return &recording->contents.trace; }

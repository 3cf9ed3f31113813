#include "graph/recording.h"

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
  Plan *plan;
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
  Batch batch;
  if (!batch_open(&batch, contents->trace.place, false)) return false;
  int source = batch_operand(&batch, value);
  trace_result(batch.trace, trace_call(batch.trace, OP_COPY, &source, 1, NO_ATTRIBUTES), output);
  return batch_close(&batch, "output");
}

static void stop_diverting(const Recording *recording) {
  if (in_progress != recording) return;
  in_progress = NULL;
  queue_divert(NULL, NULL);
}

static bool note_dependencies(Contents *contents) {
  const Trace *trace = &contents->trace;
  if (!ARRAY_RESERVE(contents->dependencies, trace->tensor_slots)) return false;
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
  if (!slots || !storage_allocate(&slots[SLOT_ARENA], device, plan->arena_bytes, MEMORY_RESIDENT) ||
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
  plan_free(contents->plan);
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
  return contents->is_ready;
}

bool recording_replay(Recording *recording, const double *scalars) {
  const Contents *contents = &recording->contents;
  const Plan *plan = contents->plan;
  for (int i = 0; i < contents->dependencies.count; i++) {
    const Dependency *dependency = &contents->dependencies.items[i];
    if (dependency->is_written && !tape_before_write(dependency->tensor)) return false;
  }
  if (!queue_flush()) return false;
  if (scalars) {
    dtype_convert(contents->slots[SLOT_SCALARS].host, plan->place.dtype, scalars, DTYPE_F64,
                  plan->scalar_count);
  }
  Device *device = plan->place.device;
  modes.launches += !device->is_host;
  return device->replay ? device->replay(device, contents->prepared)
                        : device->launch(device, plan, contents->slots);
}

Tensor *recording_input(const Recording *recording, int index) {
  return recording->contents.inputs.items[index];
}

const Tensor *recording_output(const Recording *recording, int index) {
  return recording->contents.outputs.items[index];
}

const Plan *recording_plan(const Recording *recording) { return recording->contents.plan; }

Trace *recording_trace(Recording *recording) { return &recording->contents.trace; }

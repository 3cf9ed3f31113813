#include "runtime/recording.h"

#include "base/failure.h"
#include "compile/compile.h"
#include "cpu/cpu.h"
#include "runtime/checks.h"
#include "runtime/tape.h"
#include "runtime/values.h"

// A tensor of the user's that replays read or write, and how it was when it was recorded.
typedef struct {
  Tensor *tensor;
  uint32_t generation;
  bool requires_grad, is_written;
} Dependency;

typedef struct {
  Builder builder; // until it is finished
  ARRAY(Tensor *) inputs;
  ARRAY(Tensor *) outputs;
  ARRAY(Dependency) dependencies;
  Reports reports;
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

static Recording *all_recordings;

Recording *recording_new(void) {
  Recording *recording = memory_zeroed(1, sizeof *recording);
  if (!recording) return NULL;
  recording->next = all_recordings;
  recording->link = &all_recordings;
  if (all_recordings) all_recordings->link = &recording->next;
  recording->contents.builder.trace.place = modes.place;
  return all_recordings = recording;
}

bool recording_begin(Recording *recording, BuilderKind kind) {
  recording->contents.builder.kind = kind;
  return check_not_recording("making another recording") && queue_flush() &&
         builder_open(&recording->contents.builder);
}

bool recording_admit(Recording *recording, const Tensor *tensor) {
  return index_map_set(&recording->contents.builder.admitted, tensor->serial, 0);
}

// Arguments and results are stored in full precision, whatever their label: indices must be exact.
Tensor *recording_add_input(Recording *recording, const Shape *shape, DType label,
                            bool has_integers) {
  Contents *contents = &recording->contents;
  if (!ARRAY_RESERVE(contents->inputs, 1)) return NULL;
  Tensor *input = tensor_new(contents->builder.trace.place, shape,
                             has_integers ? DTYPE_I32 : DTYPE_F32, MEMORY_INBOUND);
  if (!input) return NULL;
  contents->inputs.items[contents->inputs.count++] = input;
  input->label = label;
  return recording_admit(recording, input) ? input : NULL;
}

bool recording_add_output(Recording *recording, Tensor *value) {
  Contents *contents = &recording->contents;
  if (!ARRAY_RESERVE(contents->outputs, 1)) return false;
  Tensor *output = tensor_new(contents->builder.trace.place, &value->shape,
                              value->label == DTYPE_I32 ? DTYPE_I32 : DTYPE_F32, MEMORY_OUTBOUND);
  if (!output) return false;
  contents->outputs.items[contents->outputs.count++] = output;
  return queue_copy(output, value, contents->builder.trace.place, "output");
}

int recording_add_scalars(Recording *recording, Tensor *tensor) {
  Trace *trace = &recording->contents.builder.trace;
  TraceMark start = trace_mark(trace);
  if (trace_result(trace, trace_scalars(trace, NULL, tensor->shape), tensor) != NONE) {
    return start.scalars;
  }
  trace_rewind(trace, start);
  return NONE;
}

const Reports *recording_reports(const Recording *recording) {
  return &recording->contents.reports;
}

static bool note_dependencies(Contents *contents) {
  const Trace *trace = &contents->builder.trace;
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
  Storage *slots = contents->slots = memory_zeroed(
      FIRST_TENSOR_SLOT + (size_t)contents->builder.trace.tensor_slots, sizeof(Storage));
  contents->scalars = memory_zeroed((size_t)plan->scalar_count, sizeof(double));
  if (!slots || !contents->scalars ||
      !storage_allocate(&slots[SLOT_ARENA], device, plan->arena_bytes, MEMORY_RESIDENT) ||
      !storage_allocate(&slots[SLOT_SCALARS], device, plan_scalar_bytes(plan), MEMORY_INBOUND)) {
    return false;
  }
  plan_fill_scalars(plan, contents->builder.trace.scalars.items, slots[SLOT_SCALARS].host);
  trace_fill_slots(&contents->builder.trace, slots);
  if (device->record) contents->prepared = device->record(device, plan, slots);
  return contents->prepared || !device->record;
}

bool recording_finish(Recording *recording) {
  Contents *contents = &recording->contents;
  Trace *trace = &contents->builder.trace;
  builder_close(&contents->builder);
  contents->reports = contents->builder.reports;
  contents->builder.reports = (Reports){0};
  const Tensor *failure = failure_in(&contents->reports);
  const Binding *binding = failure ? trace_find(trace, failure) : NULL;
  if ((trace->can_fail = binding != NULL)) trace->failure = binding->entry;
  contents->plan = plan_compile(trace);
  contents->is_ready = contents->plan && note_dependencies(contents) && bind_memory(contents);
  builder_free(&contents->builder);
  return contents->is_ready;
}

static void release_contents(Recording *recording) {
  Contents *contents = &recording->contents;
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
  builder_free(&contents->builder);
  reports_free(&contents->reports);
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

static bool has_stopped(const Reports *reports) {
  for (const Report *report = reports->items; report < reports->items + reports->count; report++) {
    if (report->kind == CHECK_STOPS) return report_part(report, REPORT_SITE, 0) != 0;
  }
  return false;
}

bool recording_replay(Recording *recording, int64_t runs, ScalarSource *source, void *context) {
  const Contents *contents = &recording->contents;
  for (int i = 0; i < contents->dependencies.count; i++) {
    const Dependency *dependency = &contents->dependencies.items[i];
    if (dependency->is_written && !tape_before_write(dependency->tensor)) return false;
  }
  if (!queue_flush()) return false;
  reports_clear(&contents->reports);
  Device *device = contents->plan->place.device;
  modes.launches += !device->is_host;
  bool queues = runs > 1 && device->enqueue, done = true;
  for (int64_t run = 0; done && run < runs; run++) {
    if (source) source(context, run, contents->scalars);
    done = run_once(contents, source != NULL, queues);
    if (run + 1 < runs && !queues && has_stopped(&contents->reports)) break;
  }
  return (!queues || device->wait(device)) && done;
}

bool recording_time_kernels(Recording *recording, int runs, double *seconds) {
  const Contents *contents = &recording->contents;
  const char *unused;
  const Plan *plan = recording_running_plan(recording, &unused);
  int count = contents->dependencies.count;
  reports_clear(&contents->reports);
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

double recording_dispatch_count(const Recording *recording) {
  const Contents *contents = &recording->contents;
  return contents->prepared ? contents->plan->place.device->count_dispatches(contents->prepared)
                            : contents->plan->kernel_runs;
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

const Plan *recording_running_plan(const Recording *recording, const char **refusal) {
  const Contents *contents = &recording->contents;
  *refusal = NULL;
  return contents->prepared ? contents->plan->place.device->plan_of(contents->prepared, refusal)
                            : contents->plan;
}

Trace *recording_trace(Recording *recording) { return &recording->contents.builder.trace; }

#include "cpu/cpu.h"

#include "base/failure.h"
#include "base/system.h"
#include "cpu/loops.h"
#include "cpu/spares.h"
#include "cpu/threads.h"

typedef struct {
  const char *name;
  bool (*is_available)(void);
  KernelSet *f32, *f64;
} InstructionSet;

static bool always(void) { return true; }

#ifdef __x86_64__
static bool has_avx2(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
}
#endif

static const InstructionSet instruction_sets[] = {
#if defined(__x86_64__)
    {"avx512", has_avx512, kernels_avx512_f32, kernels_avx512_f64},
    {"avx2", has_avx2, kernels_avx2_f32, kernels_avx2_f64},
#elif defined(__aarch64__)
    {"neon", always, kernels_neon_f32, kernels_neon_f64},
#endif
    {"generic", always, kernels_generic_f32, kernels_generic_f64},
};

static const InstructionSet *in_use = &instruction_sets[LENGTH_OF(instruction_sets) - 1];

const char *cpu_instruction_set(void) { return in_use->name; }

const char *cpu_available_instruction_set(int index) {
  for (int i = 0; i < LENGTH_OF(instruction_sets); i++) {
    if (instruction_sets[i].is_available() && index-- == 0) return instruction_sets[i].name;
  }
  return NULL;
}

bool cpu_use_instruction_set(const char *name) {
  for (int i = 0; i < LENGTH_OF(instruction_sets); i++) {
    if (strcmp(instruction_sets[i].name, name) != 0 || !instruction_sets[i].is_available()) {
      continue;
    }
    in_use = &instruction_sets[i];
    return true;
  }
  return FAIL(FAILURE_ARGUMENT, "this processor has no instruction set \"%s\"", name);
}

void cpu_start(void) {
  dtype_convert_in_bulk = cpu_convert;
  cpu_use_instruction_set(cpu_available_instruction_set(0));
  cpu_set_thread_count(system_processor_count());
}

void cpu_stop(void) {
  threads_stop();
  spares_drop();
}

typedef struct {
  const Work *work;
  RangeKernel *kernel;
  int64_t count, tasks;
} RangeJob;

static void run_range(const void *context, int task, void *workspace) {
  const RangeJob *job = context;
  job->kernel(&(Work){job->work->kernel, job->work->slots, workspace, true, NULL},
              job->count * task / job->tasks, job->count * (task + 1) / job->tasks);
}

void run_ranges_on_threads(const Work *work, RangeKernel *kernel, int64_t count, int tasks) {
  threads_run(run_range, &(RangeJob){work, kernel, count, tasks}, tasks);
}

static bool allocate(Device *device, Storage *storage, size_t bytes, MemoryUse use) {
  (void)device, (void)use;
  storage->host = storage->block = spares_take(bytes);
  return storage->block != NULL;
}

static void release(Storage *storage) { spares_give(storage->block, storage->bytes); }

static void *stored_at(const Transfer *transfer) {
  return (char *)transfer->storage->host + (size_t)transfer->first * dtype_bytes(transfer->dtype);
}

static bool upload(const Transfer *transfer) {
  if (!transfer->host) {
    memset(transfer->storage->host, 0, (size_t)transfer->count * dtype_bytes(transfer->dtype));
    return true;
  }
  dtype_convert_in_bulk(stored_at(transfer), transfer->dtype, transfer->host, transfer->host_dtype,
                        transfer->count);
  return true;
}

static bool download(const Transfer *transfer) {
  dtype_convert_in_bulk(transfer->host, transfer->host_dtype, stored_at(transfer), transfer->dtype,
                        transfer->count);
  return true;
}

static bool report_memory(Device *device, MemoryReport *report) {
  (void)device;
  *report = (MemoryReport){system_free_memory(), system_total_memory()};
  return true;
}

static size_t scratch_bytes(const Device *device, const Kernel *kernel) {
  (void)device;
  if (kernel->kind == KIND_LOOP) return loop_scratch_bytes(&kernel->loop);
  if (kernel->tiling && !kernel->tiling->kernels[kernel - kernel->tiling->first].sums) return 0;
  if (parts_of_sum(kernel) > 1) {
    return (size_t)(parts_of_sum(kernel) * kernel->outputs->count) *
           dtype_bytes(kernel->outputs->dtype);
  }
  if (is_long_scatter(kernel->op, kernel->outputs->dtype, &kernel->axis)) {
    return (size_t)kernel->outputs->count * sizeof(double);
  }
  if (eliminates(kernel->op)) {
    return (size_t)kernel->inputs->count * dtype_bytes(kernel->inputs->dtype);
  }
  if (kernel->op != OP_ARGSORT) return 0;
  // Sorting works between two lists of (rank, position).
  return 4 * (size_t)(shares_of_sort(kernel) * kernel->axis.length) *
         dtype_bytes(kernel->outputs->dtype);
}

// The kernels of a tiling share its time as they do on the first thread.
static void time_span(KernelSet *run, const Work *work) {
  int span = kernels_run_by(work->kernel);
  for (int i = 0; i < span; i++) work->seconds[i] = 0;
  double start = system_seconds();
  run(work);
  double all = system_seconds() - start, counted = 0;
  for (int i = 0; i < span; i++) counted += work->seconds[i];
  for (int i = 0; i < span; i++) {
    work->seconds[i] = counted > 0 ? all * work->seconds[i] / counted : all / span;
  }
}

// Without `seconds`, it is a plain launch.
static bool time_kernels(Device *device, const Plan *plan, const Storage *slots, double *seconds) {
  (void)device;
  void *workspace = threads_prepare();
  if (!workspace) return false;
  KernelSet *run = plan->place.dtype == DTYPE_F32 ? in_use->f32 : in_use->f64;
  // The moments of a dead unit decay into subnormal numbers, on which some processors are a
  // hundred times slower. So f32 results are flushed to zero there, as on a GPU. Doubles are too
  // where they update state, since rounding would keep them subnormal for good.
  bool flushes = plan->place.dtype == DTYPE_F32 || plan->overwrites;
  FloatMode before = float_mode();
  if (flushes) float_mode_set(float_mode_flushing(before));
  for (int i = 0; i < plan->kernel_count; i += kernels_run_by(&plan->kernels[i])) {
    Work work = {&plan->kernels[i], slots, workspace, false, seconds ? seconds + i : NULL};
    if (seconds) {
      time_span(run, &work);
    } else {
      run(&work);
    }
  }
  if (flushes) float_mode_set(before);
  return true;
}

static bool launch(Device *device, const Plan *plan, Storage *slots) {
  return time_kernels(device, plan, slots, NULL);
}

Device *cpu_device(void) {
  static Device device = {.name = "CPU",
                          .is_host = true,
                          .allocate = allocate,
                          .release = release,
                          .upload = upload,
                          .download = download,
                          .report_memory = report_memory,
                          .scratch_bytes = scratch_bytes,
                          .launch = launch,
                          .time_kernels = time_kernels};
  return &device;
}

// The kernels are written once, in cpu/kernels/, and compiled for each instruction set and dtype by
// the files of cpu/isa/.
#pragma once

#include "cpu/threads.h"
#include "ir/plan.h"

// A kernel and the memory that it runs on.
typedef struct {
  const Kernel *kernel;
  const Storage *slots;
  void *workspace; // of the thread that runs it
  bool is_alone;   // the other threads have work of their own
} Work;

typedef void KernelSet(const Work *work);

KernelSet kernels_generic_f32, kernels_generic_f64, kernels_avx2_f32, kernels_avx2_f64,
    kernels_avx512_f32, kernels_avx512_f64, kernels_neon_f32, kernels_neon_f64;

static inline void *address_of(const Work *work, const Access *access) {
  return (char *)work->slots[access->slot].host + access->offset;
}

static inline const void *input_of(const Work *work, int index) {
  return address_of(work, &work->kernel->inputs[index]);
}

static inline void *output_of(const Work *work, int index) {
  return address_of(work, &work->kernel->outputs[index]);
}

static inline void *scratch_of(const Work *work) {
  return (char *)work->slots[SLOT_ARENA].host + work->kernel->scratch;
}

// As threads_share() and threads_run(), for a kernel.
static inline int share_work(const Work *work, double cost, double worth_a_thread) {
  return work->is_alone || cost < 2 * worth_a_thread ? 1 : threads_share(cost, worth_a_thread);
}

static inline void run_tasks(const Work *work, Task *task, const void *context, int count) {
  if (count == 1) {
    task(context, 0, work->workspace);
  } else {
    threads_run(task, context, count);
  }
}

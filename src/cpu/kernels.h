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
  double *seconds; // NULL, or where a tiling adds up the time of each of its kernels
} Work;

// Running the first kernel of a tiling runs them all.
static inline int kernels_run_by(const Kernel *kernel) {
  return kernel->tiling ? kernel->tiling->count : 1;
}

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

// Does items `first` to `end - 1` of a kernel's work, which must not depend on each other.
typedef void RangeKernel(const Work *work, int64_t first, int64_t end);

void run_ranges_on_threads(const Work *work, RangeKernel *kernel, int64_t count, int tasks);

// Does all `count` items, which touch so many `elements`.
static inline void run_ranges(const Work *work, RangeKernel *kernel, int64_t count,
                              int64_t elements) {
  const double WORTH_A_THREAD = 16e3;
  int tasks = (int)smaller(share_work(work, (double)elements, WORTH_A_THREAD), count);
  if (tasks > 1) {
    run_ranges_on_threads(work, kernel, count, tasks);
  } else {
    kernel(work, 0, count);
  }
}

// Of OP_CONVOLVE_TO_WEIGHT.
static inline int64_t images_of_gradient(const Kernel *kernel) {
  return kernel->inputs->count / (area_of(kernel->window.result) * kernel->window.filters);
}

// A long sum with a small result, such as a weight's gradient over a large batch, is cut into parts
// for threads to share. Their results lie in the kernel's working memory, and are added in order.
// Their number depends on the shapes alone.
static inline int64_t parts_of_sum(const Kernel *kernel) {
  enum { SHORTEST_PART = 512, FEWEST_PARTS = 8, MOST_PARTS = 32, LONGEST_SIDE = 128 };
  if (kernel->op == OP_ATTEND_BACKWARD) { // its heads need no parts to be shared
    const Attention *sizes = &kernel->attention;
    int64_t wanted = divide_up(FEWEST_PARTS, sizes->heads * sizes->samples);
    return larger(smaller(wanted, sizes->queries / LONGEST_SIDE), 1);
  }
  if (kernel->tiling) return kernel->tiling->parts;
  if (kernel->is_for_tile) return 1;
  if (kernel->op == OP_CONVOLVE_TO_WEIGHT) { // in whole images, which outweigh the parts' results
    int64_t read = kernel->inputs[0].count + kernel->inputs[1].count;
    int64_t most = smaller(images_of_gradient(kernel), read / kernel->outputs->count);
    return most < FEWEST_PARTS ? 1 : most < MOST_PARTS ? FEWEST_PARTS : MOST_PARTS / 2;
  }
  int64_t length = 0;
  if (kernel->op == OP_MATMUL) {
    const Product *product = &kernel->product;
    bool is_small = larger(product->rows, product->columns) <= LONGEST_SIDE;
    if (is_small && product->batches[0] == 1) length = product->depth;
  } else if (kernel->op == OP_SUM && kernel->axis.outer == 1 && kernel->axis.inner > 1) {
    length = kernel->axis.length;
  }
  int64_t parts = length / SHORTEST_PART;
  return parts < FEWEST_PARTS ? 1 : smaller(parts, MOST_PARTS);
}

// The most threads that sort a kernel's lines.
static inline int64_t shares_of_sort(const Kernel *kernel) {
  return smaller(kernel->axis.outer, 16);
}

// Work on data that comes from the host program or goes to it, on as many threads as pay.
#include <stdatomic.h>

#include "base/memory.h"
#include "cpu/cpu.h"
#include "cpu/threads.h"

static const double WORTH_A_THREAD = 3e4; // elements

typedef struct {
  char *target;
  const char *source;
  DType target_dtype, source_dtype;
  int64_t count, per_task;
} Conversion;

static void convert_part(const void *context, int task, void *workspace) {
  (void)workspace;
  const Conversion *job = context;
  int64_t first = smaller(task * job->per_task, job->count);
  dtype_convert(job->target + (size_t)first * dtype_bytes(job->target_dtype), job->target_dtype,
                job->source + (size_t)first * dtype_bytes(job->source_dtype), job->source_dtype,
                smaller(job->per_task, job->count - first));
}

void cpu_convert(void *target, DType target_dtype, const void *source, DType source_dtype,
                 int64_t count) {
  int tasks = threads_share((double)count, WORTH_A_THREAD);
  int64_t per_task = tasks == 1 ? count : round_up(divide_up(count, tasks), CACHE_LINE);
  threads_run(convert_part,
              &(Conversion){target, source, target_dtype, source_dtype, count, per_task}, tasks);
}

typedef struct {
  const float *indices;
  int64_t count, limit, tasks;
  atomic_bool *has_doubts;
} IndexCheck;

enum { WHOLE_FROM = 1 << 23 }; // adding that rounds a smaller f32 to a whole number

static inline int is_index(float x, float end) {
  float shifted = x + WHOLE_FROM;
  return (x >= 0) & (x < end) & (shifted - WHOLE_FROM == x);
}

// Fixed runs without a branch let -O2 use vectors.
static void check_part(const void *context, int task, void *workspace) {
  enum { RUN = 64 };
  (void)workspace;
  const IndexCheck *job = context;
  const float *x = job->indices + job->count * task / job->tasks,
              *last = job->indices + job->count * (task + 1) / job->tasks;
  float end = (float)smaller(job->limit, WHOLE_FROM);
  int are_good = 1;
  for (; last - x >= RUN; x += RUN) {
    for (int i = 0; i < RUN; i++) are_good &= is_index(x[i], end);
  }
  for (; x < last; x++) are_good &= is_index(*x, end);
  if (!are_good) *job->has_doubts = true;
}

bool cpu_are_surely_indices(const float *indices, int64_t count, int64_t limit) {
  atomic_bool has_doubts = false;
  int tasks = threads_share((double)count, WORTH_A_THREAD);
  threads_run(check_part, &(IndexCheck){indices, count, limit, tasks, &has_doubts}, tasks);
  return !has_doubts;
}

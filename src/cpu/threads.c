#include "cpu/threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/system.h"
#include "cpu/cpu.h"

// Long enough to bridge the gap between the kernels of a training step.
static const double SPIN_SECONDS = 300e-6;

typedef struct {
  pthread_t thread;
  void *workspace;
} Worker;

static struct {
  int64_t process;
  int limit, worker_count;
  Worker workers[MAX_THREADS];
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  atomic_int sleepers;
  atomic_bool is_stopping;

  // The job. A thread reads it only after claiming one of its tasks, when it cannot change.
  Task *task;
  const void *context;
  int count;
  FloatMode float_mode;
  atomic_int unclaimed, unfinished;
} pool;

static void *own_workspace;

// A forked child has none of the workers, and their lock may be held for ever.
static void adopt_process(void) {
  if (pool.process == system_process_id()) return;
  while (pool.worker_count > 0) memory_free(pool.workers[--pool.worker_count].workspace);
  pool.process = system_process_id();
  pool.limit = 1;
  pool.sleepers = 0;
  pthread_mutex_init(&pool.mutex, NULL);
  pthread_cond_init(&pool.wake, NULL);
}

int cpu_thread_count(void) {
  adopt_process();
  return pool.limit;
}

void cpu_set_thread_count(int count) {
  adopt_process();
  if (count <= pool.worker_count) threads_stop();
  pool.limit = (int)larger(1, smaller(count, MAX_THREADS));
}

static void take_tasks(void *workspace) {
  int left = pool.unclaimed;
  while (left > 0) {
    if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
    float_mode_set(pool.float_mode);
    pool.task(pool.context, pool.count - left, workspace);
    pool.unfinished--;
    left = pool.unclaimed;
  }
}

static bool is_called(void) { return pool.unclaimed > 0 || pool.is_stopping; }

static void wait_until_called(void) {
  for (double end = system_seconds() + SPIN_SECONDS; system_seconds() < end;) {
    for (int i = 0; i < 64; i++) {
      if (is_called()) return;
      system_pause();
    }
  }
  pthread_mutex_lock(&pool.mutex);
  pool.sleepers++;
  while (!is_called()) pthread_cond_wait(&pool.wake, &pool.mutex);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.mutex);
}

static void *work(void *workspace) {
  while (!pool.is_stopping) {
    take_tasks(workspace);
    wait_until_called();
  }
  return NULL;
}

static void wake_workers(void) {
  if (pool.sleepers == 0) return;
  pthread_mutex_lock(&pool.mutex);
  pthread_cond_broadcast(&pool.wake);
  pthread_mutex_unlock(&pool.mutex);
}

// If a worker cannot start, the other threads take its tasks.
static void start_workers(int wanted) {
  while (pool.worker_count < wanted) {
    Worker *worker = &pool.workers[pool.worker_count];
    worker->workspace = memory_allocate(WORKSPACE_BYTES);
    if (!worker->workspace || !system_start_thread(&worker->thread, work, worker->workspace)) {
      memory_free(worker->workspace);
      break;
    }
    pool.worker_count++;
  }
}

void *threads_prepare(void) {
  if (!own_workspace) own_workspace = memory_allocate(WORKSPACE_BYTES);
  return own_workspace;
}

int threads_share(double cost, double worth_a_thread) {
  double shares = cost / worth_a_thread;
  if (shares < 2) return 1;
  int limit = cpu_thread_count();
  return shares < limit ? (int)shares : limit;
}

void threads_run(Task *task, const void *context, int count) {
  if (count == 1) {
    task(context, 0, own_workspace);
    return;
  }
  int wanted = (int)smaller(count, pool.limit) - 1;
  if (pool.worker_count < wanted) start_workers(wanted);
  pool.task = task;
  pool.context = context;
  pool.float_mode = float_mode();
  pool.unfinished = pool.count = count;
  pool.unclaimed = count;
  wake_workers();
  take_tasks(own_workspace);
  for (unsigned spins = 1; pool.unfinished > 0; spins++) {
    system_pause();
    if (spins % 4096 == 0) sched_yield(); // the worker may be waiting for this very processor
  }
}

void threads_stop(void) {
  adopt_process();
  pool.is_stopping = true;
  wake_workers();
  while (pool.worker_count > 0) {
    Worker *worker = &pool.workers[--pool.worker_count];
    pthread_join(worker->thread, NULL);
    memory_free(worker->workspace);
  }
  pool.is_stopping = false;
  memory_free(own_workspace);
  own_workspace = NULL;
}

#include "cpu/threads.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/system.h"
#include "cpu/cpu.h"
#include "ir/plan.h"

// The first bridges the gaps between the kernels of a training step. The second also bridges a time
// loop or the wait for a slower core, but would take too much from a busy machine.
static const double SPIN_SECONDS = 300e-6, LONG_SPIN_SECONDS = 1e-3;

// A thread, and the task with the same number. The calling thread is number 0. A thread takes its
// own task first, so from kernel to kernel it gets the same columns, which its cache still holds.
typedef struct {
  _Alignas(CACHE_LINE) atomic_bool has_task;
  atomic_bool is_asleep;
  pthread_t thread;
  pthread_cond_t wake;
  void *workspace;
} Seat;

static struct {
  int64_t process;
  int limit, highest_limit, processors, worker_count;
  Seat seats[MAX_THREADS];
  pthread_mutex_t mutex;
  atomic_bool is_stopping;

  // The job. A thread reads it only after claiming one of its tasks, when it cannot change.
  Task *task;
  const void *context;
  FloatMode float_mode;
  atomic_int count, unfinished;

  double credit, alone_until; // in seconds: see keep_score()
  atomic_bool spins_long;
} pool;

// A forked child has none of the workers, and their lock may be held for ever.
static void adopt_process(void) {
  if (pool.process == system_process_id()) return;
  for (; pool.worker_count > 0; pool.worker_count--) {
    memory_free(pool.seats[pool.worker_count].workspace);
    pool.seats[pool.worker_count].is_asleep = false;
  }
  pool.process = system_process_id();
  pool.limit = 1;
  pthread_mutex_init(&pool.mutex, NULL);
}

int cpu_thread_count(void) {
  adopt_process();
  return pool.limit;
}

void cpu_set_thread_count(int count) {
  adopt_process();
  if (count <= pool.worker_count) threads_stop();
  pool.limit = (int)larger(1, smaller(count, MAX_THREADS));
  if (pool.limit <= pool.highest_limit) return; // counting the processors reads files
  pool.highest_limit = pool.limit;
  pool.processors = system_processor_count();
}

// Its own task, and then those of the threads that have not come yet. Gives how many it did.
static int take_tasks(const Seat *own) {
  int done = 0, count = pool.count, first = (int)(own - pool.seats);
  for (int i = 0; i < count; i++) {
    int index = (first + i) % count;
    atomic_bool *has_task = &pool.seats[index].has_task;
    if (!*has_task || !atomic_exchange(has_task, false)) continue;
    float_mode_set(pool.float_mode);
    pool.task(pool.context, index, own->workspace);
    pool.unfinished--;
    done++;
  }
  return done;
}

static bool is_called(const Seat *seat) { return seat->has_task || pool.is_stopping; }

static void wait_until_called(Seat *seat) {
  double spin = pool.spins_long ? LONG_SPIN_SECONDS : SPIN_SECONDS;
  for (double end = system_seconds() + spin; system_seconds() < end;) {
    for (int i = 0; i < 64; i++) {
      if (is_called(seat)) return;
      system_pause();
    }
  }
  pthread_mutex_lock(&pool.mutex);
  seat->is_asleep = true;
  if (!is_called(seat)) pthread_cond_wait(&seat->wake, &pool.mutex);
  seat->is_asleep = false;
  pthread_mutex_unlock(&pool.mutex);
}

static void *work(void *seat) {
  while (!pool.is_stopping) {
    if (is_called(seat)) take_tasks(seat);
    wait_until_called(seat);
  }
  return NULL;
}

// The workers from 1 to `last`. Each is woken once, however many jobs pass before it comes.
// Gives whether any was asleep.
static bool wake_workers(int last) {
  bool any = false;
  for (Seat *seat = pool.seats + 1; seat <= pool.seats + last; seat++) {
    if (!seat->is_asleep) continue;
    pthread_mutex_lock(&pool.mutex);
    seat->is_asleep = false;
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_signal(&seat->wake);
    any = true;
  }
  return any;
}

// If a worker cannot start, the other threads take its tasks.
static void start_workers(int wanted) {
  while (pool.worker_count < wanted) {
    Seat *seat = &pool.seats[pool.worker_count + 1];
    if (!(seat->workspace = memory_allocate(WORKSPACE_BYTES + LANE_BYTES))) break;
    pthread_cond_init(&seat->wake, NULL);
    if (!system_start_thread(&seat->thread, work, seat)) {
      pthread_cond_destroy(&seat->wake);
      memory_free(seat->workspace);
      break;
    }
    pool.worker_count++;
  }
}

void *threads_prepare(void) {
  if (!pool.seats->workspace) pool.seats->workspace = memory_allocate(WORKSPACE_BYTES + LANE_BYTES);
  return pool.seats->workspace;
}

bool threads_are_awake(void) { return pool.worker_count > 0 && !pool.seats[1].is_asleep; }

int threads_share(double cost, double worth_a_thread) {
  double shares = cost / worth_a_thread;
  if (shares < 2 || (pool.alone_until > 0 && system_seconds() < pool.alone_until)) return 1;
  int limit = cpu_thread_count();
  return shares < limit ? (int)shares : limit;
}

// On a busy machine a worker may not come, or may lose its processor in the middle of a task and
// keep all waiting. When workers have cost more time than they have saved, the caller works alone
// for so long that the loss stays a few percent.
static void keep_score(double saved, double now) {
  const double MOST_CREDIT = 0.1, MOST_DEBT = 4e-3, PAUSE_PER_DEBT = 40, LONGEST_PAUSE = 1;
  pool.alone_until = 0;
  pool.credit = fmin(pool.credit + saved, MOST_CREDIT);
  if (pool.spins_long != (pool.credit > MOST_CREDIT / 4)) pool.spins_long = !pool.spins_long;
  if (pool.credit > -MOST_DEBT) return;
  pool.alone_until = now + fmin(PAUSE_PER_DEBT * -pool.credit, LONGEST_PAUSE);
  pool.credit = 0;
}

void threads_run(Task *task, const void *context, int count) {
  if (count == 1) {
    task(context, 0, pool.seats->workspace);
    return;
  }
  // Threads beyond the processors would only hold each other up.
  int workers = (int)smaller(count, pool.processors) - 1;
  bool are_new = pool.worker_count < workers;
  if (are_new) start_workers(workers);
  pool.task = task;
  pool.context = context;
  pool.float_mode = float_mode();
  pool.unfinished = pool.count = count;
  for (int i = 0; i < count; i++) pool.seats[i].has_task = true;
  double called = system_seconds();
  bool were_asleep = wake_workers(workers);
  double start = were_asleep ? system_seconds() : called;
  int done = take_tasks(pool.seats);
  double own = system_seconds() - start;
  for (unsigned spins = 1; pool.unfinished > 0; spins++) {
    system_pause();
    if (spins % 4096 == 0) sched_yield(); // the worker may be waiting for this very processor
  }
  double end = system_seconds(), taken = end - called;
  // The caller's own tasks may have been held up too, so a saving counts no more than the job took.
  // A worker that is awake and does not come has taken a processor from someone.
  double saved =
      done == count && !were_asleep ? -taken / 4 : fmin(own * count / fmax(done, 1) - taken, taken);
  if (!are_new) keep_score(saved, end);
}

void threads_stop(void) {
  adopt_process();
  pool.is_stopping = true;
  wake_workers(pool.worker_count);
  for (; pool.worker_count > 0; pool.worker_count--) {
    Seat *seat = &pool.seats[pool.worker_count];
    pthread_join(seat->thread, NULL);
    pthread_cond_destroy(&seat->wake);
    memory_free(seat->workspace);
  }
  pool.is_stopping = false;
  memory_free(pool.seats->workspace);
  pool.seats->workspace = NULL;
}

// The thread pool. The calling thread works too, so a worker that is slow to wake delays nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Each thread has this much memory of its own, for packed panels and registers. Its lane follows.
enum { WORKSPACE_BYTES = 4 << 20 };

typedef void Task(const void *context, int index, void *workspace);

// The calling thread's workspace, or NULL. Tasks that use one need this first.
void *threads_prepare(void);

// How many tasks to cut `cost` into so that each has at least `worth_a_thread` of it.
int threads_share(double cost, double worth_a_thread);

// Whether workers are still looking for work, so that a small share costs little to hand out.
bool threads_are_awake(void);

// Runs tasks 0 to `count - 1`, at most as many as threads_share() gave, and returns when all are
// done.
void threads_run(Task *task, const void *context, int count);

void threads_stop(void);

// The processor's floating-point control word, which workers take from the calling thread.
typedef uint64_t FloatMode;

#if defined(__x86_64__)
#include <xmmintrin.h>
static inline FloatMode float_mode(void) { return _mm_getcsr(); }
static inline void float_mode_set(FloatMode mode) { _mm_setcsr((unsigned)mode); }
static inline FloatMode float_mode_flushing(FloatMode mode) { return mode | _MM_FLUSH_ZERO_ON; }
#else // subnormal numbers cost nothing extra on Arm
static inline FloatMode float_mode(void) { return 0; }
static inline void float_mode_set(FloatMode mode) { (void)mode; }
static inline FloatMode float_mode_flushing(FloatMode mode) { return mode; }
#endif

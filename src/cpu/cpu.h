// The CPU back end.
#pragma once

#include "base/device.h"

// Picks the best instruction set that the processor has.
void cpu_start(void);
void cpu_stop(void);

// The memory of such a tensor is used again: see spares.h.
enum { LARGE_TENSOR_BYTES = 256 << 10 };

Device *cpu_device(void);

// "avx512", "avx2", "neon" or "generic".
const char *cpu_instruction_set(void);

// The name of each instruction set that this processor can run, best first; NULL past the last.
const char *cpu_available_instruction_set(int index);
bool cpu_use_instruction_set(const char *name);

// The most threads that a kernel uses. Results do not depend on it. A forked child starts with one.
enum { MAX_THREADS = 256 };
int cpu_thread_count(void);
void cpu_set_thread_count(int count);

// bulk.c. As dtype_convert().
void cpu_convert(void *target, DType target_dtype, const void *source, DType source_dtype,
                 int64_t count);

// Whether all are whole numbers from 0 to `limit - 1`. It gives false for any from 2^23 on.
bool cpu_are_surely_indices(const float *indices, int64_t count, int64_t limit);

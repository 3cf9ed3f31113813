// The little that the core asks of the operating system, apart from threads.
#pragma once

#include <stdint.h>

// Differs in a forked child, which inherits neither threads nor a usable GPU.
int64_t system_process_id(void);

// Does nothing if it cannot.
void system_make_folder(const char *path);

// The processors that this process may run on.
int system_processor_count(void);

// Installed and unused memory in bytes; 0 where the system does not tell.
double system_total_memory(void);
double system_free_memory(void);

double system_seconds(void);

// A shared library and its functions, or NULL. Libraries stay loaded.
typedef void (*AnyFunction)(void);
void *system_open_library(const char *name);
AnyFunction system_find_function(void *library, const char *name);

// Tells the processor that this thread is waiting in a loop.
static inline void system_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

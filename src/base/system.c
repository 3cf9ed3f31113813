#define _GNU_SOURCE // for sched_getaffinity
#include "base/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int64_t process_id;

static void note_process_id(void) { process_id = getpid(); }

// Every GPU op asks, and a system call can cost more than the op.
int64_t system_process_id(void) {
  if (process_id == 0 && pthread_atfork(NULL, NULL, note_process_id) == 0) note_process_id();
  return process_id ? process_id : getpid();
}

void system_make_folder(const char *path) { mkdir(path, S_IRWXU); }

int system_processor_count(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (int)online : 1;
}

static double page_bytes(int which) {
  return (double)sysconf(which) * (double)sysconf(_SC_PAGESIZE);
}

double system_total_memory(void) { return page_bytes(_SC_PHYS_PAGES); }

double system_free_memory(void) {
#ifdef _SC_AVPHYS_PAGES
  return page_bytes(_SC_AVPHYS_PAGES);
#else
  return 0;
#endif
}

double system_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void *system_open_library(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

AnyFunction system_find_function(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  AnyFunction function;
  memcpy(&function, &symbol, sizeof function); // ISO C has no cast from data to function pointers
  return function;
}

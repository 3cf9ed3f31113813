#define _GNU_SOURCE // for sched_getaffinity and dladdr
#include "base/system.h"

#ifndef _WIN32
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/failure.h"

// ---- The process ----

#ifdef __linux__
static int64_t process_id;

static void note_process_id(void) { process_id = getpid(); }

// Every GPU op asks, and a system call can cost more than the op.
int64_t system_process_id(void) {
  if (process_id == 0 && pthread_atfork(NULL, NULL, note_process_id) == 0) note_process_id();
  return process_id ? process_id : getpid();
}
#else // a fork handler may outlive its library there
int64_t system_process_id(void) { return getpid(); }
#endif

static int allowed_processors(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (int)online : 1;
}

// The first two numbers in a file; 0 for each that it lacks.
static void read_numbers(const char *path, double numbers[2]) {
  char text[64] = "", *rest = text;
  FILE *file = fopen(path, "r");
  bool has_text = file && fgets(text, sizeof text, file);
  if (file) fclose(file);
  for (int i = 0; i < 2; i++) numbers[i] = has_text ? strtod(rest, &rest) : 0;
}

// A control group may use so many microseconds in each period. The files differ with the version of
// Linux's cgroups. Gives 0 if there is no limit.
static double quota_in(const char *root, const char *group) {
  char path[LONGEST_PATH];
  double quota[2], period[2];
  snprintf(path, sizeof path, "%s%s/cpu.max", root, group);
  read_numbers(path, quota);
  if (quota[0] > 0 && quota[1] > 0) return quota[0] / quota[1];
  snprintf(path, sizeof path, "%s/cpu%s/cpu.cfs_quota_us", root, group);
  read_numbers(path, quota);
  snprintf(path, sizeof path, "%s/cpu%s/cpu.cfs_period_us", root, group);
  read_numbers(path, period);
  return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : 0;
}

// Each line of `groups` is like "0::/user.slice/job" or "3:cpu,cpuacct:/job". The groups around
// that one limit it too, and a container sees its own as the root.
int system_processors_within_quota(int processors, const char *root, const char *groups) {
  char line[512];
  FILE *file = fopen(groups, "r");
  while (file && fgets(line, sizeof line, file)) {
    char *group = strchr(line, '/');
    if (!group || !(strstr(line, "::") || strstr(line, ":cpu:") || strstr(line, ":cpu,"))) continue;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = '\0';
      double quota = quota_in(root, group);
      if (quota > 0 && quota < processors) processors = quota < 1 ? 1 : (int)(quota + 0.5);
    }
  }
  if (file) fclose(file);
  return processors;
}

int system_processor_count(void) {
  return system_processors_within_quota(allowed_processors(), "/sys/fs/cgroup",
                                        "/proc/self/cgroup");
}

static double page_bytes(int which) {
  return (double)sysconf(which) * (double)sysconf(_SC_PAGESIZE);
}

// The lesser of `bytes` and the number in a file, if it has one.
static double within_limit(double bytes, const char *path) {
  double limit[2];
  read_numbers(path, limit);
  return limit[0] > 0 && limit[0] < bytes ? limit[0] : bytes;
}

// A container sees its own limit in one of these two files, by the version of Linux's cgroups.
double system_total_memory(void) {
  static double total;
  if (total > 0) return total;
  total = within_limit(page_bytes(_SC_PHYS_PAGES), "/sys/fs/cgroup/memory.max");
  return total = within_limit(total, "/sys/fs/cgroup/memory/memory.limit_in_bytes");
}

double system_free_memory(void) {
#ifdef _SC_AVPHYS_PAGES
  double unused = page_bytes(_SC_AVPHYS_PAGES);
  return unused < system_total_memory() ? unused : system_total_memory();
#else
  return 0;
#endif
}

void system_prefer_large_pages(void *block, size_t bytes) {
#ifdef MADV_HUGEPAGE
  enum { WORTH_ASKING = 3 << 20 };
  if (bytes < WORTH_ASKING) return;
  size_t before = (uintptr_t)block % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)block - before, before + bytes, MADV_HUGEPAGE);
#else
  (void)block, (void)bytes;
#endif
}

double system_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

bool system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, before; // a new thread inherits the mask
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20); // macOS gives too little for a driver's compiler
  bool has_started = pthread_create(thread, &attributes, run, argument) == 0;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return has_started;
}

void *system_open_library(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

AnyFunction system_find_function(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  AnyFunction function;
  memcpy(&function, &symbol, sizeof function); // ISO C has no cast from data to function pointers
  return function;
}

void system_pin_library(void) {
  static const char inside;
  Dl_info library;
  if (dladdr(&inside, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NODELETE);
}

// ---- Files ----

FILE *system_open_stream(const char *path, bool writes) {
  return fopen(path, writes ? "wb" : "rb");
}

void system_make_folder(const char *path) { mkdir(path, S_IRWXU); }

bool system_rename(const char *from, const char *to) { return rename(from, to) == 0; }

void system_remove(const char *path) { remove(path); }

bool system_is_special(const char *path) {
  struct stat found;
  return stat(path, &found) == 0 && !S_ISREG(found.st_mode) && !S_ISDIR(found.st_mode);
}

bool system_lock(const char *path, SystemFile *file) {
  int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK, 0600);
  if (lock < 0) return false;
  // Its last holder may have removed it since it was opened.
  struct stat held, named;
  bool is_locked = flock(lock, LOCK_EX | LOCK_NB) == 0;
  if (!is_locked && errno != EWOULDBLOCK) unlink(path); // the file system has no locks
  if (!is_locked || fstat(lock, &held) != 0 || lstat(path, &named) != 0 ||
      held.st_ino != named.st_ino) {
    close(lock);
    return false;
  }
  *file = lock;
  return true;
}

void system_unlock(const char *path, SystemFile file) {
  unlink(path);
  close((int)file);
}

bool system_real_path(const char *path, char real[LONGEST_PATH]) {
  char *found = realpath(path, NULL);
  bool fits = found && snprintf(real, LONGEST_PATH, "%s", found) < LONGEST_PATH;
  free(found);
  return fits;
}

static bool check(bool succeeded) {
  return succeeded ||
         FAIL(FAILURE_FILE, "%s", errno == ENOENT ? "there is no such file" : strerror(errno));
}

bool system_open(const char *path, SystemFile *file) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return check(*file >= 0);
}

bool system_status(SystemFile file, FileStatus *status) {
  struct stat found;
  if (!check(fstat((int)file, &found) == 0)) return false;
  *status = (FileStatus){S_ISREG(found.st_mode), (size_t)found.st_size, found.st_mtime};
  return true;
}

const void *system_map(SystemFile file, size_t size) {
  const void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, (int)file, 0);
  return check(bytes != MAP_FAILED) ? bytes : NULL;
}

void system_unmap(const void *bytes, size_t size) { munmap((void *)bytes, size); }

void system_close(SystemFile file) { close((int)file); }
#endif

// All that differs between operating systems. system_posix.c and system_windows.c implement it.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// ---- The process ----

// Differs in a forked child, which inherits neither threads nor a usable GPU.
int64_t system_process_id(void);

// The processors that this process may run on.
int system_processor_count(void);

#ifndef _WIN32
// At most `processors`, by the limits under the folder `root` on the control groups that the file
// `groups` lists.
int system_processors_within_quota(int processors, const char *root, const char *groups);
#endif

// Installed memory, or a container's share, and unused memory, in bytes; 0 where the system does
// not tell.
double system_total_memory(void);
double system_free_memory(void);

// Asks for the largest pages behind a large block that has not been written yet. Mapping small ones
// can take longer than the op that fills them.
void system_prefer_large_pages(void *block, size_t bytes);

double system_seconds(void);

// The thread leaves signals to the host program.
bool system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

// A shared library and its functions, or NULL. Libraries stay loaded.
typedef void (*AnyFunction)(void);
void *system_open_library(const char *name);
AnyFunction system_find_function(void *library, const char *name);

// Keeps the library that holds the engine in memory until the process ends.
void system_pin_library(void);

// ---- Files ----

enum { LONGEST_PATH = 4096 };

// Elsewhere a path is the bytes that the system knows it by. A slash separates folders everywhere.
#ifdef _WIN32
enum { PATHS_ARE_UTF8 = 1 };
#else
enum { PATHS_ARE_UTF8 = 0 };
#endif

// These four record no failure. `to` is replaced in one step.
FILE *system_open_stream(const char *path, bool writes);
void system_make_folder(const char *path);
bool system_rename(const char *from, const char *to);
void system_remove(const char *path);

// Whether something that is neither a regular file nor a folder is there, such as a pipe.
bool system_is_special(const char *path);

// The absolute path with every link followed; false if nothing is there.
bool system_real_path(const char *path, char real[LONGEST_PATH]);

typedef intptr_t SystemFile;

typedef struct {
  bool is_regular;
  size_t size;
  int64_t changed_at;
} FileStatus;

// For reading. A failure's message gives the cause, and does not name the file.
bool system_open(const char *path, SystemFile *file);
bool system_status(SystemFile file, FileStatus *status);
const void *system_map(SystemFile file, size_t size);
void system_unmap(const void *bytes, size_t size);
void system_close(SystemFile file);

// Makes a file that no one else can lock, until it is unlocked or its process ends in any way. It
// does not wait, and records no failure. Unlocking removes the file.
bool system_lock(const char *path, SystemFile *file);
void system_unlock(const char *path, SystemFile file);

// ---- The processor ----

// Tells the processor that this thread is waiting in a loop.
static inline void system_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// On Windows, GCC spills AVX registers with aligned moves to a stack that it has not aligned (its
// bug 54412). Here the assembler is told to read each such move as the unaligned one, which is as
// fast. Its own option for that needs binutils 2.38.
#if defined(_WIN32) && defined(__x86_64__) && !defined(__clang__)
#define READ_AS(aligned, unaligned) ".macro " #aligned " x:vararg\n" #unaligned " \\x\n.endm\n"
// clang-format off
__asm__(".ifndef .Lmoves_are_unaligned\n.set .Lmoves_are_unaligned, 1\n"
        READ_AS(vmovaps, vmovups) READ_AS(vmovapd, vmovupd) READ_AS(vmovdqa, vmovdqu)
        READ_AS(vmovdqa32, vmovdqu32) READ_AS(vmovdqa64, vmovdqu64)
        ".endif");
// clang-format on
#endif

#include "base/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/failure.h"
#include "base/system.h"

static uint64_t allocation_count, free_count;
static struct { int64_t allowed, refused, seen; } injected;

int64_t memory_inject_failures(int64_t allowed, int64_t refused) {
  int64_t failed = larger(0, injected.seen - injected.allowed);
  injected.allowed = allowed;
  injected.refused = refused;
  injected.seen = 0;
  return failed;
}

bool memory_is_refused(void) {
  if (injected.seen == injected.allowed + injected.refused) return false;
  return ++injected.seen > injected.allowed;
}

// A system that overcommits grants any request, and ends the process when the memory is used.
bool memory_could_hold(double bytes) {
  const double WORTH_ASKING = 1e8, MOST = 0x1p62;
  if (bytes < WORTH_ASKING) return true;
  double total = system_total_memory();
  return bytes < (total > 0 ? total : MOST);
}

void memory_record_lack(double bytes) {
  failure_record(FAILURE_MEMORY, "cannot allocate %.0f %s of memory",
                 bytes < 1e7 ? bytes : bytes / 1e6, bytes < 1e7 ? "bytes" : "MB");
}

// Only a request finds a limit such as `ulimit -v`. Memory that is not touched costs nothing.
bool memory_has_room(double bytes) {
  const double WORTH_ASKING = 1e7;
  if (bytes < WORTH_ASKING) return true;
  void *volatile trial = memory_could_hold(bytes) ? malloc((size_t)bytes) : NULL;
  bool fits = trial != NULL;
  free(trial);
  if (!fits) memory_record_lack(bytes);
  return fits;
}

// Windows has no aligned_alloc, so the distance to malloc's pointer is kept in the byte before
// ours.
void *memory_allocate(size_t bytes) {
  bool may_try = memory_could_hold((double)bytes) && !memory_is_refused();
  unsigned char *start = may_try ? malloc(bytes + CACHE_LINE) : NULL;
  if (!start) {
    memory_record_lack((double)bytes);
    return NULL;
  }
  allocation_count++;
  system_prefer_large_pages(start, bytes);
  size_t distance = CACHE_LINE - (uintptr_t)start % CACHE_LINE;
  start[distance - 1] = (unsigned char)distance;
  return start + distance;
}

void *memory_zeroed(size_t count, size_t item_bytes) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &bytes)) bytes = SIZE_MAX;
  void *memory = memory_allocate(bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void memory_free(void *memory) {
  unsigned char *bytes = memory;
  if (!bytes) return;
  free_count++;
  free(bytes - bytes[-1]);
}

uint64_t memory_allocation_count(void) { return allocation_count; }

uint64_t memory_live_count(void) { return allocation_count - free_count; }

bool array_grow(void *items_pointer, int *capacity, int64_t needed, size_t item_bytes) {
  if (needed > INT_MAX / 2) return FAIL(FAILURE_MEMORY, "a list has outgrown 2^30 entries");
  int64_t grown = larger(larger(needed, 2 * (int64_t)*capacity), 8);
  void *items = NULL, *moved = memory_allocate((size_t)grown * item_bytes);
  if (!moved) return false;
  memcpy(&items, items_pointer, sizeof items);
  if (items) memcpy(moved, items, (size_t)*capacity * item_bytes);
  memory_free(items);
  memcpy(items_pointer, &moved, sizeof moved);
  *capacity = (int)grown;
  return true;
}

typedef struct RegionChunk {
  struct RegionChunk *previous;
  size_t capacity;
  unsigned char bytes[];
} RegionChunk;

enum { FIRST_CHUNK = 2048, LARGEST_CHUNK = 1 << 20 };

void *region_zeroed(Region *region, size_t count, size_t item_bytes) {
  size_t bytes = (size_t)round_up((int64_t)(count * item_bytes), sizeof(int64_t));
  if (!region->chunk || region->used + bytes > region->chunk->capacity) {
    int64_t doubled = region->chunk ? 2 * (int64_t)region->chunk->capacity : FIRST_CHUNK;
    size_t capacity = (size_t)larger((int64_t)bytes, smaller(doubled, LARGEST_CHUNK));
    RegionChunk *chunk = memory_allocate(sizeof *chunk + capacity);
    if (!chunk) return NULL;
    chunk->previous = region->chunk;
    chunk->capacity = capacity;
    *region = (Region){chunk, 0};
  }
  region->used += bytes;
  return memset(region->chunk->bytes + region->used - bytes, 0, bytes);
}

void region_free(Region *region) {
  while (region->chunk) {
    RegionChunk *previous = region->chunk->previous;
    memory_free(region->chunk);
    region->chunk = previous;
  }
}

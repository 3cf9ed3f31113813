// Every host allocation of the core passes through here.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

// No position.
enum { NONE = -1 };

#define LENGTH_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }
static inline int64_t round_up(int64_t n, int64_t unit) { return divide_up(n, unit) * unit; }

static inline int64_t largest_divisor(int64_t n, int64_t most) {
  while (n % most != 0) most--;
  return most;
}

// Uninitialized memory that starts on a cache line, or NULL and a failure.
void *memory_allocate(size_t bytes);
void *memory_zeroed(size_t count, size_t item_bytes);
void memory_free(void *memory);

// For another allocator: whether the machine has that much at all, and the failure if it has not.
bool memory_could_hold(double bytes);
void memory_record_lack(double bytes);

// Whether that much could be had now. It records the failure.
bool memory_has_room(double bytes);

// For tests: how many allocations there have been, and how many have not been freed.
uint64_t memory_allocation_count(void);
uint64_t memory_live_count(void);

// For tests: after `allowed` more allocations, on the host or a GPU, the next `refused` fail. Gives
// how many did since the last call.
int64_t memory_inject_failures(int64_t allowed, int64_t refused);
bool memory_is_refused(void);

// A growable array. It starts zeroed.
#define ARRAY(type)                                                                                \
  struct {                                                                                         \
    type *items;                                                                                   \
    int count, capacity;                                                                           \
  }

// Makes room for `extra` more items, so that `items[count++] = item` cannot fail.
#define ARRAY_RESERVE(array, extra)                                                                \
  ((array).capacity - (array).count >= (extra) ||                                                  \
   array_grow(&(array).items, &(array).capacity, (int64_t)(array).count + (extra),                 \
              sizeof *(array).items))

#define ARRAY_APPEND(array, item)                                                                  \
  (ARRAY_RESERVE(array, 1) && ((array).items[(array).count++] = (item), true))

bool array_grow(void *items_pointer, int *capacity, int64_t needed, size_t item_bytes);

// Many small allocations that end together. It starts zeroed.
typedef struct {
  struct RegionChunk *chunk;
  size_t used;
} Region;

void *region_zeroed(Region *region, size_t count, size_t item_bytes);
void region_free(Region *region);

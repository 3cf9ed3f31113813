// A hash table from 64-bit keys to array positions, emptied in constant time. It starts zeroed.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

typedef struct {
  struct IndexMapCell *cells;
  int count, capacity;
  uint32_t era; // cells of an earlier era count as empty
} IndexMap;

// The position stored under `key`, or NONE.
int index_map_get(const IndexMap *map, uint64_t key);
bool index_map_set(IndexMap *map, uint64_t key, int position);
void index_map_clear(IndexMap *map);
void index_map_free(IndexMap *map);

// Folds `bytes` bytes, a multiple of four, into `hash`.
uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);

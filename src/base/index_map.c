#include "base/index_map.h"

#include <string.h>

#include "base/memory.h"

typedef struct IndexMapCell {
  uint64_t key;
  int position;
  uint32_t era;
} Cell;

static uint64_t mix(uint64_t bits) {
  bits *= 0x9e3779b97f4a7c15U; // 2^64 over the golden ratio
  return bits ^ (bits >> 32);
}

// The cell that holds `key`, or the empty one where it belongs.
static Cell *find(const IndexMap *map, uint64_t key) {
  uint64_t mask = (uint64_t)map->capacity - 1;
  for (uint64_t at = mix(key);; at++) {
    Cell *cell = &map->cells[at & mask];
    if (cell->era != map->era || cell->key == key) return cell;
  }
}

static bool grow(IndexMap *map) {
  IndexMap grown = {.count = map->count, .capacity = (int)larger(32, 2 * (int64_t)map->capacity)};
  grown.cells = memory_zeroed((size_t)grown.capacity, sizeof(Cell));
  if (!grown.cells) return false;
  grown.era = 1;
  for (int i = 0; i < map->capacity; i++) {
    Cell cell = map->cells[i];
    if (cell.era == map->era) *find(&grown, cell.key) = (Cell){cell.key, cell.position, grown.era};
  }
  memory_free(map->cells);
  *map = grown;
  return true;
}

int index_map_get(const IndexMap *map, uint64_t key) {
  if (map->count == 0) return NONE;
  const Cell *cell = find(map, key);
  return cell->era == map->era ? cell->position : NONE;
}

bool index_map_set(IndexMap *map, uint64_t key, int position) {
  if (2 * map->count >= map->capacity && !grow(map)) return false;
  Cell *cell = find(map, key);
  map->count += cell->era != map->era;
  *cell = (Cell){key, position, map->era};
  return true;
}

void index_map_clear(IndexMap *map) {
  map->count = 0;
  if (++map->era == 0) index_map_free(map);
}

void index_map_free(IndexMap *map) {
  memory_free(map->cells);
  *map = (IndexMap){0};
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes) {
  const unsigned char *next = data;
  for (; bytes >= sizeof(uint64_t); bytes -= sizeof(uint64_t), next += sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, next, sizeof word);
    hash = (hash << 13 | hash >> 51) + mix(word + 1); // the slow part does not wait for `hash`
  }
  uint32_t rest = 0;
  if (bytes) memcpy(&rest, next, sizeof rest);
  return mix(hash ^ rest);
}

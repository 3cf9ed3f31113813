#include "cpu/spares.h"

#include <string.h>

#include "base/memory.h"
#include "cpu/cpu.h"

enum { MOST_SPARE_BYTES = 160 << 20 };

typedef struct {
  void *block;
  size_t bytes;
} Spare;

static Spare spares[MOST_SPARE_BYTES / LARGE_TENSOR_BYTES]; // the oldest first
static int spare_count;
static size_t spare_bytes;

static void *take_out(int at) {
  Spare spare = spares[at];
  memmove(spares + at, spares + at + 1, (size_t)(--spare_count - at) * sizeof spare);
  spare_bytes -= spare.bytes;
  return spare.block;
}

static void keep_at_most(size_t bytes) {
  while (spare_bytes > bytes) memory_free(take_out(0));
}

void *spares_take(size_t bytes) {
  if (bytes < LARGE_TENSOR_BYTES) return memory_allocate(bytes);
  for (int at = spare_count - 1; at >= 0; at--) {
    if (spares[at].bytes == bytes) return take_out(at);
  }
  keep_at_most(spare_bytes > bytes ? spare_bytes - bytes : 0);
  return memory_allocate(bytes);
}

void spares_give(void *block, size_t bytes) {
  if (bytes < LARGE_TENSOR_BYTES || bytes > MOST_SPARE_BYTES) {
    memory_free(block);
    return;
  }
  keep_at_most(MOST_SPARE_BYTES - bytes);
  spares[spare_count++] = (Spare){block, bytes};
  spare_bytes += bytes;
}

void spares_drop(void) { keep_at_most(0); }

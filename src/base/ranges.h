// First-fit allocation of offsets within a span. It lays out a plan's arena and divides blocks of
// GPU memory.
#pragma once

#include "base/index_map.h"
#include "base/memory.h"

typedef struct {
  int64_t start, length;
} Range;

typedef struct {
  ARRAY(Range) gaps; // sorted; no two touch
  int taken;
} Ranges;

bool ranges_open(Ranges *ranges, int64_t length);
void ranges_close(Ranges *ranges);

// Sets `start` to the place of `length` (above 0) free units, or to NONE if no gap is that long.
bool ranges_take(Ranges *ranges, int64_t length, int64_t *start);

// Cannot fail: `ranges_take()` has made room for the gap.
void ranges_give_back(Ranges *ranges, Range range);

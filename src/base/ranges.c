#include "base/ranges.h"

#include <string.h>

bool ranges_open(Ranges *ranges, int64_t length) {
  *ranges = (Ranges){0};
  return ARRAY_APPEND(ranges->gaps, ((Range){0, length}));
}

void ranges_close(Ranges *ranges) {
  memory_free(ranges->gaps.items);
  *ranges = (Ranges){0};
}

static void remove_gap(Ranges *ranges, int index) {
  Range *gap = &ranges->gaps.items[index];
  memmove(gap, gap + 1, (size_t)(--ranges->gaps.count - index) * sizeof *gap);
}

bool ranges_take(Ranges *ranges, int64_t length, int64_t *start) {
  // There is never more than one gap beyond the number of ranges taken.
  if (!ARRAY_RESERVE(ranges->gaps, ranges->taken + 2 - ranges->gaps.count)) return false;
  *start = NONE;
  for (int i = 0; i < ranges->gaps.count; i++) {
    Range *gap = &ranges->gaps.items[i];
    if (gap->length < length) continue;
    *start = gap->start;
    *gap = (Range){gap->start + length, gap->length - length};
    if (gap->length == 0) remove_gap(ranges, i);
    ranges->taken++;
    break;
  }
  return true;
}

static int first_gap_after(const Ranges *ranges, int64_t start) {
  int low = 0, high = ranges->gaps.count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (ranges->gaps.items[middle].start < start) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void ranges_give_back(Ranges *ranges, Range range) {
  Range *gaps = ranges->gaps.items;
  int next = first_gap_after(ranges, range.start);
  bool joins_previous = next > 0 && gaps[next - 1].start + gaps[next - 1].length == range.start;
  bool joins_next = next < ranges->gaps.count && range.start + range.length == gaps[next].start;
  if (joins_previous) {
    gaps[next - 1].length += range.length + (joins_next ? gaps[next].length : 0);
    if (joins_next) remove_gap(ranges, next);
  } else if (joins_next) {
    gaps[next] = (Range){range.start, range.length + gaps[next].length};
  } else {
    memmove(&gaps[next + 1], &gaps[next], (size_t)(ranges->gaps.count++ - next) * sizeof *gaps);
    gaps[next] = range;
  }
  ranges->taken--;
}

// Kernels in which each element depends on the rest of its line: scans and sorting.
#pragma once

#include <math.h>

#include "cpu/kernels/integers.h"

// Neighbouring lines go together. What they carry stays in double precision, or a long running sum
// would lose its terms.
KERNEL void run_recurrence(const Work *work, int64_t first_outer, int64_t end) {
  enum { TOGETHER = 64 };
  const AxisWork *axis = &work->kernel->axis;
  const Real *gain = input_of(work, 0), *x = input_of(work, 1);
  Real *y = output_of(work, 0);
  int64_t step = axis->is_reversed ? -axis->inner : axis->inner;
  for (int64_t o = first_outer; o < end; o++) {
    for (int64_t first = 0; first < axis->inner; first += TOGETHER) {
      int64_t lines = smaller(TOGETHER, axis->inner - first);
      int64_t at =
          (o * axis->length + (axis->is_reversed ? axis->length - 1 : 0)) * axis->inner + first;
      double carried[TOGETHER];
      for (int64_t i = 0; i < lines; i++) carried[i] = (double)(y[at + i] = x[at + i]);
      for (int64_t t = 1; t < axis->length; t++) {
        at += step;
        for (int64_t i = 0; i < lines; i++) {
          double factor = (double)gain[at + i], added = (double)x[at + i];
          carried[i] = factor == 0 ? added : factor * carried[i] + added;
          y[at + i] = (Real)carried[i];
        }
      }
    }
  }
}

// `rank` orders as the value does, which lets a merge pick without a branch.
typedef struct {
  Word rank, position;
} Ranked;

INLINED Word rank_of(Real value) {
  if (isnan(value)) return ~(Word)0;
  Word bits, sign = (Word)1 << (REAL_BITS - 1);
  memcpy(&bits, &value, sizeof bits);
  return value < 0 ? ~bits : bits | sign;
}

KERNEL void merge_runs(Ranked *to, const Ranked *from, int64_t middle, int64_t end) {
  int64_t left = 0, right = middle;
  while (left < middle && right < end) {
    bool takes_right = from[right].rank < from[left].rank;
    *to++ = from[takes_right ? right : left];
    right += takes_right;
    left += !takes_right;
  }
  while (left < middle) *to++ = from[left++];
  while (right < end) *to++ = from[right++];
}

// These two sort between two lists, and give the one that has the result. Ties keep their order.
KERNEL const Ranked *sort_by_merging(Ranked *from, Ranked *to, int64_t length) {
  for (int64_t run = 1; run < length; run *= 2) {
    for (int64_t i = 0; i < length; i += 2 * run) {
      merge_runs(to + i, from + i, smaller(run, length - i), smaller(2 * run, length - i));
    }
    Ranked *merged = to;
    to = from;
    from = merged;
  }
  return from;
}

// A radix sort: one pass for each byte of the rank, the lowest first.
KERNEL const Ranked *sort_by_bytes(Ranked *from, Ranked *to, int64_t length) {
  Word next[sizeof(Word)][UINT8_MAX + 1] = {{0}}, starts[sizeof(Word)] = {0};
  for (int64_t i = 0; i < length; i++) {
    Word rank = from[i].rank;
    UNROLLED for (size_t at = 0; at < sizeof(Word); at++) next[at][(uint8_t)(rank >> 8 * at)]++;
  }
  for (int byte = 0; byte <= UINT8_MAX; byte++) {
    UNROLLED for (size_t at = 0; at < sizeof(Word); at++) {
      Word count = next[at][byte];
      next[at][byte] = starts[at];
      starts[at] += count;
    }
  }
  for (size_t at = 0; at < sizeof(Word); at++) {
    for (int64_t i = 0; i < length; i++) {
      Ranked item = from[i];
      to[next[at][(uint8_t)(item.rank >> 8 * at)]++] = item;
    }
    Ranked *dealt = to;
    to = from;
    from = dealt;
  }
  return from;
}

// Its items are shares of the lines, each with working memory of its own.
KERNEL void sort_shares(const Work *work, int64_t share, int64_t end_share) {
  enum { LONG_LINE = 8 * REAL_BITS };
  int64_t length = work->kernel->axis.length, lines = work->kernel->axis.outer;
  int64_t shares = shares_of_sort(work->kernel), first = lines * share / shares;
  const Real *x = (const Real *)input_of(work, 0) + first * length;
  Real *result = (Real *)output_of(work, 0) + first * length;
  for (int64_t o = first; o < lines * end_share / shares; o++, x += length, result += length) {
    Ranked *from = (Ranked *)scratch_of(work) + 2 * share * length;
    for (int64_t i = 0; i < length; i++) from[i] = (Ranked){rank_of(x[i]), (Word)i};
    const Ranked *sorted = length < LONG_LINE ? sort_by_merging(from, from + length, length)
                                              : sort_by_bytes(from, from + length, length);
    for (int64_t i = 0; i < length; i++) {
      store_position(result + i, (int64_t)sorted[i].position,
                     work->kernel->outputs->dtype == DTYPE_I32);
    }
  }
}

KERNEL void run_argsort(const Work *work) {
  run_ranges(work, sort_shares, shares_of_sort(work->kernel), 16 * work->kernel->inputs->count);
}

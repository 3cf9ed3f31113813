// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Element i has the counter (i, 0, stream, 0).
#pragma once

#include "cpu/isa/vector.h"
#include "cpu/kernels.h"

// Counters go in loops of a fixed length, which the compiler vectorizes.
enum { MANY_COUNTERS = 32 };

INLINED void philox(uint32_t words[4][MANY_COUNTERS], int counters, uint32_t key_low,
                    uint32_t key_high) {
  for (int round = 0; round < 10; round++, key_low += 0x9e3779b9U, key_high += 0xbb67ae85U) {
    for (int i = 0; i < counters; i++) {
      uint64_t first = (uint64_t)0xd2511f53U * words[0][i],
               second = (uint64_t)0xcd9e8d57U * words[2][i];
      words[0][i] = (uint32_t)(second >> 32) ^ words[1][i] ^ key_low;
      words[1][i] = (uint32_t)second;
      words[2][i] = (uint32_t)(first >> 32) ^ words[3][i] ^ key_high;
      words[3][i] = (uint32_t)first;
    }
  }
}

// Gives `count` numbers from the counter `first` on. `counters`, a constant, is no less.
INLINED void draw(Real *result, int64_t count, int counters, int64_t first, const uint32_t key[2],
                  const Draws *draws) {
  uint32_t words[4][MANY_COUNTERS];
  for (int i = 0; i < counters; i++) {
    words[0][i] = (uint32_t)(first + i);
    words[2][i] = (uint32_t)draws->stream;
    words[1][i] = words[3][i] = 0;
  }
  philox(words, counters, key[0], key[1]);
  for (int i = 0; i < count; i++) {
    result[i] = ((Real)(int32_t)(words[draws->word][i] >> 9) + (Real)0.5) * (Real)0x1p-23;
  }
}

// Its items are the result's elements.
KERNEL void fill_uniform(const Work *work, int64_t at, int64_t end) {
  enum { FEW_COUNTERS = 8 }; // are quicker one by one
  const Draws *draws = &work->kernel->draws;
  Real *result = output_of(work, 0);
  int64_t skipped = work->kernel->input_count == 1
                        ? 0
                        : (int64_t) * (const Real *)input_of(work, 1) * draws->per_key;
  for (int64_t o = at == 0 ? 0 : at / draws->per_key; at < end; o++) {
    const Real *given = (const Real *)input_of(work, 0) + 2 * o;
    uint32_t key[2];
    memcpy(key, (float[]){(float)given[0], (float)given[1]}, sizeof key);
    int64_t last = smaller(end, (o + 1) * draws->per_key), shift = skipped - o * draws->per_key;
    for (int64_t count; last - at > FEW_COUNTERS; at += count) {
      count = smaller(MANY_COUNTERS, last - at);
      draw(result + at, count, MANY_COUNTERS, at + shift, key, draws);
    }
    for (; at < last; at++) draw(result + at, 1, 1, at + shift, key, draws);
  }
}

KERNEL void run_uniform(const Work *work) {
  int64_t count = work->kernel->outputs->count;
  run_ranges(work, fill_uniform, count, 4 * count);
}

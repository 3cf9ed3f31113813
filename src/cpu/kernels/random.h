// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Element i has the counter (i, 0, stream, 0).
#pragma once

#include "cpu/kernels/integers.h"
#include "cpu/kernels/tile.h"

enum { COUNTERS = sizeof(Counters) / sizeof(uint32_t) };

// Gives `count` numbers, at most COUNTERS, from the counter `first` on.
INLINED void draw(Real *result, int count, int64_t first, const uint32_t key[2],
                  const Draws *draws) {
  static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Counters zero = {0};
  Counters w0, w1 = zero, w2 = zero + (uint32_t)draws->stream, w3 = zero;
  Counters key_low = zero + key[0], key_high = zero + key[1], high0 = zero, high2 = zero;
  memcpy(&w0, lanes, sizeof w0);
  w0 += (uint32_t)first;
  UNROLLED for (int round = 0; round < 10; round++) {
    Counters low0 = wide_product(w0, 0xd2511f53U, &high0),
             low2 = wide_product(w2, 0xcd9e8d57U, &high2);
    w0 = high2 ^ w1 ^ key_low, w1 = low2, w2 = high0 ^ w3 ^ key_high, w3 = low0;
    key_low += 0x9e3779b9U, key_high += 0xbb67ae85U;
  }
  Counters word = draws->word == 0 ? w0 : draws->word == 1 ? w1 : draws->word == 2 ? w2 : w3;
#if REAL_BITS == 32
  Vector uniform = (__builtin_convertvector((Integers)(word >> 9), Vector) + 0.5F) * 0x1p-23F;
  store_some(result, uniform, count < LANES, count);
#else
  for (int i = 0; i < count; i++) result[i] = ((int32_t)(word[i] >> 9) + 0.5) * 0x1p-23;
#endif
}

// Its items are the result's elements.
KERNEL void fill_uniform(const Work *work, int64_t at, int64_t end) {
  const Draws *draws = &work->kernel->draws;
  Real *result = output_of(work, 0);
  int64_t skipped = work->kernel->input_count == 1
                        ? draws->first
                        : (int64_t) * (const Real *)input_of(work, 1) * draws->per_key;
  for (int64_t o = at == 0 ? 0 : at / draws->per_key; at < end; o++) {
    const Real *given = (const Real *)input_of(work, 0) + 2 * o;
    uint32_t key[2];
    memcpy(key, (float[]){(float)given[0], (float)given[1]}, sizeof key);
    int64_t last = smaller(end, (o + 1) * draws->per_key), shift = skipped - o * draws->per_key;
    for (int64_t count; at < last; at += count) {
      count = smaller(COUNTERS, last - at);
      draw(result + at, (int)count, at + shift, key, draws);
    }
  }
}

KERNEL void run_uniform(const Work *work) {
  int64_t count = work->kernel->outputs->count;
  run_ranges(work, fill_uniform, count, 2 * count);
}

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Element i has the counter (i, 0, stream, 0).
#pragma once

#include "cpu/isa/vector.h"
#include "cpu/kernels.h"

enum { COUNTERS = 32 }; // at a time, in loops of a fixed length that the compiler vectorizes

KERNEL void philox(uint32_t words[4][COUNTERS], uint32_t key_low, uint32_t key_high) {
  for (int round = 0; round < 10; round++, key_low += 0x9e3779b9U, key_high += 0xbb67ae85U) {
    for (int i = 0; i < COUNTERS; i++) {
      uint64_t first = (uint64_t)0xd2511f53U * words[0][i],
               second = (uint64_t)0xcd9e8d57U * words[2][i];
      words[0][i] = (uint32_t)(second >> 32) ^ words[1][i] ^ key_low;
      words[1][i] = (uint32_t)second;
      words[2][i] = (uint32_t)(first >> 32) ^ words[3][i] ^ key_high;
      words[3][i] = (uint32_t)first;
    }
  }
}

KERNEL void fill_uniform(Real *result, const Real *given, const Draws *draws, int64_t skipped) {
  uint32_t key[2];
  memcpy(key, (float[]){(float)given[0], (float)given[1]}, sizeof key);
  for (int64_t first = 0; first < draws->per_key; first += COUNTERS) {
    uint32_t words[4][COUNTERS] = {{0}};
    for (int i = 0; i < COUNTERS; i++) {
      words[0][i] = (uint32_t)(skipped + first + i);
      words[2][i] = (uint32_t)draws->stream;
    }
    philox(words, key[0], key[1]);
    for (int i = 0; i < smaller(COUNTERS, draws->per_key - first); i++) {
      result[first + i] = ((Real)(words[draws->word][i] >> 9) + (Real)0.5) * (Real)0x1p-23;
    }
  }
}

KERNEL void run_uniform(const Work *work) {
  const Draws *draws = &work->kernel->draws;
  const Real *keys = input_of(work, 0);
  Real *result = output_of(work, 0);
  int64_t skipped =
      work->kernel->input_count == 1 ? 0 : (int64_t)*(const Real *)input_of(work, 1) * draws->per_key;
  for (int64_t o = 0; o < draws->keys; o++) {
    fill_uniform(result + o * draws->per_key, keys + 2 * o, draws, skipped);
  }
}

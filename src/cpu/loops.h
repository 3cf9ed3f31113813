// What loops need on every instruction set: their working memory, and groups of members.
#pragma once

#include "cpu/kernels.h"

// A loop's working memory holds its body's arena, its body's slots and, if it has enough turns to
// be taken apart, the steps of kernels/scalars.h.
enum { SCALARS_BYTES = 28 << 10 };

static inline bool is_taken_apart(const Loop *loop) { return loop->turns >= 16; }

static inline size_t whole_lines(size_t bytes) {
  return (size_t)round_up((int64_t)bytes, CACHE_LINE);
}

static inline size_t slots_bytes(const Loop *loop) {
  return whole_lines((size_t)(FIRST_TENSOR_SLOT + loop->slot_count) * sizeof(Storage));
}

static inline size_t slots_offset(const Loop *loop) { return whole_lines(loop->body->arena_bytes); }

static inline size_t scalars_offset(const Loop *loop) {
  return slots_offset(loop) + slots_bytes(loop);
}

size_t loop_scratch_bytes(const Loop *loop);

// Runs a loop from turn `first` up to `end`.
typedef void Turns(const Work *work, int64_t first, int64_t end);

// Has threads take each group of members through those turns. If a check failed or an interrupt
// came, it leaves all as it was and gives false.
bool run_in_groups(const Work *work, Turns *turns, int64_t first, int64_t end);

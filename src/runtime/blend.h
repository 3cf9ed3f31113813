// Moves tensors towards others, all in one batch: the update of a target network.
#pragma once

#include "runtime/queue.h"

typedef struct {
  Tensor *target, *source; // of one shape
  Operand share;           // of the source, from 0 to 1; at 1 it is copied exactly, even over NaN
} Blend;

// Every source is read before any target is written. It runs where the targets are, and a source
// that is elsewhere stays there.
bool blend_tensors(const Blend *blends, int count);

// Moves tensors towards others, all in one batch: the update of a target network.
#pragma once

#include "graph/queue.h"

typedef struct {
  Tensor *target, *source; // of one shape
  double share;            // of the source, in (0, 1]; 1 copies exactly, even over NaN
} Blend;

// Every source is read before any target is written. It runs where the targets are, and a source
// that is elsewhere stays there.
bool blend_tensors(const Blend *blends, int count);

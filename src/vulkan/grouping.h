// Kernels and loops that run as generated shaders. groups/ finds and writes those; this is how the
// back end uses them.
#pragma once

#include "vulkan/dispatch.h"

// How a KIND_GROUP is run.
typedef struct Dispatches {
  struct Dispatches *next;
  struct Group *group;
  double seconds;                       // that a turn of one part takes on a fast card
  int64_t turns;                        // of the loop that it is; else 1
  int64_t turns_at_once, parts_at_once; // in one dispatch
  VkPipeline pipeline;
} Dispatches;

// A recording's plan with its groups.
typedef struct Regrouping {
  struct Regrouping *next; // of the same device
  const Plan *plan;
  Dispatches *groups;
  const char *refusal; // why `plan` is the recording's own; else NULL
  Region region;
} Regrouping;

// grouping.c. It may replace the arena among the slots, and only orders the pipelines. Forget the
// regrouping after a failure too.
bool regroup(Gpu *gpu, Regrouping *regrouping, const Plan *plan, Storage *slots);
void regrouping_forget(Gpu *gpu, Regrouping *regrouping);

// How long a slow card takes for so many of its parts and turns.
double group_slow_seconds(const Gpu *gpu, const Kernel *group, int64_t parts, int64_t turns);

// encode_group.c. Encodes `turns_at_once` turns after the first `done`, or the rest.
bool encode_turns(Encoder *encoder, const Kernel *group, int64_t done);

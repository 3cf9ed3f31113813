// Loops that run as one generated shader. groups/ writes those; this is how the back end uses them.
#pragma once

#include "vulkan/dispatch.h"

// What was decided for one loop of a recording.
typedef struct GroupedLoop {
  struct GroupedLoop *next;
  const Plan *plan; // of the recording
  const Kernel *kernel;
  const char *refusal; // why it runs as ordinary dispatches; else NULL
  int64_t parts;
  double seconds;                       // that a turn of one part takes on a fast card
  int64_t turns_at_once, parts_at_once; // in one dispatch
  bool is_written;                      // its pipeline follows, with those of the recording
  VkPipeline pipeline;
  Storage workspace; // only if the body's arena is too small for it
} GroupedLoop;

// grouping.c. NULL unless that loop runs as a group.
const GroupedLoop *group_of(const Gpu *gpu, const Kernel *loop);

// How long a slow card takes for so many of its parts and turns.
double group_slow_seconds(const GroupedLoop *group, int64_t parts, int64_t turns);

// encode_group.c. Encodes `turns_at_once` turns after the first `done`, or the rest.
size_t group_table_bytes(const GroupedLoop *group);
bool encode_group(Encoder *encoder, const GroupedLoop *group, const Storage *around, int64_t done);

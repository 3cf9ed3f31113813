// What the files that write a group's code share.
#pragma once

#include "vulkan/groups/group.h"
#include "vulkan/groups/spirv.h"

typedef struct {
  Spirv spirv;
  const Group *group;
  Id part, invocation;
  Id zero;                   // which the driver cannot see to be 0
  Id turns[DEEPEST_NESTING]; // of the open loops
  int depth;
  Id is_before[MOST_TWINS]; // whether the item is before those of each twin of the present task
  Id held[MOST_HELD];       // the reals that the innermost loop holds, task by task and row by row
  int held_count;           // of those, how many the tasks so far have taken
} Writer;

// A view as it lies in its home, from one position of its task on.
typedef struct {
  int64_t strides[TASK_AXES];
  Id home;
  Id start;
  Id first_four;  // `start` in fours, if that is always whole; else 0
  Id address;     // of `start`, unless that is in shared memory
  Id constant;    // its only element, if that is known; else 0
  int64_t offset; // from `start`
} Cursor;

// write_memory.c. Of a number for the task and one for each of its twins, that of the present item.
Id pick(Writer *writer, const Task *task, const int64_t *numbers);

// `tiles` says which tile of the task along each axis; NULL is the first.
Cursor cursor_of(Writer *writer, const Task *task, const View *view, const Id *tiles);

// Moves it on by `times` times `count` positions.
Cursor cursor_advanced(Writer *writer, Cursor cursor, int axis, int64_t count, Id times);

static inline Cursor cursor_moved(Cursor cursor, int axis, int64_t count) {
  cursor.offset += count * cursor.strides[axis];
  return cursor;
}

// For the library's functions that take a Run.
Id cursor_run(Writer *writer, const Cursor *cursor);

// The bits of `count` neighbours along an axis.
void write_loads(Writer *writer, Cursor cursor, int axis, int64_t count, Id *bits);
void write_stores(Writer *writer, Cursor cursor, int axis, int64_t count, const Id *bits);

// write_tasks.c
void write_item(Writer *writer, const Task *task, Id item);

// Loads what the task holds. Its item is the invocation's number.
void write_holding(Writer *writer, const Task *task);

// write_loops.c
typedef struct {
  SpirvLoop loop;
  Id loaded_ahead; // or 0
} OpenLoop;

OpenLoop write_loop_start(Writer *writer, const Task *open);
void write_loop_end(Writer *writer, const OpenLoop *open);

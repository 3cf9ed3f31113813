// Writes the code that finds, loads and stores elements.
#include <math.h>

#include "vulkan/groups/writer.h"

// A workgroup's own copy of a divided value holds only its share of each period.
static int64_t distance_at_home(const Value *value, int64_t distance) {
  if (value->share == 0 || value_is_in_slot(value)) return distance;
  return distance / value->period * value->share + distance % value->period;
}

static void add_term(Spirv *spirv, Cursor *cursor, Id times, int64_t stride) {
  if (times == spirv_constant(spirv, 0)) return;
  cursor->start = spirv_add(spirv, cursor->start, spirv_multiply(spirv, times, stride));
  cursor->first_four =
      cursor->first_four && stride % 4 == 0
          ? spirv_add(spirv, cursor->first_four, spirv_multiply(spirv, times, stride / 4))
          : 0;
}

// A driver may simplify x * 0 or x + Inf as if there were no NaN, so it is not shown such numbers.
static Id constant_of(Writer *writer, const Task *task, const View *view) {
  const Value *value = view->value;
  bool is_one_element = value->known && view->offset >= value->first_known && view->part_stride == 0;
  for (int axis = 0; axis < TASK_AXES; axis++) {
    is_one_element &= task->sizes[axis] == 1 || view->strides[axis] == 0;
  }
  if (!is_one_element) return 0;
  union {
    uint32_t bits;
    float real;
  } element;
  memcpy(&element, value->known + (size_t)(view->offset - value->first_known) * WORD, sizeof element);
  Id constant = spirv_constant(&writer->spirv, element.bits);
  return isnormal(element.real) ? constant : spirv_add(&writer->spirv, constant, writer->zero);
}

Cursor cursor_of(Writer *writer, const Task *task, const View *view, const Id *tiles) {
  Spirv *spirv = &writer->spirv;
  const Value *value = view->value;
  Id zero = spirv_constant(spirv, 0);
  Cursor cursor = {value, .start = zero, .first_four = value->is_aligned ? zero : 0,
                   .constant = constant_of(writer, task, view),
                   .offset = value->start + distance_at_home(value, view->offset)};
  if (value->home == HOME_WORKSPACE) {
    add_term(spirv, &cursor, writer->part, writer->group->workspace_words);
  }
  if (value->share == 0 || value_is_in_slot(value)) {
    add_term(spirv, &cursor, writer->part, view->part_stride);
  }
  for (int depth = 0; depth < writer->depth; depth++) {
    add_term(spirv, &cursor, writer->turns[depth],
             distance_at_home(value, view->turn_strides[depth]));
  }
  for (int axis = 0; axis < TASK_AXES; axis++) {
    cursor.strides[axis] = distance_at_home(value, view->strides[axis]);
    if (tiles) add_term(spirv, &cursor, tiles[axis], cursor.strides[axis] * task->tile[axis]);
  }
  if (value->home != HOME_SHARED && !cursor.constant) {
    Id home = spirv_constant(spirv, value->home), first = spirv_call(spirv, "address_of", IDS(home));
    cursor.address = spirv_call(spirv, "address_after", IDS(first, cursor.start));
  }
  return cursor;
}

Cursor cursor_advanced(Writer *writer, Cursor cursor, int axis, int64_t count, Id times) {
  Spirv *spirv = &writer->spirv;
  add_term(spirv, &cursor, times, count * cursor.strides[axis]);
  if (cursor.address) {
    Id distance = spirv_multiply(spirv, times, count * cursor.strides[axis]);
    cursor.address = spirv_call(spirv, "address_after", IDS(cursor.address, distance));
  }
  return cursor;
}

static Id position_of(Spirv *spirv, const Cursor *cursor, bool in_fours) {
  return in_fours ? spirv_add(spirv, cursor->first_four, spirv_constant(spirv, cursor->offset / 4))
                  : spirv_add(spirv, cursor->start, spirv_constant(spirv, cursor->offset));
}

Id cursor_run(Writer *writer, const Cursor *cursor) {
  Spirv *spirv = &writer->spirv;
  Id home = spirv_constant(spirv, cursor->value->home), start = position_of(spirv, cursor, false);
  return spirv_vector(spirv, IDS(home, start));
}

static bool has_fours(const Cursor *cursor, int axis, int64_t count) {
  return count % 4 == 0 && cursor->strides[axis] == 1 && cursor->first_four &&
         cursor->offset % 4 == 0;
}

// Loads, or else stores the bits that it is given.
static Id access_memory(Spirv *spirv, const Cursor *cursor, bool in_fours, Id stored) {
  static const char *const prefixes[2][2] = {{"load_", "load_four_"}, {"store_", "store_four_"}};
  bool is_shared = cursor->value->home == HOME_SHARED;
  Id position = is_shared ? position_of(spirv, cursor, in_fours)
                          : spirv_constant(spirv, cursor->offset / (in_fours ? 4 : 1));
  Id arguments[] = {cursor->address, position, stored};
  return spirv_call_for(spirv, prefixes[stored != 0][in_fours], is_shared ? "shared" : "global",
                        arguments + is_shared, 2 + (stored != 0) - is_shared);
}

void write_loads(Writer *writer, Cursor cursor, int axis, int64_t count, Id *bits) {
  Spirv *spirv = &writer->spirv;
  bool in_fours = has_fours(&cursor, axis, count);
  Id four = 0;
  for (int i = 0; i < count; i++, cursor = cursor_moved(cursor, axis, 1)) {
    if (cursor.constant) {
      bits[i] = cursor.constant;
    } else if (in_fours) {
      if (i % 4 == 0) four = access_memory(spirv, &cursor, true, 0);
      bits[i] = spirv_part(spirv, four, i % 4);
    } else {
      bool repeats = i > 0 && cursor.strides[axis] == 0;
      bits[i] = repeats ? bits[0] : access_memory(spirv, &cursor, false, 0);
    }
  }
}

void write_stores(Writer *writer, Cursor cursor, int axis, int64_t count, const Id *bits) {
  Spirv *spirv = &writer->spirv;
  bool in_fours = has_fours(&cursor, axis, count);
  int step = in_fours ? 4 : 1;
  for (int i = 0; i < count; i += step, cursor = cursor_moved(cursor, axis, step)) {
    access_memory(spirv, &cursor, in_fours, in_fours ? spirv_vector(spirv, bits + i, 4) : bits[i]);
  }
}

// Writes the code that finds, loads and stores elements.
#include <math.h>

#include "vulkan/groups/writer.h"

Id pick(Writer *writer, const Task *task, const int64_t *numbers) {
  Spirv *spirv = &writer->spirv;
  Id picked = spirv_constant(spirv, numbers[task->twins]);
  for (int i = task->twins - 1; i >= 0; i--) {
    if (numbers[i] == numbers[i + 1]) continue;
    picked = spirv_select(spirv, writer->is_before[i], spirv_constant(spirv, numbers[i]), picked);
  }
  return picked;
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
static Id constant_of(Writer *writer, uint32_t bits) {
  float real;
  memcpy(&real, &bits, sizeof real);
  Id constant = spirv_constant(&writer->spirv, bits);
  return isnormal(real) ? constant : spirv_add(&writer->spirv, constant, writer->zero);
}

// Where the view starts for this part, and this twin.
static void find_start(Writer *writer, const Task *task, int view, Cursor *cursor) {
  Spirv *spirv = &writer->spirv;
  int64_t homes[1 + MOST_TWINS] = {0}, offsets[1 + MOST_TWINS] = {0},
                    part_strides[1 + MOST_TWINS] = {0};
  bool is_aligned = true;
  for (int i = 0; i <= task->twins; i++) {
    Placement place = placement_of(writer->group, &task[i], &task[i].views[view]);
    homes[i] = task[i].views[view].value->home;
    offsets[i] = place.offset, part_strides[i] = place.part_stride;
    is_aligned &= place.is_aligned;
  }
  for (int i = 0; is_aligned && i <= task->twins; i++) offsets[i] /= 4, part_strides[i] /= 4;
  Id start = spirv_add(spirv, pick(writer, task, offsets),
                       spirv_product(spirv, writer->part, pick(writer, task, part_strides)));
  cursor->home = pick(writer, task, homes);
  cursor->start = spirv_multiply(spirv, start, is_aligned ? 4 : 1);
  cursor->first_four = is_aligned ? start : 0;
}

Cursor cursor_of(Writer *writer, const Task *task, const View *view, const Id *tiles) {
  Spirv *spirv = &writer->spirv;
  Placement place = placement_of(writer->group, task, view);
  Cursor cursor = {.constant = place.is_constant ? constant_of(writer, place.bits) : 0};
  find_start(writer, task, (int)(view - task->views), &cursor);
  for (int depth = 0; depth < writer->depth; depth++) {
    add_term(spirv, &cursor, writer->turns[depth], place.turn_strides[depth]);
  }
  for (int axis = 0; axis < TASK_AXES; axis++) {
    cursor.strides[axis] = place.strides[axis];
    if (tiles) add_term(spirv, &cursor, tiles[axis], cursor.strides[axis] * task->tile[axis]);
  }
  if (view->value->home != HOME_SHARED && !cursor.constant) {
    Id first = spirv_call(spirv, "address_of", IDS(cursor.home));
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
  Id start = position_of(spirv, cursor, false);
  return spirv_vector(spirv, IDS(cursor->home, start));
}

static bool has_fours(const Cursor *cursor, int axis, int64_t count) {
  return count % 4 == 0 && cursor->strides[axis] == 1 && cursor->first_four &&
         cursor->offset % 4 == 0;
}

// Loads, or else stores the bits that it is given.
static Id access_memory(Spirv *spirv, const Cursor *cursor, bool in_fours, Id stored) {
  static const char *const prefixes[2][2] = {{"load_", "load_four_"}, {"store_", "store_four_"}};
  bool is_shared = !cursor->address;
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

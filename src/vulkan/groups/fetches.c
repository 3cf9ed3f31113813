// The first load of a word from the device's memory takes ten times as long as one from the cache,
// also after the workgroup has itself written it. Rather than wait for that again and again, a
// group asks for many words at once, ahead of the tasks that need them.
#include "vulkan/groups/group.h"

static int64_t room_for_fetches(const Group *group) {
  return MOST_FETCH_ROUNDS * (group->invocations / WARP) - group->fetches.count;
}

static bool add_fetches(Group *group, const View *view, int64_t count, int64_t place) {
  for (int64_t first = 0; first < count; first += WARP) {
    Fetch fetch = {view->value->home - 1, view->offset + first * (place == NONE ? SECTOR : 1),
                   view->part_stride, smaller(WARP, count - first),
                   place == NONE ? NONE : place + first};
    if (!ARRAY_APPEND(group->fetches, fetch)) return false;
  }
  return true;
}

static bool fetch_small_loads(Group *group) {
  enum { MOST_FETCHES_OF_ONE = 4 };
  int kept = 0;
  for (const Task *load = group->loads.items; load < group->loads.items + group->loads.count;
       load++) {
    const Value *copy = load->views[1].value;
    int64_t needed = divide_up(load->sizes[0], WARP);
    if (copy->home != HOME_SHARED || load->sizes[1] > 1 ||
        needed > smaller(MOST_FETCHES_OF_ONE, room_for_fetches(group))) {
      group->loads.items[kept++] = *load;
    } else if (!add_fetches(group, load->views, load->sizes[0], copy->start)) {
      return false;
    }
  }
  group->loads.count = kept;
  return true;
}

int64_t span_to_cache(const Task *task, const View *view) {
  enum { SMALL_TABLE = 2048 };
  const Value *value = view->value;
  bool is_constant = value->known && view->offset >= value->first_known;
  bool is_compacted = !value_is_in_slot(value) && value->share > 0 && value->period < value->count;
  if (value->home == HOME_SHARED || is_constant || is_compacted || view_is_output(task, view)) {
    return 0;
  }
  int64_t span = view_span(task, view);
  return span <= smaller(CACHED_WORDS, larger(SMALL_TABLE, 2 * view_words(task, view))) ? span : 0;
}

static bool fetch_operands(Group *group) {
  int64_t left = CACHED_WORDS;
  const Tasks *tasks = &group->list.tasks;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    FOR_VIEWS(view, task) {
      Value *value = view->value;
      int64_t span = span_to_cache(task, view), sectors = divide_up(span, SECTOR);
      if (span == 0 || value->is_cached || span > left || !value_is_in_slot(value) ||
          !value->is_read_first || divide_up(sectors, WARP) > room_for_fetches(group)) {
        continue;
      }
      if (!add_fetches(group, view, sectors, NONE)) return false;
      value->is_cached = true;
      left -= span;
    }
  }
  return true;
}

// A sum loads one chunk after the other, so it would wait most often.
static bool add_touches(Group *group, const Task *task, Tasks *tasks) {
  enum { FEWEST_CHUNKS = 3, TOGETHER = 4 };
  if (task->kind != TASK_SUM || task->sizes[DEPTH] < FEWEST_CHUNKS * task->chunk) return true;
  for (const View *view = task->views + task->holds; view < task->views + task->factors; view++) {
    int64_t items = span_to_cache(task, view) / SECTOR / TOGETHER;
    Task touch = *task;
    if (items == 0 || view->value->is_cached) continue;
    if (!task_start(&group->list, &touch, TASK_TOUCH, 1, 0)) return false;
    touch.sizes[0] = touch.tile[0] = TOGETHER;
    touch.sizes[1] = items;
    touch.views[0] = *view;
    memset(touch.views->strides, 0, sizeof view->strides);
    touch.views->strides[0] = items * SECTOR, touch.views->strides[1] = SECTOR;
    view->value->is_cached = true;
    if (!ARRAY_APPEND(*tasks, touch)) return false;
  }
  return true;
}

static bool touch_factors(Group *group) {
  Tasks given = group->list.tasks, *tasks = &group->list.tasks;
  *tasks = (Tasks){0};
  for (const Task *task = given.items; task < given.items + given.count; task++) {
    FOR_VIEWS(view, task) { // a later turn reads what an earlier one has written, or other words
      if (task->depth > 0 && (view->value->is_written || view->value->moves)) {
        view->value->is_cached = false;
      }
    }
  }
  bool is_well = true;
  for (int first = 0, end = 0; is_well && first < given.count; first = end) {
    for (; is_well && end < given.count && given.items[end].level == given.items[first].level;
         end++) {
      is_well = add_touches(group, &given.items[end], tasks);
    }
    for (const Task *task = given.items + first; is_well && task < given.items + end; task++) {
      FOR_VIEWS(view, task) view->value->is_cached &= !view_is_output(task, view);
      is_well = ARRAY_APPEND(*tasks, *task);
    }
  }
  memory_free(given.items);
  return is_well;
}

bool group_fetch_early(Group *group) {
  return fetch_small_loads(group) && fetch_operands(group) && touch_factors(group);
}

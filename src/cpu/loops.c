// Threads take groups of members or columns through a loop, and meet only after a slice of it.
//
// A failed check must stop all members at the same point, but other groups may be far ahead by
// then. So each group keeps what it carried into the slice. If anything goes wrong, all go back to
// that, and the caller runs the slice again with the members together.
//
// The loop's working memory holds each group's own memory, and then a lane for each thread: the
// working memory of the group that it is running, which so stays in that thread's cache.
#include "cpu/loops.h"

#include <stdatomic.h>

#include "cpu/cpu.h"

static size_t turn_bytes(const Loop *loop) {
  return scalars_offset(loop) + (is_taken_apart(loop) ? SCALARS_BYTES : 0);
}

static size_t lane_bytes(const Groups *groups) {
  return slots_bytes(&groups->kernel.loop) + turn_bytes(&groups->kernel.loop);
}

size_t loop_scratch_bytes(const Loop *loop) {
  const Groups *groups = loop->groups;
  if (!groups) return turn_bytes(loop);
  size_t bytes = (size_t)groups->count * groups->bytes_each +
                 (size_t)smaller(groups->count, MAX_THREADS) * lane_bytes(groups);
  return bytes > turn_bytes(loop) ? bytes : turn_bytes(loop);
}

typedef struct {
  const Work *work;
  const Groups *groups;
  Turns *turns;
  int64_t first, end;
  bool is_alone;
  atomic_int *next_group;
} Slice;

static char *own_memory(const Slice *slice, int group) {
  return (char *)scratch_of(slice->work) + (size_t)group * slice->groups->bytes_each;
}

// Where the group's elements are in the population's operand.
static char *home_of(const Slice *slice, const GroupSlot *slot, int group) {
  char *all = address_of(slice->work, slot->whole->access);
  return slot->is_shared ? all : all + (size_t)group * slot->bytes;
}

// Gives the memory that the group's loop works on. What all share, each changes in its own copy.
static void *open_slot(const Slice *slice, const GroupSlot *slot, int group) {
  char *copy = own_memory(slice, group) + slot->copy;
  if (slot->role == GROUP_NUMBER) {
    dtype_store(copy, slice->groups->kernel.loop.body->place.dtype, 0, group);
    return copy;
  }
  char *home = home_of(slice, slot, group);
  if (slot->role == GROUP_CARRIES) memcpy(copy, home, slot->bytes);
  bool is_changed = slot->role == GROUP_CARRIES || (slot->role == GROUP_WRITES && group > 0);
  return slot->is_shared && is_changed ? copy : home;
}

static void run_lane(const void *context, int lane, void *workspace) {
  const Slice *slice = context;
  const Groups *groups = slice->groups;
  Kernel kernel = groups->kernel;
  char *memory = own_memory(slice, groups->count) + (size_t)lane * lane_bytes(groups);
  Storage *slots = (Storage *)(void *)memory;
  slots[SLOT_ARENA] = (Storage){.host = memory + slots_bytes(&kernel.loop)};
  slots[SLOT_SCALARS] = (Storage){.host = kernel.loop.body->constants};
  for (int group; (group = (*slice->next_group)++) < groups->count;) {
    for (int i = 0; i < kernel.loop.slot_count; i++) {
      slots[FIRST_TENSOR_SLOT + i] = (Storage){.host = open_slot(slice, &groups->slots[i], group)};
    }
    kernel.loop.slots = group == 0 ? groups->first_slots : groups->kernel.loop.slots;
    slice->turns(&(Work){&kernel, slots, workspace, slice->is_alone, NULL}, slice->first,
                 slice->end);
  }
}

// A check that only takes a note shows in a report on which the groups disagree.
static bool went_well(const Slice *slice) {
  const Groups *groups = slice->groups;
  const Loop *loop = &groups->kernel.loop;
  for (int i = 0; i < loop->slot_count; i++) {
    const GroupSlot *slot = &groups->slots[i];
    if (slot->role != GROUP_CARRIES || !slot->is_shared) continue;
    const char *first = own_memory(slice, 0) + slot->copy;
    if (i == loop->failure && dtype_load(first, loop->body->place.dtype, 0) != 0) return false;
    for (int group = 1; group < groups->count; group++) {
      if (memcmp(own_memory(slice, group) + slot->copy, first, slot->bytes) != 0) return false;
    }
  }
  return true;
}

// The copies hold the new values of what is shared, and the old values of what is not.
static void copy_home(const Slice *slice, bool is_shared) {
  const Groups *groups = slice->groups;
  for (int i = 0; i < groups->kernel.loop.slot_count; i++) {
    const GroupSlot *slot = &groups->slots[i];
    if (slot->role != GROUP_CARRIES || slot->is_shared != is_shared) continue;
    for (int group = 0; group < (is_shared ? 1 : groups->count); group++) {
      memcpy(home_of(slice, slot, group), own_memory(slice, group) + slot->copy, slot->bytes);
    }
  }
}

bool run_in_groups(const Work *work, Turns *turns, int64_t first, int64_t end) {
  const double WORTH_A_THREAD = 15e3; // nanoseconds of one kernel
  const Groups *groups = work->kernel->loop.groups;
  // A few large members keep more threads busy if all of them work on each kernel.
  bool shares_kernels = threads_share(groups->kernel_nanoseconds, WORTH_A_THREAD) > groups->count;
  int lanes = shares_kernels ? 1 : (int)smaller(groups->count, cpu_thread_count());
  atomic_int next_group = 0;
  Slice slice = {work, groups, turns, first, end, lanes > 1, &next_group};
  run_tasks(work, run_lane, &slice, lanes);
  bool is_well = went_well(&slice);
  copy_home(&slice, is_well);
  return is_well;
}

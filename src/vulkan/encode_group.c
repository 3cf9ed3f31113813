// The dispatches of a group.
#include "vulkan/grouping.h"

// The table of shaders/group.comp, in units of an address: a counter, then one for each slot.
static int table_length(const GroupedLoop *group) {
  return (int)round_up(1 + FIRST_TENSOR_SLOT + group->kernel->loop.slot_count, 2);
}

size_t group_table_bytes(const GroupedLoop *group) {
  return (size_t)table_length(group) * sizeof(uint64_t);
}

static uint64_t table_entry(const GroupedLoop *group, const Storage *around, int at) {
  const Loop *loop = &group->kernel->loop;
  int slot = at - 1;
  if (slot == SLOT_ARENA) {
    return group->workspace.block ? group->workspace.address
                                  : around[SLOT_ARENA].address + group->kernel->scratch;
  }
  if (slot == SLOT_SCALARS) return around[SLOT_SCALARS].address + loop->constants;
  if (at == 0 || slot >= FIRST_TENSOR_SLOT + loop->slot_count) return 0;
  const Access *access = loop->slots[slot - FIRST_TENSOR_SLOT].access;
  return around[access->slot].address + access->offset;
}

static uint64_t add_addresses(Encoder *encoder, const GroupedLoop *group, const Storage *around) {
  uint64_t start = encoder->tables.address;
  for (int at = 0; at < table_length(group); at += 2) {
    uint64_t pair[] = {table_entry(group, around, at), table_entry(group, around, at + 1)};
    add_table(encoder, pair, sizeof pair);
  }
  return start;
}

bool encode_group(Encoder *encoder, const GroupedLoop *group, const Storage *around, int64_t done) {
  static const double LONG_SECONDS = 2e-4;
  int64_t end = smaller(done + group->turns_at_once, group->kernel->loop.turns);
  if (encoder->streams) {
    encoder->bound = VK_NULL_HANDLE;
    encoder->commands = stream_next(encoder->gpu, group_table_bytes(group), &encoder->tables);
    if (!encoder->commands) return false;
  }
  struct {
    uint64_t table;
    uint32_t first_turn, end_turn, first_part, zero;
  } arguments = {add_addresses(encoder, group, around), (uint32_t)done, (uint32_t)end, 0, 0};
  for (int64_t first = 0; first < group->parts; first += group->parts_at_once) {
    arguments.first_part = (uint32_t)first;
    int64_t parts = smaller(group->parts_at_once, group->parts - first);
    dispatch_pipeline(encoder, group->pipeline, &arguments, sizeof arguments, parts, 1);
    if (!count_work(encoder, group_slow_seconds(group, parts, end - done))) return false;
  }
  // A frame full of long dispatches would keep an interrupt waiting.
  bool is_long = group->seconds * (double)(end - done) > LONG_SECONDS;
  return !encoder->streams || !is_long || stream_submit(encoder->gpu);
}

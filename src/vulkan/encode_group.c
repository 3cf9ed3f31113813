// The dispatches of a group.
#include "vulkan/grouping.h"
#include "vulkan/groups/group.h"

// The table of shaders/group.comp, in units of an address: a counter, the workspace, the operands.
enum { WORKSPACE_ENTRY = 1, FIRST_OPERAND_ENTRY };

static int table_length(const Kernel *group) {
  return (int)round_up(FIRST_OPERAND_ENTRY + group->input_count, 2);
}

// A Fetch as the shader reads it.
typedef struct {
  uint64_t address;
  uint32_t part_stride, place_and_last; // 24 bits; and the last lane that has a word, in 8
} FetchEntry;

static int fetch_count(const Kernel *kernel) {
  const Group *group = kernel->grouped.dispatches->group;
  return (int)(group_fetch_rounds(group) * (group->invocations / WARP));
}

Needs measure_group(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu;
  return (Needs){.phases = 1,
                 .table_bytes = (size_t)table_length(kernel) * sizeof(uint64_t) +
                                (size_t)fetch_count(kernel) * sizeof(FetchEntry)};
}

static uint64_t table_entry(const Encoder *encoder, const Kernel *group, int at) {
  int operand = at - FIRST_OPERAND_ENTRY;
  if (at == WORKSPACE_ENTRY) return scratch_of(encoder, group);
  return operand >= 0 && operand < group->input_count ? address_of(encoder, &group->inputs[operand])
                                                      : 0;
}

static uint64_t add_addresses(Encoder *encoder, const Kernel *group) {
  uint64_t start = encoder->tables.address;
  for (int at = 0; at < table_length(group); at += 2) {
    uint64_t pair[] = {table_entry(encoder, group, at), table_entry(encoder, group, at + 1)};
    add_table(encoder, pair, sizeof pair);
  }
  return start;
}

// Warps that have none in the last round touch the table itself.
static uint64_t add_fetches(Encoder *encoder, const Kernel *kernel) {
  enum { PLACE_BITS = 24, NO_PLACE = (1 << PLACE_BITS) - 1 };
  const Group *group = kernel->grouped.dispatches->group;
  uint64_t start = encoder->tables.address;
  for (int at = 0; at < fetch_count(kernel); at++) {
    FetchEntry entry = {start, 0, NO_PLACE};
    if (at < group->fetches.count) {
      const Fetch *fetch = &group->fetches.items[at];
      entry = (FetchEntry){
          address_of(encoder, &kernel->inputs[fetch->operand]) + (uint64_t)fetch->offset * WORD,
          (uint32_t)fetch->part_stride,
          (uint32_t)((fetch->place & NO_PLACE) | (fetch->count - 1) << PLACE_BITS)};
    }
    add_table(encoder, &entry, sizeof entry);
  }
  return start;
}

static bool dispatch_turns(Encoder *encoder, const Kernel *group, int64_t first_turn,
                           int64_t end_turn) {
  const Dispatches *how = group->grouped.dispatches;
  uint64_t table = add_addresses(encoder, group);
  struct {
    uint64_t table, fetches;
    uint32_t first_turn, end_turn, first_part, zero;
  } arguments = {table, add_fetches(encoder, group), (uint32_t)first_turn, (uint32_t)end_turn, 0,
                 0};
  for (int64_t first = 0; first < group->grouped.workgroups; first += how->parts_at_once) {
    arguments.first_part = (uint32_t)first;
    int64_t parts = smaller(how->parts_at_once, group->grouped.workgroups - first);
    if (!count_work(encoder,
                    group_slow_seconds(encoder->gpu, group, parts, end_turn - first_turn))) {
      return false;
    }
    dispatch_pipeline(encoder, how->pipeline, &arguments, sizeof arguments, parts, 1);
  }
  return true;
}

int encode_group(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  return dispatch_turns(encoder, kernels, 0, 1);
}

bool encode_turns(Encoder *encoder, const Kernel *group, int64_t done) {
  static const double LONG_SECONDS = 2e-4;
  const Dispatches *how = group->grouped.dispatches;
  int64_t end = smaller(done + how->turns_at_once, how->turns);
  if (encoder->streams) {
    encoder->bound = VK_NULL_HANDLE;
    encoder->commands =
        stream_next(encoder->gpu, table_bytes(encoder->gpu, group, 1), &encoder->tables);
    if (!encoder->commands) return false;
  }
  // A frame full of long dispatches would keep an interrupt waiting.
  bool is_long = how->seconds * (double)(end - done) > LONG_SECONDS;
  return dispatch_turns(encoder, group, done, end) &&
         (!encoder->streams || !is_long || stream_submit(encoder->gpu));
}

// The plan cache. It owns no tensor. When it is full it is emptied: a loop's plans are back after
// one round, and a hit pays for no bookkeeping.
#include "runtime/cache.h"

#include "ir/body.h"

enum { MOST_PLANS = 1024, MOST_ENTRIES = 200000 };

typedef struct {
  Plan *plan;
  const Entry *entries;
  const int *arguments;
  int entry_count;
  bool is_unfused;
} Cached;

static Cached plans[MOST_PLANS];
static int plan_count, total_entries;
static IndexMap by_hash;

void plan_cache_clear(void) {
  while (plan_count > 0) {
    const Cached *cached = &plans[--plan_count];
    for (const Entry *entry = cached->entries; entry < cached->entries + cached->entry_count;
         entry++) {
      if (entry->op == OP_LOOP) body_release(entry->attributes.loop.body.recorded);
    }
    plan_free(cached->plan);
  }
  index_map_free(&by_hash);
  total_entries = 0;
}

static size_t entry_bytes(const Trace *trace) {
  return (size_t)trace->entries.count * sizeof(Entry);
}

static size_t argument_bytes(const Trace *trace) {
  return (size_t)trace->arguments.count * sizeof(int);
}

static bool matches(const Cached *cached, const Trace *trace) {
  return cached->plan->place.device == trace->place.device &&
         cached->plan->place.dtype == trace->place.dtype &&
         cached->is_unfused == trace->is_unfused && cached->entry_count == trace->entries.count &&
         memcmp(cached->entries, trace->entries.items, entry_bytes(trace)) == 0 &&
         memcmp(cached->arguments, trace->arguments.items, argument_bytes(trace)) == 0;
}

static const void *keep_copy(Plan *plan, const void *data, size_t bytes) {
  void *copy = region_zeroed(&plan->region, 1, bytes);
  return copy ? memcpy(copy, data, bytes) : NULL;
}

const Plan *plan_cached(const Trace *trace) {
  uint64_t hash = (uintptr_t)trace->place.device + trace->is_unfused;
  hash = hash_bytes(hash, trace->entries.items, entry_bytes(trace));
  hash = hash_bytes(hash, trace->arguments.items, argument_bytes(trace));
  int found = index_map_get(&by_hash, hash);
  if (found != NONE && matches(&plans[found], trace)) return plans[found].plan;

  if (plan_count == MOST_PLANS || total_entries > MOST_ENTRIES) plan_cache_clear();
  Plan *plan = plan_compile(trace);
  if (!plan) return NULL;
  Cached cached = {plan, keep_copy(plan, trace->entries.items, entry_bytes(trace)),
                   keep_copy(plan, trace->arguments.items, argument_bytes(trace)),
                   trace->entries.count, trace->is_unfused};
  if (!cached.entries || !cached.arguments || !index_map_set(&by_hash, hash, plan_count)) {
    plan_free(plan);
    return NULL;
  }
  plans[plan_count++] = cached;
  total_entries += cached.entry_count;
  for (int i = 0; i < trace->bodies.count; i++) { // another body must not come to have its address
    trace->bodies.items[i]->references++;
    total_entries += trace->bodies.items[i]->entries.count;
  }
  return plan;
}

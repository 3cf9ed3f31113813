#include "ir/plan.h"

static Storage advanced(Storage storage, size_t bytes) {
  if (storage.host) storage.host = (char *)storage.host + bytes;
  storage.address += bytes;
  return storage;
}

void loop_fill_slots(const Kernel *kernel, const Storage *around, int64_t done, bool is_first_call,
                     Storage *slots) {
  const Loop *loop = &kernel->loop;
  size_t turn = (size_t)(loop->is_reversed ? loop->turns - 1 - done : done);
  if (is_first_call) {
    slots[SLOT_ARENA] = advanced(around[SLOT_ARENA], kernel->scratch);
    slots[SLOT_SCALARS] = advanced(around[SLOT_SCALARS], loop->constants);
  }
  for (int i = 0; i < loop->slot_count; i++) {
    const LoopSlot *slot = &loop->slots[i];
    if (!is_first_call && slot->stride == 0) continue;
    slots[FIRST_TENSOR_SLOT + i] =
        advanced(around[slot->access->slot], slot->access->offset + turn * slot->stride);
  }
}

const Storage *loop_slots(const Kernel *kernel, const Storage *around, int64_t done) {
  loop_fill_slots(kernel, around, done, done == 0, kernel->loop.storages);
  return kernel->loop.storages;
}

#include "ir/plan.h"

static Storage advanced(Storage storage, size_t bytes) {
  if (storage.host) storage.host = (char *)storage.host + bytes;
  storage.address += bytes;
  return storage;
}

const Storage *loop_slots(const Kernel *kernel, const Storage *around, int64_t done) {
  const Loop *loop = &kernel->loop;
  size_t turn = (size_t)(loop->is_reversed ? loop->turns - 1 - done : done);
  Storage *tensors = loop->storages + FIRST_TENSOR_SLOT;
  if (done == 0) {
    loop->storages[SLOT_ARENA] = advanced(around[SLOT_ARENA], kernel->scratch);
    loop->storages[SLOT_SCALARS] = advanced(around[SLOT_SCALARS], loop->constants);
  }
  for (int i = 0; i < loop->slot_count; i++) {
    const LoopSlot *slot = &loop->slots[i];
    if (done > 0 && slot->stride == 0) continue;
    tensors[i] = advanced(around[slot->access->slot], slot->access->offset + turn * slot->stride);
  }
  return loop->storages;
}

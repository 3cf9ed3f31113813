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

double kernel_nanoseconds(const Kernel *kernel) {
  const double ELEMENTWISE_OP = 0.1, MULTIPLY_ADD = 0.025, OTHER_ELEMENT = 0.5;
  double read = (double)kernel->inputs->count, written = (double)kernel->outputs->count;
  switch (kernel->kind) {
  case KIND_ELEMENTWISE: return ELEMENTWISE_OP * written * (kernel->program.length + 1);
  case KIND_PRODUCT:
    return written * (MULTIPLY_ADD * (double)kernel->product.depth + OTHER_ELEMENT);
  case KIND_WINDOW:
    return MULTIPLY_ADD * (kernel->op == OP_CONVOLVE ? written : read) *
           (double)(area_of(kernel->window.kernel) * kernel->window.channels);
  case KIND_ATTENTION: {
    const Attention *sizes = &kernel->attention;
    double each = MULTIPLY_ADD * (double)(sizes->depth + sizes->value_depth) + OTHER_ELEMENT;
    return (kernel->op == OP_ATTEND ? 1 : 3) * each * (double)sizes->keys *
           (double)(sizes->queries * sizes->heads * sizes->samples);
  }
  default: break;
  }
  if (kernel->op == OP_QUANTIZED_PRODUCT) {
    return MULTIPLY_ADD * written * (double)kernel->axis.length;
  }
  if (kernel->op == OP_GATHER) return OTHER_ELEMENT * written;
  if (kernel->op == OP_SCATTER_INTO || kernel->op == OP_ADD_INTO) return OTHER_ELEMENT * read;
  return OTHER_ELEMENT * (read > written ? read : written);
}

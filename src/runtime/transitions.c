#include "runtime/transitions.h"

#include "base/memory.h"
#include "runtime/values.h"

bool ring_add(Ring *ring, const double *columns, int64_t count, int64_t *slots) {
  Tensor *table = ring->table;
  int64_t rows = table->shape.size[0], capacity = table->shape.size[1];
  int64_t first = ring->position % capacity, fitting = smaller(count, capacity - first);
  if (!tensor_write(table, first * rows, fitting * rows, columns, DTYPE_F64) ||
      (fitting < count &&
       !tensor_write(table, 0, (count - fitting) * rows, columns + fitting * rows, DTYPE_F64))) {
    return false;
  }
  for (int64_t i = 0; i < count; i++, columns += rows) {
    int32_t *running = &ring->running_starts[i % ring->environments];
    slots[i] = (first + i) % capacity;
    if (*running == MISSING_INTEGER) *running = (int32_t)slots[i];
    ring->episode_starts[slots[i]] = *running;
    if (columns[ring->terminated_row] != 0 || columns[ring->truncated_row] != 0) {
      *running = MISSING_INTEGER;
    }
  }
  if (ring->sampler) sampler_set(ring->sampler, slots, NULL, count);
  ring->position = (first + count) % capacity;
  ring->size = smaller(ring->size + count, capacity);
  return true;
}

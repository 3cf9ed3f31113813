#include "base/device.h"

static size_t bytes_in_use;

bool storage_allocate(Storage *storage, Device *device, size_t bytes, MemoryUse use) {
  Storage allocated = {.device = device, .bytes = bytes};
  if (!device->allocate(device, &allocated, bytes, use)) return false;
  bytes_in_use += bytes;
  *storage = allocated;
  return true;
}

void storage_release(Storage *storage) {
  if (storage->block) {
    bytes_in_use -= storage->bytes;
    storage->device->release(storage);
  }
  *storage = (Storage){.device = storage->device};
}

size_t storage_bytes_in_use(void) { return bytes_in_use; }

// A regular file, read-only, as memory. Its pages are read when they are first touched.
#pragma once

#include "base/system.h"

typedef struct {
  const uint8_t *bytes;
  size_t size;
  SystemFile file;
  int64_t changed_at;
} Mapping;

// The failure's message gives the cause and leaves it to the caller to name the file.
bool mapping_open(Mapping *mapping, const char *path);

// Does nothing to a mapping that is zeroed, closed or failed to open.
void mapping_close(Mapping *mapping);

// Fails if the file has been written since it was opened. Touching a page that it has lost would
// end the process, so whoever keeps a mapping between calls asks this first.
bool mapping_is_intact(const Mapping *mapping);

// A tensor as a file's header describes it.
#pragma once

#include "formats/text.h"

enum { MOST_STORED_AXES = 8, MOST_ENTRIES = 1 << 20, LONGEST_NAME = 65535 };

typedef struct {
  Text name;
  int type;       // in the format's own numbering
  Text type_name; // where the format spells it out
  int axes;
  uint64_t sizes[MOST_STORED_AXES]; // in the file's order
  uint64_t offset, bytes;           // within the file's data
} StoredTensor;

// Gives the number of elements. Fails unless each size is below 2^31 and no product passes 2^48.
bool stored_count(const StoredTensor *tensor, uint64_t *count);

// Fails unless the tensor lies within `data_bytes`.
bool stored_check_extent(const StoredTensor *tensor, uint64_t data_bytes);

// Records that the tensor, which it names, has this `problem`, and gives false.
bool stored_refuse(const StoredTensor *tensor, const char *problem);

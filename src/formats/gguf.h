// GGUF, versions 2 and 3: a header, keys with values, a list of tensors, then their data. The
// reader allocates nothing, and what it gives points into the file.
#pragma once

#include "formats/blocks.h"
#include "formats/stored.h"

typedef struct {
  const uint8_t *at, *end;
} Cursor;

typedef struct {
  uint32_t version;
  uint64_t key_count, tensor_count;
  Cursor keys, tensors; // where those lists start
  uint64_t data_start;
} Gguf;

// Checks the whole header and, if it `needs_data`, that the file holds every tensor.
bool gguf_open(Gguf *file, const uint8_t *bytes, size_t size, bool needs_data);

enum { GGUF_STRING = 8, GGUF_ARRAY = 9 };

typedef struct {
  Text name;
  bool is_array;
  uint32_t type;   // of the value, or of the array's items
  Element element; // if those are numbers
  uint64_t count;
  Cursor values;
} GgufKey;

// These read one entry and move on. They cannot fail on the lists of an open file.
bool gguf_read_key(Cursor *cursor, GgufKey *key);
bool gguf_read_string(Cursor *cursor, Text *text);
bool gguf_read_tensor(Cursor *cursor, StoredTensor *tensor);

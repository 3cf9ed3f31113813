// safetensors: the length of a JSON header, the header, then the data of the tensors, with the last
// axis varying fastest. The reader allocates nothing, and what it gives points into the file.
#pragma once

#include "formats/elements.h"
#include "formats/json.h"
#include "formats/stored.h"

// A place in a JSON object, before a member.
typedef struct {
  Json json;
  uint64_t taken;
} Members;

typedef struct {
  uint64_t key_count, tensor_count;
  Members keys, tensors; // of the metadata, and of the header
  uint64_t data_start;
} Safetensors;

// Checks the whole header, and that the tensors lie in the data and add up to its size.
bool safetensors_open(Safetensors *file, const uint8_t *bytes, size_t size);

// These read the next entry of an open file. Texts are for json_unescape(), and a tensor's type is
// an Element. It is ELEMENT_COUNT for any other dtype, and then its bytes may not fit its shape.
void safetensors_next_key(Safetensors *file, Text *name, Text *value);
void safetensors_next_tensor(Safetensors *file, StoredTensor *tensor);

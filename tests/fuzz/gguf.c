// Reads all that a GGUF file offers. A file that opens must never fail to be read.
#include <stdlib.h>

#include "formats/gguf.h"

static void read_values(GgufKey key) {
  for (uint64_t i = 0; key.type != GGUF_ARRAY && i < key.count; i++) {
    Text text;
    double number;
    if (key.type != GGUF_STRING) {
      elements_decode(&number, key.values.at + i * element_bytes(key.element), key.element, 1);
    } else if (!gguf_read_string(&key.values, &text)) {
      abort();
    } else if (text_is_sound(text)) {
      text_excerpt(text);
    }
  }
}

// The last block is quantized again, which gives the quantizers strange numbers too.
static void read_data(const StoredTensor *tensor, const uint8_t *data) {
  const BlockType *type = block_type(tensor->type);
  uint64_t count = 0;
  if (!stored_count(tensor, &count)) abort();
  if (count == 0 || !blocks_check_readable(type)) return;
  double *values = malloc(count * sizeof *values);
  uint8_t *block = malloc((size_t)type->bytes);
  blocks_decode(type, values, data + tensor->offset, (int64_t)count);
  blocks_encode(type, block, values + count - type->values, 1, type->values, NULL);
  free(values);
  free(block);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  Gguf file;
  bool has_data = gguf_open(&file, bytes, size, true);
  if (!has_data && !gguf_open(&file, bytes, size, false)) return 0;
  for (uint64_t i = 0; i < file.key_count; i++) {
    GgufKey key;
    if (!gguf_read_key(&file.keys, &key)) abort();
    read_values(key);
  }
  for (uint64_t i = 0; i < file.tensor_count; i++) {
    StoredTensor tensor;
    if (!gguf_read_tensor(&file.tensors, &tensor)) abort();
    if (has_data) read_data(&tensor, bytes + file.data_start);
  }
  return 0;
}

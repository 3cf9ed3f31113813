// Reads all that a safetensors file offers. Every text must come out as UTF-8, and every tensor
// must be as the header's check left it.
#include <stdlib.h>

#include "formats/safetensors.h"

static void read_text(Text escaped) {
  char *text = malloc(escaped.length + 1);
  size_t length = json_unescape(escaped, text);
  if (length > escaped.length || !text_is_sound((Text){(uint8_t *)text, length})) abort();
  free(text);
}

static void read_data(const StoredTensor *tensor, const uint8_t *data) {
  Element element = (Element)tensor->type;
  uint64_t count = 0;
  if (!stored_count(tensor, &count) || count * element_bytes(element) != tensor->bytes) abort();
  if (count == 0) return;
  double *values = malloc(count * sizeof *values);
  uint8_t *again = malloc(tensor->bytes);
  elements_decode(values, data + tensor->offset, element, (int64_t)count);
  // The largest 64-bit integers round up to one that does not fit.
  bool may_fail = element == ELEMENT_I64 || element == ELEMENT_U64;
  if (!elements_encode(again, values, element, (int64_t)count) && !may_fail) abort();
  free(values);
  free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  Safetensors file;
  if (!safetensors_open(&file, bytes, size)) return 0;
  for (uint64_t i = 0; i < file.key_count; i++) {
    Text name, value;
    safetensors_next_key(&file, &name, &value);
    read_text(name);
    read_text(value);
  }
  for (uint64_t i = 0; i < file.tensor_count; i++) {
    StoredTensor tensor;
    safetensors_next_tensor(&file, &tensor);
    read_text(tensor.name);
    read_text(tensor.type_name);
    if (tensor.type != ELEMENT_COUNT) read_data(&tensor, bytes + file.data_start);
  }
  return 0;
}

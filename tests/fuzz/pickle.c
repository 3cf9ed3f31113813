// Reads a pickle. Every link must join two of its values, every text must lie in the file, and what
// it keeps must be in proportion to the file.
#include <stdlib.h>

#include "formats/pickle.h"

static void check_position(const Pickle *pickle, int value) {
  if (value < 0 || value >= pickle->values.count) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  Pickle pickle = {0};
  if (pickle_read(&pickle, (Text){bytes, size})) {
    if ((size_t)pickle.values.count > size || (size_t)pickle.links.count > size) abort();
    check_position(&pickle, pickle.root);
    for (int i = 0; i < pickle.links.count; i++) {
      check_position(&pickle, pickle.links.items[i].holder);
      check_position(&pickle, pickle.links.items[i].item);
    }
    for (int i = 0; i < pickle.values.count; i++) {
      const PickleValue *value = &pickle.values.items[i];
      if (value->kind != PICKLE_TEXT) continue;
      const uint8_t *start = value->text.bytes;
      if (start < bytes || start + value->text.length > bytes + size) abort();
      text_is_sound(value->text);
    }
  }
  pickle_free(&pickle);
  return 0;
}

#include "formats/stored.h"

#include "base/failure.h"

bool stored_refuse(const StoredTensor *tensor, const char *problem) {
  return FAIL(FAILURE_FILE, "the tensor \"%s\" %s", text_excerpt(tensor->name).text, problem);
}

bool stored_count(const StoredTensor *tensor, uint64_t *count) {
  double span = 1; // as if there were no empty axis
  *count = 1;
  for (int axis = 0; axis < tensor->axes; axis++) {
    uint64_t size = tensor->sizes[axis];
    if (size > INT32_MAX) return stored_refuse(tensor, "has a size above 2^31 - 1");
    span *= size ? (double)size : 1;
    if (span > 0x1p48) return stored_refuse(tensor, "has more than 2^48 elements");
    *count *= size;
  }
  return true;
}

bool stored_check_extent(const StoredTensor *tensor, uint64_t data_bytes) {
  return (tensor->offset <= data_bytes && tensor->bytes <= data_bytes - tensor->offset) ||
         stored_refuse(tensor, "reaches past the end of the file, which may have been cut short");
}

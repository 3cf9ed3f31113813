#include "runtime/values.h"

#include "base/failure.h"
#include "runtime/tape.h"

bool check_not_recording(const char *what) {
  return !is_building() ||
         FAIL(FAILURE_CAPTURE,
              "%s happens outside the graph, so a replay or a later turn would not repeat it; "
              "data must come as an argument or through `params`",
              what);
}

bool tensor_read(const Tensor *tensor, int64_t first, int64_t count, void *data, DType dtype) {
  return check_not_recording("reading a value back") && (!queue_holds(tensor) || queue_flush()) &&
         tensor_check_ready(tensor) && tensor_download(tensor, first, count, data, dtype);
}

bool tensor_prepare_write(Tensor *tensor) {
  return check_not_recording("writing host data") && tensor_check_ready(tensor) &&
         tape_before_write(tensor) && queue_flush();
}

bool tensor_write(Tensor *tensor, int64_t first, int64_t count, const void *data, DType dtype) {
  modes.writes++;
  return tensor_prepare_write(tensor) && tensor_upload(tensor, first, count, data, dtype);
}

bool tensor_replace(Tensor *tensor, Tensor *donor) {
  if (!tensor_prepare_write(tensor)) {
    tensor_release(donor);
    return false;
  }
  tensor->label = donor->label;
  tensor_adopt(tensor, donor);
  return true;
}

// For new tensors, also while recording: it goes straight to the device.
bool tensor_fill_zeros(Tensor *tensor) {
  return tensor_upload(tensor, 0, shape_count(&tensor->shape), NULL, tensor->dtype);
}

void tensor_discard(Tensor *tensor) {
  tensor->state = TENSOR_FREED;
  tensor->generation++;
  if (!queue_holds(tensor)) storage_release(&tensor->storage);
}

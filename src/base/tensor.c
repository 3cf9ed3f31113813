#include "base/tensor.h"

#include "base/failure.h"
#include "base/memory.h"

static Tensor blank(Place place, const Shape *shape, DType label) {
  static uint64_t last_serial;
  return (Tensor){.shape = *shape,
                  .storage = {.device = place.device},
                  .dtype = stored_dtype(place, label),
                  .label = label,
                  .serial = ++last_serial,
                  .is_leaf = true};
}

void tensor_borrow(Tensor *tensor, Place place, const Shape *shape, DType label, void *data) {
  *tensor = blank(place, shape, label);
  tensor->storage.host = data;
  tensor->storage.bytes = tensor_bytes(tensor);
}

Tensor *tensor_new_symbolic(Place place, const Shape *shape, DType label) {
  Tensor *tensor = shape_check(shape) ? memory_allocate(sizeof *tensor) : NULL;
  if (!tensor) return NULL;
  *tensor = blank(place, shape, label);
  tensor->references = 1;
  tensor->state = TENSOR_SYMBOLIC;
  return tensor;
}

Tensor *tensor_new(Place place, const Shape *shape, DType label, MemoryUse use) {
  Tensor *tensor = tensor_new_symbolic(place, shape, label);
  if (!tensor) return NULL;
  if (!storage_allocate(&tensor->storage, place.device, tensor_bytes(tensor), use)) {
    tensor_release(tensor);
    return NULL;
  }
  tensor->state = TENSOR_READY;
  return tensor;
}

Tensor *tensor_retain(Tensor *tensor) {
  if (tensor && tensor->references > 0) tensor->references++;
  return tensor;
}

void tensor_release(Tensor *tensor) {
  while (tensor && tensor->references > 0 && --tensor->references == 0) {
    Tensor *master = tensor->master;
    storage_release(&tensor->storage);
    memory_free(tensor);
    tensor = master;
  }
}

Tensor *tensor_lasting(Tensor *tensor) {
  if (tensor->references > 0) return tensor_retain(tensor);
  Tensor *copy = tensor_new(tensor_place(tensor), &tensor->shape, tensor->label, MEMORY_RESIDENT);
  if (!copy) return NULL;
  Storage storage = copy->storage;
  memcpy(storage.host, tensor->storage.host, tensor_bytes(tensor));
  *copy = *tensor;
  copy->storage = storage;
  copy->references = 1;
  return copy;
}

bool tensor_check_ready(const Tensor *tensor) {
  switch (tensor->state) {
  case TENSOR_READY: return true;
  case TENSOR_FREED: return FAIL(FAILURE_FREED, "the buffer has been freed");
  case TENSOR_FAILED:
    return FAIL(FAILURE_DEVICE, "the tensor has no value: the work that computes it failed");
  default:
    return FAIL(FAILURE_CAPTURE, "a tensor made inside a recording, loop or branch has no value "
                                 "outside the graph; return it instead");
  }
}

// A device moves a quantized tensor as so many f32 elements, which it does not look at.
static Transfer transfer_of(const Tensor *tensor, int64_t first, int64_t count, const void *data,
                            DType dtype) {
  if (!dtype_is_quantized(tensor->dtype)) {
    return (Transfer){&tensor->storage, tensor->dtype, first, count, (void *)data, dtype};
  }
  int64_t words = (int64_t)(tensor_bytes(tensor) / sizeof(float));
  return (Transfer){&tensor->storage, DTYPE_F32, 0, words, (void *)data, DTYPE_F32};
}

bool tensor_upload(Tensor *tensor, int64_t first, int64_t count, const void *data, DType dtype) {
  if (dtype_is_quantized(tensor->dtype) && dtype != tensor->dtype) {
    return FAIL(FAILURE_ARGUMENT, "a quantized tensor cannot be changed");
  }
  Transfer transfer = transfer_of(tensor, first, count, data, dtype);
  return tensor->storage.device->upload(&transfer);
}

bool tensor_download(const Tensor *tensor, int64_t first, int64_t count, void *data, DType dtype) {
  Transfer transfer = transfer_of(tensor, first, count, data, dtype);
  bool widens = dtype_is_quantized(tensor->dtype) && dtype != tensor->dtype;
  if (!widens) return tensor->storage.device->download(&transfer);
  QuantizedMatrix matrix = {transfer.host = memory_allocate(tensor_bytes(tensor)), tensor->dtype,
                            tensor->shape.size[0], tensor->shape.size[1]};
  bool done = matrix.words && tensor->storage.device->download(&transfer);
  if (done) quantized_read(&matrix, first, count, data, dtype);
  memory_free(matrix.words);
  return done;
}

bool tensor_transfer(Tensor *target, const Tensor *source) {
  int64_t count = shape_count(&source->shape);
  if (source->storage.device->is_host) {
    return tensor_upload(target, 0, count, source->storage.host, source->dtype);
  }
  if (target->storage.device->is_host) {
    return tensor_download(source, 0, count, target->storage.host, target->dtype);
  }
  void *staged = memory_allocate(tensor_bytes(source));
  bool done = staged && tensor_download(source, 0, count, staged, source->dtype) &&
              tensor_upload(target, 0, count, staged, source->dtype);
  memory_free(staged);
  return done;
}

void tensor_adopt(Tensor *tensor, Tensor *donor) {
  Storage old = tensor->storage;
  tensor->storage = donor->storage;
  tensor->shape = donor->shape;
  tensor->dtype = donor->dtype;
  tensor->generation++;
  tensor_release(tensor->master);
  tensor->master = NULL;
  donor->storage = old;
  tensor_release(donor);
}

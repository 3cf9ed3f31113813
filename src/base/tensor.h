// A tensor: a shape and dense storage. Views exist only inside plans, so no two tensors overlap.
#pragma once

#include "base/device.h"
#include "base/quantized.h"

// Saved tensors hold these numbers: add to the end.
typedef enum {
  ROLE_VALUE,     // copied for an op that runs elsewhere
  ROLE_PARAMETER, // moved to it instead; so is an optimizer's state
  ROLE_BUFFER,    // a table that lives on the current device
  ROLE_COUNT,
} TensorRole;

typedef enum {
  TENSOR_READY,    // its storage holds the value, once queued work has run
  TENSOR_SYMBOLIC, // a result inside a recording: it has a shape and never a value
  TENSOR_FREED,
  TENSOR_FAILED, // the work that should have computed it failed
} TensorState;

typedef struct Tensor {
  Shape shape;
  Storage storage;
  DType dtype;  // of the storage
  DType label;  // i32, or the precision that the user asked for, which only a GPU stores
  bool is_bool; // its elements are truth values: reals that are 0 or 1
  TensorRole role;
  TensorState state;
  uint64_t serial;     // identifies the tensor to tapes and traces
  uint32_t generation; // grows when the storage is replaced, which outdates recordings
  uint32_t placed_at;  // a parameter's: how many device switches there had been when it was placed
  int references;      // 0 for a borrowed tensor, whose memory is its creator's concern
  bool requires_grad;
  bool is_leaf;
  struct Tensor *master; // NULL, or an f32 copy that target updates keep of a half-precision one

  // The engine does not look at these.
  void *owner;           // the front end's object for this tensor
  int id;                // its name for it
  unsigned traits;       // what it knows about the values
  int index_limit;       // if not 0, they are whole numbers from 0 and below this
  uint64_t gradient_era; // when it last started the tensor's gradient afresh
  uint64_t aside_era;    // the last tape under which it set the earlier gradient aside
} Tensor;

// The dtype of the storage of a tensor labelled `label` at `place`.
static inline DType stored_dtype(Place place, DType label) {
  if (label == DTYPE_I32) return integers_beside(place.dtype);
  return place.device->is_host && !dtype_is_quantized(label) ? place.dtype : label;
}

static inline size_t tensor_bytes(const Tensor *tensor) {
  if (dtype_is_quantized(tensor->dtype)) return quantized_bytes(tensor->dtype, &tensor->shape);
  return (size_t)shape_count(&tensor->shape) * dtype_bytes(tensor->dtype);
}

static inline bool tensor_is_at(const Tensor *tensor, Place place) {
  return tensor->storage.device == place.device &&
         (!place.device->is_host || tensor->dtype == place.dtype ||
          tensor->dtype == integers_beside(place.dtype) || dtype_is_quantized(tensor->dtype));
}

// The place where ops on `tensor` alone would run without a conversion.
static inline Place tensor_place(const Tensor *tensor) {
  Device *device = tensor->storage.device;
  return (Place){device, tensor->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32};
}

// Makes `tensor` a borrowed tensor over host memory that the caller keeps alive.
void tensor_borrow(Tensor *tensor, Place place, const Shape *shape, DType label, void *data);

// New tensors with one reference. The values of the first are undefined.
Tensor *tensor_new(Place place, const Shape *shape, DType label, MemoryUse use);
Tensor *tensor_new_symbolic(Place place, const Shape *shape, DType label);

Tensor *tensor_retain(Tensor *tensor);
void tensor_release(Tensor *tensor);

// A reference that outlasts a borrowed tensor's memory: to a copy that has its serial number.
Tensor *tensor_lasting(Tensor *tensor);

// Fails, saying why, unless the tensor has a value.
bool tensor_check_ready(const Tensor *tensor);

// These reach the storage directly. Queued work and tapes are the caller's concern: front ends use
// the functions of runtime/values.h. In its own dtype, a quantized tensor moves only whole.
bool tensor_upload(Tensor *tensor, int64_t first, int64_t count, const void *data, DType dtype);
bool tensor_download(const Tensor *tensor, int64_t first, int64_t count, void *data, DType dtype);
bool tensor_transfer(Tensor *target, const Tensor *source);

// Gives `tensor` the storage, shape and dtype of `donor`, and releases `donor`.
void tensor_adopt(Tensor *tensor, Tensor *donor);

// Reading, writing and giving up a tensor's value, in order with queued work and tapes.
#pragma once

#include "base/tensor.h"

// `count` elements from element `first`, as host data of `dtype`. A recording refuses both.
bool tensor_read(const Tensor *tensor, int64_t first, int64_t count, void *data, DType dtype);
bool tensor_write(Tensor *tensor, int64_t first, int64_t count, const void *data, DType dtype);

bool tensor_fill_zeros(Tensor *tensor);

// Gives an engine-owned tensor the shape, label and value of `donor`, which it releases.
bool tensor_replace(Tensor *tensor, Tensor *donor);

// Frees the memory while references remain. Queued ops that use it run first, in their own time.
void tensor_discard(Tensor *tensor);

// Fails while recording, saying that `what` would be frozen.
bool check_not_recording(const char *what);

// Does all of tensor_write() that can fail, short of losing the device.
bool tensor_prepare_write(Tensor *tensor);

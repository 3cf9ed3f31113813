// The parts of an ONNX file that inference needs, and its tensors' values.
#pragma once

#include "formats/mapping.h"
#include "formats/protobuf.h"

enum { ONNX_MAX_AXES = 16, ONNX_STRING = 8 }; // the second is the number of a type

extern const Schema onnx_model_schema, onnx_tensor_schema;

typedef struct {
  uint64_t name_hash, bytes_read;
} FileUse;

// The files beside a model that hold its tensors. It starts zeroed, but for the folder.
typedef struct {
  const char *folder;
  Mapping mapping; // of the file that was last read
  ARRAY(FileUse) uses;
} ExternalData;

typedef struct {
  ByteRange name;
  const Values *shape;
  int type;             // ONNX's number for it
  int64_t count;        // -1 if the type is not one of those that can be decoded
  const Values *listed; // numbers; or for ONNX_STRING, strings
  ByteRange raw; // where the values are if `listed` is NULL; good until the next tensor is opened
} OnnxTensor;

// Checks that a message of onnx_tensor_schema has as many values as its shape says.
bool onnx_tensor_open(OnnxTensor *tensor, const Values *message, ExternalData *external);
// Strings give their positions, from 0.
void onnx_tensor_decode(const OnnxTensor *tensor, double *values);

// `entries` are the tensor's pairs of key and value. The file must be in the folder or below it.
bool external_data_find(ExternalData *external, const Values *entries, size_t size,
                        ByteRange *bytes);
void external_data_close(ExternalData *external);

// Reads a model and decodes every tensor in it, as the glue does. External data is looked for in
// the corpus's own folder.
#include "formats/onnx.h"

// NOLINTNEXTLINE(misc-no-recursion): the reader has limited the depth.
static bool decode_tensors(const Values *message, const Schema *schema, ExternalData *external) {
  if (schema == &onnx_tensor_schema) {
    OnnxTensor tensor;
    if (!onnx_tensor_open(&tensor, message, external)) return false;
    double *values = memory_zeroed((size_t)larger(tensor.count, 0), sizeof(double));
    if (values) onnx_tensor_decode(&tensor, values);
    memory_free(values);
    return true;
  }
  for (int i = 0; i < schema->count; i++) {
    const Field *field = &schema->fields[i];
    for (int64_t at = 0; field->kind == FIELD_MESSAGE && at < message[i].count; at++) {
      if (!decode_tensors(message[i].messages[at], field->schema, external)) return false;
    }
  }
  return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Region region = {0};
  ExternalData external = {.folder = "tests/fuzz/corpus/onnx"};
  const Values *model = protobuf_read(&region, (ByteRange){data, size}, &onnx_model_schema);
  if (model) decode_tensors(model, &onnx_model_schema, &external);
  external_data_close(&external);
  region_free(&region);
  return 0;
}

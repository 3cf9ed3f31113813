// An ONNX file as nested lists, named as the schema names its fields. An absent field is NULL.
#include "formats/onnx.h"
#include "r/glue.h"

typedef struct {
  const char *path;
  const Schema *schema;
  Mapping mapping;
  Region region;
  ExternalData external;
} Reading;

static void must_load(const Reading *reading, bool succeeded) {
  if (succeeded) return;
  stop(last_failure()->kind, "failed to load \"%s\": %s", reading->path, last_failure()->message);
}

static SEXP text_of(ByteRange bytes) {
  return Rf_mkCharLenCE((const char *)bytes.data, (int)bytes.size, CE_UTF8);
}

static SEXP numbers_of(const Values *values) {
  SEXP numbers = Rf_allocVector(REALSXP, values->count);
  for (int64_t i = 0; i < values->count; i++) REAL(numbers)[i] = values->numbers[i];
  return numbers;
}

static SEXP texts_of(const Values *values) {
  SEXP texts = PROTECT(Rf_allocVector(STRSXP, values->count));
  for (int64_t i = 0; i < values->count; i++) SET_STRING_ELT(texts, i, text_of(values->strings[i]));
  UNPROTECT(1);
  return texts;
}

static SEXP tensor_as_list(Reading *reading, const Values *message) {
  OnnxTensor tensor;
  must_load(reading, onnx_tensor_open(&tensor, message, &reading->external));
  SEXP list =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"name", "type", "shape", "data", "strings", ""}));
  SET_VECTOR_ELT(list, 0, Rf_ScalarString(text_of(tensor.name)));
  SET_VECTOR_ELT(list, 1, Rf_ScalarReal(tensor.type));
  SET_VECTOR_ELT(list, 2, numbers_of(tensor.shape));
  if (tensor.count >= 0) {
    SEXP data = SET_VECTOR_ELT(list, 3, Rf_allocVector(REALSXP, tensor.count));
    onnx_tensor_decode(&tensor, REAL(data));
  }
  if (tensor.type == ONNX_STRING) SET_VECTOR_ELT(list, 4, texts_of(tensor.listed));
  UNPROTECT(1);
  return list;
}

// NOLINTBEGIN(misc-no-recursion): the reader has limited the depth.
static SEXP message_as_list(Reading *reading, const Values *message, const Schema *schema);

static SEXP field_as_vector(Reading *reading, const Values *values, const Field *field) {
  if (values->count == 0) return R_NilValue;
  if (field->kind < FIELD_TEXT) return numbers_of(values);
  if (field->kind == FIELD_TEXT) return texts_of(values);
  SEXP items = PROTECT(Rf_allocVector(VECSXP, values->count));
  for (int64_t i = 0; i < values->count; i++) {
    SET_VECTOR_ELT(items, i, message_as_list(reading, values->messages[i], field->schema));
  }
  UNPROTECT(1);
  return field->repeats ? items : VECTOR_ELT(items, 0);
}

static SEXP message_as_list(Reading *reading, const Values *message, const Schema *schema) {
  if (schema == &onnx_tensor_schema) return tensor_as_list(reading, message);
  SEXP list = PROTECT(Rf_allocVector(VECSXP, schema->count));
  SEXP names = PROTECT(Rf_allocVector(STRSXP, schema->count));
  for (int i = 0; i < schema->count; i++) {
    SET_STRING_ELT(names, i, Rf_mkChar(schema->fields[i].name));
    SET_VECTOR_ELT(list, i, field_as_vector(reading, &message[i], &schema->fields[i]));
  }
  Rf_setAttrib(list, R_NamesSymbol, names);
  UNPROTECT(2);
  return list;
}
// NOLINTEND(misc-no-recursion)

static SEXP read_file(void *context) {
  Reading *reading = context;
  must_load(reading, mapping_open(&reading->mapping, reading->path));
  ByteRange bytes = {reading->mapping.bytes, reading->mapping.size};
  const Values *message = protobuf_read(&reading->region, bytes, reading->schema);
  must_load(reading, message);
  return message_as_list(reading, message, reading->schema);
}

static void end_reading(void *context) {
  Reading *reading = context;
  external_data_close(&reading->external);
  region_free(&reading->region);
  mapping_close(&reading->mapping);
}

// The file holds a model or, as ONNX's test data does, one tensor.
SEXP ffi_onnx_read(SEXP path, SEXP folder, SEXP holds_tensor) {
  Reading reading = {as_path(path, "path"),
                     LOGICAL(holds_tensor)[0] ? &onnx_tensor_schema : &onnx_model_schema,
                     .external.folder = as_path(folder, "folder")};
  return R_ExecWithCleanup(read_file, &reading, end_reading, &reading);
}

// An environment that lives as long as a pointer from ffi_wrap(), but is not saved with it.
SEXP ffi_onnx_session(SEXP pointer) {
  SEXP address = R_ExternalPtrAddr(pointer);
  if (!address || address == R_ExternalPtrProtected(pointer)) {
    SEXP session = PROTECT(R_NewEnv(R_EmptyEnv, TRUE, 0));
    R_MakeWeakRef(pointer, session, R_NilValue, FALSE);
    R_SetExternalPtrAddr(pointer, session);
    UNPROTECT(1);
  }
  return R_ExternalPtrAddr(pointer);
}

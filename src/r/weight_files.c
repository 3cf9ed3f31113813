// The headers of GGUF and safetensors files, and pickles, as R lists. A source is a raw vector or a
// mapped file. Where a file is at fault, these give the cause as a string, and R says which file it
// was.
#include <limits.h>

#include "formats/gguf.h"
#include "formats/mapping.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "r/glue.h"

static SEXP string_of(Text text) {
  if (memchr(text.bytes, 0, text.length)) return NA_STRING;
  return Rf_mkCharLenCE((const char *)text.bytes, (int)text.length,
                        text_is_sound(text) ? CE_UTF8 : CE_BYTES);
}

static SEXP refusal(void) { return Rf_ScalarString(Rf_mkCharCE(last_failure()->message, CE_UTF8)); }

// ---- Sources ----

static void close_file(SEXP file) {
  if (R_ExternalPtrAddr(file)) mapping_close(R_ExternalPtrAddr(file));
  memory_free(R_ExternalPtrAddr(file));
  R_ClearExternalPtr(file);
}

SEXP ffi_open_file(SEXP path) {
  const char *name = as_path(path, "path");
  SEXP file = PROTECT(R_MakeExternalPtr(NULL, R_NilValue, R_NilValue));
  R_RegisterCFinalizer(file, close_file);
  Mapping *mapping = memory_zeroed(1, sizeof *mapping);
  must(mapping);
  R_SetExternalPtrAddr(file, mapping);
  bool is_open = mapping_open(mapping, name);
  if (!is_open) { // forgotten files may have used up the descriptors
    call_package("collect_garbage", Rf_ScalarLogical(TRUE), R_NilValue);
    is_open = mapping_open(mapping, name);
  }
  UNPROTECT(1);
  return is_open ? file : refusal();
}

SEXP ffi_close_file(SEXP source) {
  if (TYPEOF(source) == EXTPTRSXP) close_file(source);
  return R_NilValue;
}

static Text contents_of(SEXP source) {
  if (TYPEOF(source) == RAWSXP) return (Text){RAW_RO(source), (size_t)XLENGTH(source)};
  const Mapping *mapping = R_ExternalPtrAddr(source);
  if (!mapping) stop(FAILURE_FREED, "the file is already freed: saving does not keep it open");
  must(mapping_is_intact(mapping));
  return (Text){mapping->bytes, mapping->size};
}

const uint8_t *bytes_in(SEXP source, SEXP offset, int64_t count) {
  Text contents = contents_of(source);
  double first = Rf_asReal(offset);
  if (!(first >= 0 && first + (double)count <= (double)contents.length)) {
    stop(FAILURE_FILE, "the data is too short");
  }
  return contents.bytes + (size_t)first;
}

// ---- Plain numbers ----

// Logical, integer or double: the first of those that holds every value of the type. R's integers
// lack the least of i32.
static SEXP vector_of(const uint8_t *bytes, Element element, int64_t count) {
  SEXP values = PROTECT(Rf_allocVector(REALSXP, count));
  elements_decode(REAL(values), bytes, element, count);
  bool fits = element >= ELEMENT_I32;
  for (int64_t i = 0; fits && i < count; i++) fits = REAL(values)[i] != INT_MIN;
  if (fits) values = Rf_coerceVector(values, element == ELEMENT_BOOL ? LGLSXP : INTSXP);
  UNPROTECT(1);
  return values;
}

SEXP ffi_element_names(void) {
  SEXP names = PROTECT(Rf_allocVector(STRSXP, ELEMENT_COUNT));
  for (Element i = 0; i < ELEMENT_COUNT; i++) SET_STRING_ELT(names, i, Rf_mkChar(element_name(i)));
  UNPROTECT(1);
  return names;
}

SEXP ffi_decode_elements(SEXP type, SEXP source, SEXP offset, SEXP bytes) {
  Element element = (Element)Rf_asInteger(type);
  int64_t length = (int64_t)Rf_asReal(bytes);
  return vector_of(bytes_in(source, offset, length), element,
                   length / (int64_t)element_bytes(element));
}

SEXP ffi_encode_elements(SEXP type, SEXP values) {
  Element element = (Element)Rf_asInteger(type);
  SEXP bytes = PROTECT(Rf_allocVector(RAWSXP, XLENGTH(values) * (R_xlen_t)element_bytes(element)));
  bool fits = elements_encode(RAW(bytes), REAL_RO(values), element, XLENGTH(values));
  UNPROTECT(1);
  return fits ? bytes : refusal();
}

// ---- Headers ----

enum { KEYS, VALUES, NAMES, TYPES, SHAPES, OFFSETS, BYTES, TYPE_NAMES, VERSION };

// A list of columns: two with a row for each key, then six with one for each tensor.
static SEXP new_header(uint64_t keys, uint64_t tensors) {
  const char *names[] = {"keys",    "values", "names",      "types",   "shapes",
                         "offsets", "bytes",  "type_names", "version", ""};
  const SEXPTYPE kinds[] = {STRSXP, VECSXP, STRSXP, INTSXP, VECSXP, REALSXP, REALSXP, STRSXP};
  SEXP header = PROTECT(Rf_mkNamed(VECSXP, names));
  for (int i = 0; i < LENGTH_OF(kinds); i++) {
    SET_VECTOR_ELT(header, i, Rf_allocVector(kinds[i], (R_xlen_t)(i < NAMES ? keys : tensors)));
  }
  UNPROTECT(1);
  return header;
}

static void set_tensor(SEXP header, R_xlen_t row, const StoredTensor *tensor, uint64_t data_start) {
  SET_STRING_ELT(VECTOR_ELT(header, NAMES), row, string_of(tensor->name));
  INTEGER(VECTOR_ELT(header, TYPES))[row] = tensor->type;
  REAL(VECTOR_ELT(header, OFFSETS))[row] = (double)data_start + (double)tensor->offset;
  REAL(VECTOR_ELT(header, BYTES))[row] = (double)tensor->bytes;
  SEXP shape =
      SET_VECTOR_ELT(VECTOR_ELT(header, SHAPES), row, Rf_allocVector(INTSXP, tensor->axes));
  for (int axis = 0; axis < tensor->axes; axis++) INTEGER(shape)[axis] = (int)tensor->sizes[axis];
}

static SEXP value_of_key(GgufKey key) {
  if (key.type == GGUF_STRING) {
    SEXP strings = PROTECT(Rf_allocVector(STRSXP, (R_xlen_t)key.count));
    Text text;
    for (R_xlen_t i = 0; i < XLENGTH(strings) && gguf_read_string(&key.values, &text); i++) {
      SET_STRING_ELT(strings, i, string_of(text));
    }
    UNPROTECT(1);
    return strings;
  }
  if (!key.is_array || key.element == ELEMENT_F32 || key.element == ELEMENT_I32) {
    return vector_of(key.values.at, key.element, (int64_t)key.count);
  }
  char summary[64];
  snprintf(summary, sizeof summary, "<array[%.0f] of %s>", (double)key.count,
           key.type == GGUF_ARRAY ? "arr" : element_name(key.element));
  return Rf_mkString(summary);
}

SEXP ffi_gguf_header(SEXP source, SEXP needs_data) {
  Text contents = contents_of(source);
  Gguf file;
  if (!gguf_open(&file, contents.bytes, contents.length, LOGICAL(needs_data)[0])) return refusal();
  SEXP header = PROTECT(new_header(file.key_count, file.tensor_count));
  SET_VECTOR_ELT(header, VERSION, Rf_ScalarInteger((int)file.version));
  GgufKey key;
  for (R_xlen_t i = 0; i < (R_xlen_t)file.key_count && gguf_read_key(&file.keys, &key); i++) {
    SET_STRING_ELT(VECTOR_ELT(header, KEYS), i, string_of(key.name));
    SET_VECTOR_ELT(VECTOR_ELT(header, VALUES), i, value_of_key(key));
  }
  StoredTensor tensor;
  for (R_xlen_t i = 0; i < (R_xlen_t)file.tensor_count; i++) {
    must(gguf_read_tensor(&file.tensors, &tensor));
    set_tensor(header, i, &tensor, file.data_start);
  }
  UNPROTECT(1);
  return header;
}

// It lasts until the next use of `room`.
static Text unescaped(Text text, char *room) {
  return (Text){(uint8_t *)room, json_unescape(text, room)};
}

SEXP ffi_safetensors_header(SEXP source) {
  Text contents = contents_of(source), name, value;
  Safetensors file;
  if (!safetensors_open(&file, contents.bytes, contents.length)) return refusal();
  SEXP header = PROTECT(new_header(file.key_count, file.tensor_count));
  char *room = R_alloc(file.data_start, 1);
  for (R_xlen_t i = 0; i < (R_xlen_t)file.key_count; i++) {
    safetensors_next_key(&file, &name, &value);
    SET_STRING_ELT(VECTOR_ELT(header, KEYS), i, string_of(unescaped(name, room)));
    SET_VECTOR_ELT(VECTOR_ELT(header, VALUES), i,
                   Rf_ScalarString(string_of(unescaped(value, room))));
  }
  for (R_xlen_t i = 0; i < (R_xlen_t)file.tensor_count; i++) {
    StoredTensor tensor;
    safetensors_next_tensor(&file, &tensor);
    tensor.name = unescaped(tensor.name, room);
    set_tensor(header, i, &tensor, file.data_start);
    SET_STRING_ELT(VECTOR_ELT(header, TYPE_NAMES), i, string_of(unescaped(tensor.type_name, room)));
  }
  UNPROTECT(1);
  return header;
}

// ---- Pickles ----

typedef struct {
  Text contents;
  Pickle pickle;
} Unpickling;

static SEXP pickle_as_columns(void *context) {
  static const char *const kind_names[PICKLE_KIND_COUNT] = {
      "other", "integer", "text", "sequence", "dict", "global", "call", "persistent"};
  Unpickling *unpickling = context;
  Pickle *pickle = &unpickling->pickle;
  if (!pickle_read(pickle, unpickling->contents)) {
    must(last_failure()->kind == FAILURE_FILE);
    return refusal();
  }
  const char *names[] = {"kinds", "texts", "integers", "holders", "items", "root", ""};
  SEXP columns = PROTECT(Rf_mkNamed(VECSXP, names));
  SEXP kinds = SET_VECTOR_ELT(columns, 0, Rf_allocVector(STRSXP, pickle->values.count));
  SEXP texts = SET_VECTOR_ELT(columns, 1, Rf_allocVector(STRSXP, pickle->values.count));
  SEXP integers = SET_VECTOR_ELT(columns, 2, Rf_allocVector(REALSXP, pickle->values.count));
  SEXP holders = SET_VECTOR_ELT(columns, 3, Rf_allocVector(INTSXP, pickle->links.count));
  SEXP items = SET_VECTOR_ELT(columns, 4, Rf_allocVector(INTSXP, pickle->links.count));
  SET_VECTOR_ELT(columns, 5, Rf_ScalarInteger(pickle->root + 1));
  for (int i = 0; i < pickle->values.count; i++) {
    const PickleValue *value = &pickle->values.items[i];
    bool is_text = value->kind == PICKLE_TEXT && value->text.length <= LONGEST_NAME &&
                   text_is_sound(value->text);
    SET_STRING_ELT(kinds, i, Rf_mkChar(kind_names[value->kind]));
    SET_STRING_ELT(texts, i, is_text ? string_of(value->text) : NA_STRING);
    REAL(integers)[i] = value->kind == PICKLE_INTEGER ? (double)value->integer : NA_REAL;
  }
  for (int i = 0; i < pickle->links.count; i++) {
    INTEGER(holders)[i] = pickle->links.items[i].holder + 1;
    INTEGER(items)[i] = pickle->links.items[i].item + 1;
  }
  UNPROTECT(1);
  return columns;
}

static void free_pickle(void *pickle) { pickle_free(pickle); }

// Three columns with a row for each value, two with one for each link, and the root. Positions
// count from 1. What is no integer, or no text that could be a name, is NA in that column.
SEXP ffi_read_pickle(SEXP source) {
  Unpickling unpickling = {.contents = contents_of(source)};
  return R_ExecWithCleanup(pickle_as_columns, &unpickling, free_pickle, &unpickling.pickle);
}

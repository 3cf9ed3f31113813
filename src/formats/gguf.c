#include "formats/gguf.h"

#include <inttypes.h>

#include "base/failure.h"
#include "base/memory.h"

enum { DEEPEST_ARRAY = 8, LONGEST_STRING = 1 << 30, USUAL_ALIGNMENT = 32 };

// By the number of a value's type. Strings and arrays have no element.
static const Element value_elements[] = {
    ELEMENT_U8,   ELEMENT_I8,    ELEMENT_U16,   ELEMENT_I16, ELEMENT_U32, ELEMENT_I32, ELEMENT_F32,
    ELEMENT_BOOL, ELEMENT_COUNT, ELEMENT_COUNT, ELEMENT_U64, ELEMENT_I64, ELEMENT_F64};

static bool skip(Cursor *cursor, uint64_t count, size_t item_bytes) {
  if (count > (size_t)(cursor->end - cursor->at) / item_bytes) {
    return FAIL(FAILURE_FILE, "the header reaches past the end of the file");
  }
  cursor->at += count * item_bytes;
  return true;
}

static bool take(Cursor *cursor, void *target, size_t bytes) {
  return skip(cursor, 1, bytes) && memcpy(target, cursor->at - bytes, bytes);
}

#define TAKE(cursor, variable) take(cursor, &(variable), sizeof(variable))

bool gguf_read_string(Cursor *cursor, Text *text) {
  uint64_t length = 0;
  if (!TAKE(cursor, length) || !skip(cursor, length, 1)) return false;
  *text = (Text){cursor->at - length, length};
  return length <= LONGEST_STRING || FAIL(FAILURE_FILE, "a string is longer than 2^30 bytes");
}

static bool read_name(Cursor *cursor, Text *name) {
  return gguf_read_string(cursor, name) &&
         ((name->length > 0 && name->length <= LONGEST_NAME && text_is_sound(*name)) ||
          FAIL(FAILURE_FILE, "a name is not 1 to %d bytes of UTF-8 text", LONGEST_NAME));
}

typedef struct {
  uint32_t type;
  uint64_t count;
} Run;

static bool read_type(Cursor *cursor, uint32_t *type) {
  return TAKE(cursor, *type) &&
         (*type < LENGTH_OF(value_elements) ||
          FAIL(FAILURE_FILE, "a value has the unknown type %" PRIu32, *type));
}

static bool read_array_header(Cursor *cursor, Run *run) {
  return read_type(cursor, &run->type) && TAKE(cursor, run->count);
}

// Every turn of the loop uses up bytes or ends a run, so the file's size bounds the time.
static bool skip_values(Cursor *cursor, Run outermost) {
  Run runs[DEEPEST_ARRAY] = {outermost};
  for (int depth = 0; depth >= 0;) {
    Run *run = &runs[depth];
    Element element = value_elements[run->type];
    Text text;
    if (element != ELEMENT_COUNT || run->count == 0) {
      if (run->count > 0 && !skip(cursor, run->count, element_bytes(element))) return false;
      depth--;
      continue;
    }
    run->count--;
    if (run->type == GGUF_ARRAY && depth + 1 == DEEPEST_ARRAY) {
      return FAIL(FAILURE_FILE, "arrays are nested more than %d deep", DEEPEST_ARRAY);
    }
    bool is_read = run->type == GGUF_ARRAY ? read_array_header(cursor, &runs[++depth])
                                           : gguf_read_string(cursor, &text);
    if (!is_read) return false;
  }
  return true;
}

bool gguf_read_key(Cursor *cursor, GgufKey *key) {
  Run run = {.count = 1};
  if (!read_name(cursor, &key->name) || !read_type(cursor, &run.type)) return false;
  bool is_array = run.type == GGUF_ARRAY;
  if (is_array && !read_array_header(cursor, &run)) return false;
  *key = (GgufKey){key->name, is_array, run.type, value_elements[run.type], run.count, *cursor};
  return skip_values(cursor, run);
}

bool gguf_read_tensor(Cursor *cursor, StoredTensor *tensor) {
  *tensor = (StoredTensor){.sizes = {1}};
  uint32_t axes = 0, id = 0;
  uint64_t count = 0;
  if (!read_name(cursor, &tensor->name) || !TAKE(cursor, axes)) return false;
  if (axes > MOST_STORED_AXES) return stored_refuse(tensor, "has more than 8 axes");
  for (; tensor->axes < (int)axes; tensor->axes++) {
    if (!TAKE(cursor, tensor->sizes[tensor->axes])) return false;
  }
  if (!TAKE(cursor, id) || !TAKE(cursor, tensor->offset) || !stored_count(tensor, &count)) {
    return false;
  }
  const BlockType *type = block_type(id);
  if (!type) {
    return FAIL(FAILURE_FILE, "the tensor \"%s\" has the unknown type %" PRIu32,
                text_excerpt(tensor->name).text, id);
  }
  tensor->type = (int)id;
  tensor->bytes = count / (uint64_t)type->values * (uint64_t)type->bytes;
  return tensor->sizes[0] % (uint64_t)type->values == 0 ||
         stored_refuse(tensor, "has rows that do not fill whole blocks");
}

static bool read_counts(Cursor *cursor, Gguf *file) {
  char magic[4];
  if (!TAKE(cursor, magic) || memcmp(magic, "GGUF", sizeof magic) != 0) {
    return FAIL(FAILURE_FILE, "it does not start with \"GGUF\"");
  }
  if (!TAKE(cursor, file->version)) return false;
  if (file->version != 2 && file->version != 3) {
    return FAIL(FAILURE_FILE, "its version is %" PRIu32 "; only little-endian 2 and 3 can be read",
                file->version);
  }
  return TAKE(cursor, file->tensor_count) && TAKE(cursor, file->key_count) &&
         ((file->tensor_count <= MOST_ENTRIES && file->key_count <= MOST_ENTRIES) ||
          FAIL(FAILURE_FILE, "it claims more than %d tensors or keys", MOST_ENTRIES));
}

static bool read_alignment(GgufKey key, uint32_t *alignment) {
  bool is_u32 = !key.is_array && key.element == ELEMENT_U32 && TAKE(&key.values, *alignment);
  return (is_u32 && __builtin_popcount(*alignment) == 1) ||
         FAIL(FAILURE_FILE, "general.alignment is not a u32 power of two");
}

bool gguf_open(Gguf *file, const uint8_t *bytes, size_t size, bool needs_data) {
  Cursor cursor = {bytes, bytes + size};
  uint32_t alignment = USUAL_ALIGNMENT;
  if (!read_counts(&cursor, file)) return false;
  file->keys = cursor;
  for (uint64_t i = 0; i < file->key_count; i++) {
    GgufKey key;
    if (!gguf_read_key(&cursor, &key)) return false;
    if (text_is(key.name, "general.alignment") && !read_alignment(key, &alignment)) return false;
  }
  file->tensors = cursor;
  StoredTensor tensor;
  for (uint64_t i = 0; i < file->tensor_count; i++) {
    if (!gguf_read_tensor(&cursor, &tensor)) return false;
    if (tensor.offset % alignment != 0) return stored_refuse(&tensor, "is not aligned");
  }
  file->data_start = (uint64_t)round_up(cursor.at - bytes, alignment);
  if (file->data_start > size) file->data_start = size; // with no data, the padding may be left out
  cursor = file->tensors;
  for (uint64_t i = 0; needs_data && i < file->tensor_count; i++) {
    gguf_read_tensor(&cursor, &tensor);
    if (!stored_check_extent(&tensor, size - file->data_start)) return false;
  }
  return true;
}

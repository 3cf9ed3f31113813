#include "formats/safetensors.h"

#include "base/failure.h"

enum { LONGEST_HEADER = 100000000 };

static const char METADATA[] = "__metadata__";

// Reads up to the next member's value. The caller has seen that the object does not end here.
static bool read_name(Members *object, Text *name) {
  if (object->taken == MOST_ENTRIES) {
    return FAIL(FAILURE_FILE, "it has more than %d tensors or keys", MOST_ENTRIES);
  }
  return (object->taken++ == 0 || json_expect(&object->json, ",")) &&
         json_read_string(&object->json, name) && json_expect(&object->json, ":") &&
         (name->length <= LONGEST_NAME ||
          FAIL(FAILURE_FILE, "a name is longer than %d bytes", LONGEST_NAME));
}

static bool read_key(Members *object, Text *name, Text *value) {
  return read_name(object, name) && json_read_string(&object->json, value);
}

// Passes over the metadata, and notes where it is.
static bool read_metadata(Json *json, Members *keys, uint64_t *count) {
  if (json_accept(json, "null")) return true;
  if (!json_expect(json, "{")) return false;
  Members object = *keys = (Members){*json, 0};
  for (Text name, value; !json_accept(&object.json, "}");) {
    if (!read_key(&object, &name, &value)) return false;
  }
  *json = object.json;
  *count = object.taken;
  return true;
}

// The format spells our names of elements in capitals.
static bool names_element(Text text, Element element) {
  const char *name = element_name(element);
  bool is_same = text.length == strlen(name);
  for (size_t i = 0; is_same && i < text.length; i++) {
    is_same = text.bytes[i] == (name[i] >= 'a' ? name[i] - 'a' + 'A' : name[i]);
  }
  return is_same;
}

static bool read_dtype(Json *json, StoredTensor *tensor) {
  if (!json_read_string(json, &tensor->type_name)) return false;
  while (tensor->type < ELEMENT_COUNT && !names_element(tensor->type_name, (Element)tensor->type)) {
    tensor->type++;
  }
  return true;
}

static bool read_shape(Json *json, StoredTensor *tensor) {
  return json_read_counts(json, tensor->sizes, MOST_STORED_AXES, &tensor->axes);
}

static bool read_offsets(Json *json, StoredTensor *tensor) {
  uint64_t ends[2] = {0};
  int length = 0;
  if (!json_read_counts(json, ends, 2, &length)) return false;
  tensor->offset = ends[0];
  tensor->bytes = ends[1] - ends[0];
  return (length == 2 && ends[0] <= ends[1]) || stored_refuse(tensor, "has bad data_offsets");
}

static bool read_tensor(Json *json, Text name, StoredTensor *tensor) {
  static const struct {
    const char *name;
    bool (*read)(Json *json, StoredTensor *tensor);
  } fields[] = {{"dtype", read_dtype}, {"shape", read_shape}, {"data_offsets", read_offsets}};
  enum { FIELDS = 3 };
  *tensor = (StoredTensor){.name = name};
  if (!json_expect(json, "{")) return false;
  Members object = {*json, 0};
  bool is_seen[FIELDS] = {0};
  while (!json_accept(&object.json, "}")) {
    Text field;
    if (!read_name(&object, &field)) return false;
    int i = 0;
    while (i < FIELDS && !text_is(field, fields[i].name)) i++;
    if (i == FIELDS || is_seen[i]) return stored_refuse(tensor, "has an unknown or repeated field");
    is_seen[i] = true;
    if (!fields[i].read(&object.json, tensor)) return false;
  }
  *json = object.json;
  if (object.taken < FIELDS) return stored_refuse(tensor, "lacks a dtype, shape or data_offsets");
  uint64_t count = 0;
  return stored_count(tensor, &count) &&
         (tensor->type == ELEMENT_COUNT ||
          tensor->bytes == count * element_bytes((Element)tensor->type) ||
          stored_refuse(tensor, "has data_offsets that do not fit its shape and dtype"));
}

// Since the sizes add up to the data's, a small file cannot unfold into many large tensors.
static bool read_header(Safetensors *file, uint64_t data_bytes) {
  Members header = file->tensors;
  uint64_t unclaimed = data_bytes;
  while (!json_accept(&header.json, "}")) {
    Text name;
    StoredTensor tensor;
    if (!read_name(&header, &name)) return false;
    if (text_is(name, METADATA)) {
      if (header.taken > file->tensor_count + 1) return FAIL(FAILURE_FILE, "it has two metadata");
      if (!read_metadata(&header.json, &file->keys, &file->key_count)) return false;
      continue;
    }
    if (!read_tensor(&header.json, name, &tensor) || !stored_check_extent(&tensor, data_bytes)) {
      return false;
    }
    if (tensor.bytes > unclaimed) return FAIL(FAILURE_FILE, "its tensors overlap");
    unclaimed -= tensor.bytes;
    file->tensor_count++;
  }
  return json_expect_end(&header.json) &&
         (unclaimed == 0 || FAIL(FAILURE_FILE, "some of its data belongs to no tensor"));
}

bool safetensors_open(Safetensors *file, const uint8_t *bytes, size_t size) {
  uint64_t length = 0;
  if (size >= sizeof length) memcpy(&length, bytes, sizeof length);
  if (size < sizeof length || length > size - sizeof length) {
    return FAIL(FAILURE_FILE, "it is not a safetensors file, or it has been cut short");
  }
  if (length > LONGEST_HEADER) return FAIL(FAILURE_FILE, "its header is longer than 100 MB");
  const uint8_t *start = bytes + sizeof length;
  *file = (Safetensors){.tensors = {{start, start, start + length}, 0},
                        .data_start = sizeof length + length};
  return json_expect(&file->tensors.json, "{") && read_header(file, size - file->data_start);
}

void safetensors_next_key(Safetensors *file, Text *name, Text *value) {
  read_key(&file->keys, name, value);
}

void safetensors_next_tensor(Safetensors *file, StoredTensor *tensor) {
  Text name = {0};
  if (read_name(&file->tensors, &name) && text_is(name, METADATA)) {
    read_metadata(&file->tensors.json, &(Members){0}, &(uint64_t){0});
    read_name(&file->tensors, &name);
  }
  read_tensor(&file->tensors.json, name, tensor);
}

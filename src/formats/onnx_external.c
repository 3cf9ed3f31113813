// Tensors that a model keeps in other files. The model names them, so no name is trusted.
#include <stdio.h>
#include <string.h>

#include "base/failure.h"
#include "base/index_map.h"
#include "formats/onnx.h"

// Tensors may share bytes, but a small model must not turn one file into a vast amount of memory.
enum { MOST_READINGS = 4 };

static ByteRange value_of(const Values *entries, const char *key) {
  for (int64_t i = 0; i < entries->count; i++) {
    const Values *pair = entries->messages[i];
    if (pair[0].count == 0 || pair[1].count == 0 || pair[0].strings->size != strlen(key)) continue;
    if (memcmp(pair[0].strings->data, key, strlen(key)) == 0) return *pair[1].strings;
  }
  return (ByteRange){(const uint8_t *)"", 0};
}

// Leaves `number` as it is if there is no such entry.
static bool read_number(const Values *entries, const char *key, uint64_t *number) {
  ByteRange digits = value_of(entries, key);
  if (digits.size > 0) *number = 0;
  for (size_t i = 0; i < digits.size; i++) {
    if (i >= 18 || digits.data[i] < '0' || digits.data[i] > '9') {
      return FAIL(FAILURE_FILE, "the %s of its external data is not a number of bytes", key);
    }
    *number = *number * 10 + (uint64_t)(digits.data[i] - '0');
  }
  return true;
}

static bool is_separator(char letter) { return letter == '/' || letter == '\\'; }

// Absolute or climbing, by the rules of any system.
static bool leaves_folder(const char *location) {
  for (const char *at = location; (at = strstr(at, "..")); at++) {
    if ((at == location || is_separator(at[-1])) && (is_separator(at[2]) || !at[2])) return true;
  }
  return is_separator(location[0]) || (location[0] && location[1] == ':');
}

static bool is_below(const char *path, const char *folder) {
  size_t length = strlen(folder);
  if (folder[length - 1] == '/') length--; // a root
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

// Links are followed first, so that it is their target which must be inside.
static bool open_inside(ExternalData *external, ByteRange location, uint64_t *name_hash) {
  char path[LONGEST_PATH], folder[LONGEST_PATH], file[LONGEST_PATH] = {0};
  size_t start = strlen(external->folder) + 1;
  if (start + location.size >= sizeof path) return FAIL(FAILURE_FILE, "the name is too long");
  (void)snprintf(path, sizeof path, "%s/%.*s", external->folder, (int)location.size, location.data);
  bool is_inside = !leaves_folder(path + start);
  if (is_inside && !(system_real_path(external->folder, folder) && system_real_path(path, file))) {
    return FAIL(FAILURE_FILE, "there is no such file");
  }
  if (!is_inside || !is_below(file, folder)) {
    return FAIL(FAILURE_FILE, "it must lie inside the model's folder");
  }
  *name_hash = hash_bytes(0, file, (size_t)round_up((int64_t)strlen(file), sizeof(uint64_t)));
  mapping_close(&external->mapping);
  return mapping_open(&external->mapping, file);
}

static bool note_reading(ExternalData *external, uint64_t name_hash, size_t size) {
  int at = 0;
  while (at < external->uses.count && external->uses.items[at].name_hash != name_hash) at++;
  FileUse first = {name_hash, 0};
  if (at == external->uses.count && !ARRAY_APPEND(external->uses, first)) return false;
  return (external->uses.items[at].bytes_read += size) / MOST_READINGS <= external->mapping.size ||
         FAIL(FAILURE_FILE, "the model reads it more than %d times over", MOST_READINGS);
}

static bool check_range(const Mapping *mapping, uint64_t offset, uint64_t length, size_t size) {
  if (length != size) return FAIL(FAILURE_FILE, "the length is not that of the tensor's shape");
  return (offset <= mapping->size && size <= mapping->size - offset) ||
         FAIL(FAILURE_FILE, "the file is too short");
}

bool external_data_find(ExternalData *external, const Values *entries, size_t size,
                        ByteRange *bytes) {
  ByteRange location = value_of(entries, "location");
  uint64_t offset = 0, length = size, name_hash = 0;
  if (!read_number(entries, "offset", &offset) || !read_number(entries, "length", &length)) {
    return false;
  }
  if (!open_inside(external, location, &name_hash) ||
      !check_range(&external->mapping, offset, length, size) ||
      !note_reading(external, name_hash, size)) {
    return FAIL(last_failure()->kind, "external data \"%.*s\": %s",
                (int)smaller((int64_t)location.size, 200), location.data, last_failure()->message);
  }
  *bytes = (ByteRange){external->mapping.bytes + offset, size};
  return true;
}

void external_data_close(ExternalData *external) {
  mapping_close(&external->mapping);
  memory_free(external->uses.items);
  *external = (ExternalData){0};
}

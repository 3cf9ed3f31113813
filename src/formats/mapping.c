#include "formats/mapping.h"

#include "base/failure.h"

static bool map(Mapping *mapping, SystemFile file) {
  FileStatus status;
  if (!system_status(file, &status)) return false;
  if (!status.is_regular) return FAIL(FAILURE_FILE, "it is not a regular file");
  const void *bytes = status.size ? system_map(file, status.size) : "";
  if (bytes) *mapping = (Mapping){bytes, status.size, file, status.changed_at};
  return bytes;
}

bool mapping_open(Mapping *mapping, const char *path) {
  *mapping = (Mapping){0};
  SystemFile file;
  if (!system_open(path, &file)) return false;
  bool is_mapped = map(mapping, file);
  if (mapping->size == 0) system_close(file);
  return is_mapped;
}

void mapping_close(Mapping *mapping) {
  if (mapping->size > 0) {
    system_unmap(mapping->bytes, mapping->size);
    system_close(mapping->file);
  }
  *mapping = (Mapping){0};
}

bool mapping_is_intact(const Mapping *mapping) {
  if (mapping->size == 0) return true;
  FileStatus status;
  if (!system_status(mapping->file, &status)) return false;
  return (status.size == mapping->size && status.changed_at == mapping->changed_at) ||
         FAIL(FAILURE_FILE, "the file has been changed since it was opened");
}

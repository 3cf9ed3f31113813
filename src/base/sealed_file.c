#include "base/sealed_file.h"

#include <string.h>

#include "base/index_map.h"
#include "base/memory.h"

typedef struct {
  uint64_t bytes, checksum;
} Seal;

// Over whole words and single bytes, since hash_bytes() takes no other lengths.
static Seal seal_of(const unsigned char *data, size_t bytes) {
  size_t whole = bytes - bytes % sizeof(uint64_t);
  uint64_t rest = 0;
  memcpy(&rest, data + whole, bytes - whole);
  return (Seal){bytes, hash_bytes(hash_bytes(bytes, data, whole), &rest, sizeof rest)};
}

void *sealed_file_read(const char *path, size_t most_bytes, size_t *bytes) {
  FILE *file = system_open_stream(path, false);
  if (!file) return NULL;
  Seal seal;
  bool is_sealed = fread(&seal, sizeof seal, 1, file) == 1 && seal.bytes <= most_bytes;
  void *data = is_sealed ? memory_allocate(seal.bytes) : NULL;
  bool is_whole = data && fread(data, 1, seal.bytes, file) == seal.bytes &&
                  seal_of(data, seal.bytes).checksum == seal.checksum;
  fclose(file);
  if (is_whole) {
    *bytes = seal.bytes;
    return data;
  }
  memory_free(data);
  return NULL;
}

bool sealed_file_write(const char *path, const void *data, size_t bytes) {
  char partial[LONGEST_PATH + 32];
  snprintf(partial, sizeof partial, "%s.%.0f", path, (double)system_process_id());
  for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    system_make_folder(partial);
    *slash = '/';
  }
  FILE *file = system_open_stream(partial, true);
  if (!file) return false;
  Seal seal = seal_of(data, bytes);
  bool done = fwrite(&seal, sizeof seal, 1, file) == 1 && fwrite(data, 1, bytes, file) == bytes;
  done = fclose(file) == 0 && done && system_rename(partial, path);
  if (!done) system_remove(partial);
  return done;
}

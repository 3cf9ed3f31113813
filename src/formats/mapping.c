#define _POSIX_C_SOURCE 200809L
#include "formats/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/failure.h"

static bool fail_as_the_system_says(void) {
  return FAIL(FAILURE_FILE, "%s", errno == ENOENT ? "there is no such file" : strerror(errno));
}

static bool map(Mapping *mapping, int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return fail_as_the_system_says();
  if (!S_ISREG(status.st_mode)) return FAIL(FAILURE_FILE, "it is not a regular file");
  size_t size = (size_t)status.st_size;
  const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
  if (bytes == MAP_FAILED) return fail_as_the_system_says();
  *mapping = (Mapping){bytes, size, descriptor, status.st_mtime};
  return true;
}

bool mapping_open(Mapping *mapping, const char *path) {
  *mapping = (Mapping){0};
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return fail_as_the_system_says();
  bool is_mapped = map(mapping, descriptor);
  if (mapping->size == 0) close(descriptor);
  return is_mapped;
}

void mapping_close(Mapping *mapping) {
  if (mapping->size > 0) {
    munmap((void *)mapping->bytes, mapping->size);
    close(mapping->descriptor);
  }
  *mapping = (Mapping){0};
}

bool mapping_is_intact(const Mapping *mapping) {
  if (mapping->size == 0) return true;
  struct stat status;
  if (fstat(mapping->descriptor, &status) != 0) return fail_as_the_system_says();
  return ((size_t)status.st_size == mapping->size && status.st_mtime == mapping->changed_at) ||
         FAIL(FAILURE_FILE, "the file has been changed since it was opened");
}

// Files that start with a checksum of the rest, for data that must be whole or absent.
#pragma once

#include "base/system.h"

// The data, for the caller to free; NULL if the file is missing, damaged or over `most_bytes`.
void *sealed_file_read(const char *path, size_t most_bytes, size_t *bytes);

// Makes the folders, and replaces the file in one step.
bool sealed_file_write(const char *path, const void *data, size_t bytes);

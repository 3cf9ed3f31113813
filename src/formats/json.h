// As much of JSON as a safetensors header has. The caller knows what must come next and asks for
// it, so the reader builds no tree and cannot be led deeper.
#pragma once

#include "formats/text.h"

typedef struct {
  const uint8_t *start, *at, *end;
} Json;

// Takes this punctuation or word if it is next, after any white space.
bool json_accept(Json *json, const char *token);

// The same, but fails if it is not.
bool json_expect(Json *json, const char *token);

bool json_expect_end(Json *json);

// Gives the checked text between the quotes, with its escapes still in it.
bool json_read_string(Json *json, Text *escaped);

// Writes such a text as UTF-8, which is never longer, and gives that length.
size_t json_unescape(Text escaped, char *target);

// An array of at most `most` whole numbers from 0 to 2^63.
bool json_read_counts(Json *json, uint64_t *counts, int most, int *length);

// Text inside a file.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  const uint8_t *bytes;
  size_t length;
} Text;

static inline bool text_is(Text text, const char *word) {
  return text.length == strlen(word) && memcmp(text.bytes, word, text.length) == 0;
}

// Whether it is well-formed UTF-8 with no NUL, and so can be a name.
bool text_is_sound(Text text);

// For messages: the start of a sound text, with control characters as spaces.
typedef struct {
  char text[104];
} Excerpt;

Excerpt text_excerpt(Text text);

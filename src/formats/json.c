#include "formats/json.h"

#include "base/failure.h"

static bool expected(const Json *json, const char *what) {
  return FAIL(FAILURE_FILE, "expected %s at byte %td of the header", what, json->at - json->start);
}

static void skip_space(Json *json) {
  while (json->at < json->end && *json->at && strchr(" \t\n\r", *json->at)) json->at++;
}

static bool accept_here(Json *json, const char *token) {
  size_t length = strlen(token);
  bool is_next = (size_t)(json->end - json->at) >= length && memcmp(json->at, token, length) == 0;
  if (is_next) json->at += length;
  return is_next;
}

bool json_accept(Json *json, const char *token) {
  skip_space(json);
  return accept_here(json, token);
}

bool json_expect(Json *json, const char *token) {
  return json_accept(json, token) || expected(json, token);
}

bool json_expect_end(Json *json) {
  skip_space(json);
  return json->at == json->end || expected(json, "the end");
}

// ---- Strings ----

// The place of the next byte in `choices`, or -1.
static int take_one_of(Json *json, const char *choices) {
  const char *found = json->at < json->end && *json->at ? strchr(choices, *json->at) : NULL;
  json->at += found != NULL;
  return found ? (int)(found - choices) : -1;
}

// These give 0 for what is malformed, since a NUL is refused as well.
static uint32_t read_code_unit(Json *json) {
  uint32_t unit = 0;
  if (!accept_here(json, "u")) return 0;
  for (int i = 0; i < 4; i++) {
    int digit = take_one_of(json, "0123456789abcdefABCDEF");
    if (digit < 0) return 0;
    unit = unit << 4 | (uint32_t)(digit < 16 ? digit : digit - 6);
  }
  return unit;
}

static uint32_t read_escape(Json *json) {
  int simple = take_one_of(json, "\"\\/bfnrt");
  if (simple >= 0) return (uint32_t)("\"\\/\b\f\n\r\t"[simple]);
  uint32_t high = read_code_unit(json);
  if (high < 0xd800 || high > 0xdfff) return high;
  uint32_t low = high < 0xdc00 && accept_here(json, "\\") ? read_code_unit(json) : 0;
  return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00) : 0;
}

bool json_read_string(Json *json, Text *escaped) {
  if (!json_accept(json, "\"")) return expected(json, "a string");
  const uint8_t *first = json->at;
  while (json->at < json->end && *json->at >= ' ' && *json->at != '"') {
    if (*json->at++ == '\\' && !read_escape(json)) return expected(json, "an escaped character");
  }
  *escaped = (Text){first, (size_t)(json->at - first)};
  if (!accept_here(json, "\"")) return expected(json, "the end of a string");
  return text_is_sound(*escaped) || expected(json, "UTF-8 in the string that ends");
}

size_t json_unescape(Text escaped, char *target) {
  Json json = {escaped.bytes, escaped.bytes, escaped.bytes + escaped.length};
  size_t length = 0;
  while (json.at < json.end) {
    if (!accept_here(&json, "\\")) {
      target[length++] = (char)*json.at++;
      continue;
    }
    uint32_t point = read_escape(&json);
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    target[length++] = (char)((more ? 0xff80U >> more : 0) | point >> 6 * more);
    while (more-- > 0) target[length++] = (char)(0x80 | ((point >> 6 * more) & 0x3f));
  }
  return length;
}

// ---- Numbers ----

static bool read_count(Json *json, uint64_t *count) {
  skip_space(json);
  const uint8_t *first = json->at;
  *count = 0;
  for (int digit; (digit = take_one_of(json, "0123456789")) >= 0;) {
    if (*count > INT64_MAX / 10) return expected(json, "a smaller number");
    *count = 10 * *count + (uint64_t)digit;
  }
  return json->at > first || expected(json, "a whole number");
}

bool json_read_counts(Json *json, uint64_t *counts, int most, int *length) {
  *length = 0;
  if (!json_expect(json, "[")) return false;
  while (!json_accept(json, "]")) {
    if (*length == most) return FAIL(FAILURE_FILE, "an array has more than %d numbers", most);
    if ((*length > 0 && !json_expect(json, ",")) || !read_count(json, &counts[(*length)++])) {
      return false;
    }
  }
  return true;
}

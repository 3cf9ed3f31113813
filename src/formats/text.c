#include "formats/text.h"

static bool is_continuation(uint8_t byte) { return (byte & 0xc0) == 0x80; }

bool text_is_sound(Text text) {
  static const uint32_t least[] = {1, 0x80, 0x800, 0x10000}; // by the number of bytes that follow
  for (size_t at = 0; at < text.length;) {
    uint32_t first = text.bytes[at++];
    size_t more = (size_t)(first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0);
    if (is_continuation((uint8_t)first) || first >= 0xf8 || more > text.length - at) return false;
    uint32_t point = first & (0x7fU >> more);
    for (size_t i = 0; i < more; i++, at++) {
      if (!is_continuation(text.bytes[at])) return false;
      point = point << 6 | (text.bytes[at] & 0x3fU);
    }
    if (point < least[more] || point > 0x10ffff || (point >> 11) == (0xd800 >> 11)) return false;
  }
  return true;
}

Excerpt text_excerpt(Text text) {
  Excerpt excerpt = {{0}};
  size_t length = text.length < sizeof excerpt.text ? text.length : sizeof excerpt.text - 1;
  while (length > 0 && length < text.length && is_continuation(text.bytes[length])) length--;
  for (size_t i = 0; i < length; i++) {
    excerpt.text[i] = (char)(text.bytes[i] < ' ' ? ' ' : text.bytes[i]);
  }
  return excerpt;
}

#include "formats/protobuf.h"

#include <limits.h>
#include <string.h>

#include "base/failure.h"

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_LENGTH = 2, WIRE_32_BITS = 5 };

typedef struct {
  Region *region;
  int depth, parts;
} Reader;

// One value on the wire: `bytes` if it has a length, else `bits`.
typedef struct {
  uint64_t bits;
  ByteRange bytes;
} Item;

// Of up to 8 bytes.
static uint64_t little_endian_bits(const uint8_t *bytes, size_t count) {
  uint64_t bits = 0;
  while (count > 0) bits = bits << 8 | bytes[--count];
  return bits;
}

// The number that `bits` stand for, in a field of one of the first four kinds.
static double number_of_bits(uint64_t bits, FieldKind kind) {
  union {
    uint32_t bits;
    float value;
  } narrow = {(uint32_t)bits};
  union {
    uint64_t bits;
    int64_t whole;
    double value;
  } wide = {bits};
  switch (kind) {
  case FIELD_FLOAT: return narrow.value;
  case FIELD_DOUBLE: return wide.value;
  case FIELD_SIGNED: return (double)wide.whole;
  default: return (double)bits;
  }
}

static bool take_bytes(ByteRange *rest, uint64_t count, ByteRange *taken) {
  if (count > rest->size) return FAIL(FAILURE_FILE, "a field runs past the end of its message");
  *taken = (ByteRange){rest->data, (size_t)count};
  *rest = (ByteRange){rest->data + count, rest->size - (size_t)count};
  return true;
}

static bool take_varint(ByteRange *rest, uint64_t *bits) {
  *bits = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    ByteRange next;
    if (!take_bytes(rest, 1, &next)) return false;
    *bits |= (uint64_t)(*next.data & 0x7f) << shift;
    if (*next.data < 0x80) return true;
  }
  return FAIL(FAILURE_FILE, "a number has more than 64 bits");
}

static bool take_item(ByteRange *rest, int wire, Item *item) {
  switch (wire) {
  case WIRE_VARINT: return take_varint(rest, &item->bits);
  case WIRE_LENGTH:
    return take_varint(rest, &item->bits) && take_bytes(rest, item->bits, &item->bytes);
  case WIRE_32_BITS:
  case WIRE_64_BITS:
    if (!take_bytes(rest, wire == WIRE_32_BITS ? 4 : 8, &item->bytes)) return false;
    item->bits = little_endian_bits(item->bytes.data, item->bytes.size);
    return true;
  default: return FAIL(FAILURE_FILE, "it is not in the Protocol Buffers format");
  }
}

static int wire_of(FieldKind kind) {
  return kind >= FIELD_TEXT     ? WIRE_LENGTH
         : kind == FIELD_FLOAT  ? WIRE_32_BITS
         : kind == FIELD_DOUBLE ? WIRE_64_BITS
                                : WIRE_VARINT;
}

// NOLINTBEGIN(misc-no-recursion): read_message() limits the depth.
static Values *read_message(Reader *reader, ByteRange bytes, const Schema *schema);

// Only counts the item while `values` has no room yet.
static bool keep_item(Reader *reader, const Field *field, const Item *item, Values *values) {
  if (!field->repeats) values->count = 0;
  int64_t at = values->count++;
  if (!values->numbers) {
    return field->kind < FIELD_TEXT || ++reader->parts <= PROTOBUF_MAX_PARTS ||
           FAIL(FAILURE_FILE, "it has more than %d messages and strings", PROTOBUF_MAX_PARTS);
  }
  if (field->kind < FIELD_TEXT) {
    values->numbers[at] = number_of_bits(item->bits, field->kind);
    return true;
  }
  ByteRange bytes = item->bytes;
  if (field->kind == FIELD_MESSAGE) {
    return (values->messages[at] = read_message(reader, bytes, field->schema)) != NULL;
  }
  values->strings[at] = bytes;
  return field->kind == FIELD_BYTES ||
         (bytes.size <= INT_MAX && !memchr(bytes.data, 0, bytes.size)) ||
         FAIL(FAILURE_FILE, "a field \"%s\" is not text", field->name);
}

static bool keep_field(Reader *reader, const Field *field, int wire, Item item, Values *values) {
  if (wire == wire_of(field->kind)) return keep_item(reader, field, &item, values);
  if (wire != WIRE_LENGTH || !field->repeats) {
    return FAIL(FAILURE_FILE, "a field \"%s\" has the wrong type", field->name);
  }
  for (ByteRange packed = item.bytes; packed.size > 0;) {
    if (!take_item(&packed, wire_of(field->kind), &item)) return false;
    if (!keep_item(reader, field, &item, values)) return false;
  }
  return true;
}

static bool read_fields(Reader *reader, ByteRange rest, const Schema *schema, Values *message) {
  while (rest.size > 0) {
    uint64_t key;
    Item item = {0};
    if (!take_varint(&rest, &key) || !take_item(&rest, (int)(key & 7), &item)) return false;
    for (int i = 0; i < schema->count; i++) {
      if (schema->fields[i].number != key >> 3) continue;
      if (!keep_field(reader, &schema->fields[i], (int)(key & 7), item, &message[i])) return false;
    }
  }
  return true;
}

// One pass counts each field's values, and a second stores them.
static Values *read_message(Reader *reader, ByteRange bytes, const Schema *schema) {
  if (++reader->depth > PROTOBUF_MAX_DEPTH) {
    failure_record(FAILURE_FILE, "its messages are nested more than %d deep", PROTOBUF_MAX_DEPTH);
    return NULL;
  }
  Values *message = region_zeroed(reader->region, (size_t)schema->count, sizeof(Values));
  if (!message || !read_fields(reader, bytes, schema, message)) return NULL;
  for (int i = 0; i < schema->count; i++) {
    if (message[i].count == 0) continue;
    size_t each = schema->fields[i].kind < FIELD_TEXT ? sizeof(double) : sizeof(ByteRange);
    message[i].numbers = region_zeroed(reader->region, (size_t)message[i].count, each);
    if (!message[i].numbers) return NULL;
    message[i].count = 0;
  }
  if (!read_fields(reader, bytes, schema, message)) return NULL;
  reader->depth--;
  return message;
}
// NOLINTEND(misc-no-recursion)

Values *protobuf_read(Region *region, ByteRange bytes, const Schema *schema) {
  return read_message(&(Reader){.region = region}, bytes, schema);
}

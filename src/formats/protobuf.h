// Reads Protocol Buffers by a schema. Fields that the schema does not list are skipped.
//
// Every length is checked against the bytes that are left. A number takes at least a byte of the
// file, and there is a limit on everything else, so memory stays in proportion to the file.
#pragma once

#include "base/memory.h"

enum { PROTOBUF_MAX_DEPTH = 64, PROTOBUF_MAX_PARTS = 1 << 21 }; // parts are messages and strings

typedef struct {
  const uint8_t *data;
  size_t size;
} ByteRange;

typedef enum {
  FIELD_SIGNED,
  FIELD_UNSIGNED,
  FIELD_FLOAT,
  FIELD_DOUBLE,
  FIELD_TEXT, // has no zero byte
  FIELD_BYTES,
  FIELD_MESSAGE,
} FieldKind;

typedef struct Field Field;

typedef struct {
  const Field *fields;
  int count;
} Schema;

struct Field {
  const char *name;
  uint64_t number;
  FieldKind kind;
  bool repeats; // if not, only its last occurrence is kept
  const Schema *schema;
};

// What a message holds in one field. A message is an array of these, in its schema's order.
typedef struct Values {
  int64_t count;
  union {
    double *numbers;
    ByteRange *strings; // inside the bytes that were read
    struct Values **messages;
  };
} Values;

// The message lives in `region`.
Values *protobuf_read(Region *region, ByteRange bytes, const Schema *schema);

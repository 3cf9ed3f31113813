// The plain numbers that files hold: little-endian, as our hosts are, and at any address.
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

typedef enum {
  ELEMENT_F64,
  ELEMENT_F32,
  ELEMENT_F16,
  ELEMENT_BF16,
  ELEMENT_I64,
  ELEMENT_U64,
  ELEMENT_U32,
  ELEMENT_I32, // from here on, a C int holds them
  ELEMENT_I16,
  ELEMENT_U16,
  ELEMENT_I8,
  ELEMENT_U8,
  ELEMENT_BOOL,
  ELEMENT_COUNT,
} Element;

// In lower case: "f32", "u8", "bool".
const char *element_name(Element element);
size_t element_bytes(Element element);

// Exact, except that integers beyond 2^53 are rounded.
void elements_decode(double *values, const uint8_t *bytes, Element element, int64_t count);

// Floats are rounded. Fails on a value that an integer type cannot hold, or that would overflow.
bool elements_encode(uint8_t *bytes, const double *values, Element element, int64_t count);

#include "formats/elements.h"

#include <math.h>
#include <string.h>

#include "base/failure.h"
#include "base/memory.h"

static const struct {
  const char *name;
  size_t bytes;
  DType dtype;      // of a float
  double low, high; // an integer is at least `low`, and below `high`
} elements[ELEMENT_COUNT] = {
    [ELEMENT_F64] = {"f64", 8, .dtype = DTYPE_F64},
    [ELEMENT_F32] = {"f32", 4, .dtype = DTYPE_F32},
    [ELEMENT_F16] = {"f16", 2, .dtype = DTYPE_F16},
    [ELEMENT_BF16] = {"bf16", 2, .dtype = DTYPE_BF16},
    [ELEMENT_I64] = {"i64", 8, .low = -0x1p63, .high = 0x1p63},
    [ELEMENT_U64] = {"u64", 8, .high = 0x1p64},
    [ELEMENT_U32] = {"u32", 4, .high = 0x1p32},
    [ELEMENT_I32] = {"i32", 4, .low = -0x1p31, .high = 0x1p31},
    [ELEMENT_I16] = {"i16", 2, .low = -0x1p15, .high = 0x1p15},
    [ELEMENT_U16] = {"u16", 2, .high = 0x1p16},
    [ELEMENT_I8] = {"i8", 1, .low = -0x1p7, .high = 0x1p7},
    [ELEMENT_U8] = {"u8", 1, .high = 0x1p8},
    [ELEMENT_BOOL] = {"bool", 1, .high = 2},
};

// Floats pass through aligned memory, this many at a time.
enum { PIECE = 512 };

const char *element_name(Element element) { return elements[element].name; }

size_t element_bytes(Element element) { return elements[element].bytes; }

static bool is_float(Element element) { return element <= ELEMENT_BF16; }

static double decode_integer(const uint8_t *bytes, Element element) {
  uint64_t bits = 0;
  memcpy(&bits, bytes, element_bytes(element));
  if (element == ELEMENT_BOOL) return bits != 0;
  size_t unused = 64 - 8 * element_bytes(element);
  return elements[element].low < 0 ? (double)((int64_t)(bits << unused) >> unused) : (double)bits;
}

void elements_decode(double *values, const uint8_t *bytes, Element element, int64_t count) {
  size_t size = element_bytes(element);
  if (!is_float(element)) {
    for (int64_t i = 0; i < count; i++, bytes += size) values[i] = decode_integer(bytes, element);
    return;
  }
  double aligned[PIECE];
  for (int64_t done = 0; done < count; done += PIECE) {
    int64_t length = smaller(PIECE, count - done);
    memcpy(aligned, bytes + (size_t)done * size, (size_t)length * size);
    dtype_convert(values + done, DTYPE_F64, aligned, elements[element].dtype, length);
  }
}

static bool refuse(double value, Element element) {
  const char *name = element_name(element);
  return isnan(value) ? FAIL(FAILURE_ARGUMENT, "%s cannot hold NA or NaN", name)
                      : FAIL(FAILURE_ARGUMENT, "%s cannot hold the value %.15g", name, value);
}

static bool encode_integer(uint8_t *bytes, double value, Element element) {
  if (!(value >= elements[element].low && value < elements[element].high) ||
      value != floor(value)) {
    return refuse(value, element);
  }
  uint64_t bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
  memcpy(bytes, &bits, element_bytes(element));
  return true;
}

static bool encode_floats(uint8_t *bytes, const double *values, Element element, int64_t count) {
  double aligned[PIECE], rounded[PIECE];
  dtype_convert(aligned, elements[element].dtype, values, DTYPE_F64, count);
  dtype_convert(rounded, DTYPE_F64, aligned, elements[element].dtype, count);
  for (int64_t i = 0; i < count; i++) {
    if (isinf(rounded[i]) && !isinf(values[i])) return refuse(values[i], element);
  }
  memcpy(bytes, aligned, (size_t)count * element_bytes(element));
  return true;
}

bool elements_encode(uint8_t *bytes, const double *values, Element element, int64_t count) {
  int64_t step = is_float(element) ? PIECE : 1;
  for (int64_t done = 0; done < count; done += step) {
    uint8_t *to = bytes + (size_t)done * element_bytes(element);
    bool fits = is_float(element)
                    ? encode_floats(to, values + done, element, smaller(PIECE, count - done))
                    : encode_integer(to, values[done], element);
    if (!fits) return false;
  }
  return true;
}

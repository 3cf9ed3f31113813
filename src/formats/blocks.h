// The types of GGUF's tensors. A quantized one is a block of small integer codes, in groups that
// each have a scale and perhaps an offset: value = scale * level(code) + offset. The types differ
// only in where they keep those bits, so one table drives the decoder and the encoder.
#pragma once

#include "formats/elements.h"

enum { BLOCK_TYPE_COUNT = 42, MOST_BLOCK_VALUES = 256, MOST_GROUPS = 16 };

// Numbers of `bits` bits from byte `at`. They fill the lowest bits of `run` bytes, then the next
// bits of the same bytes, and move on when those are full.
typedef struct {
  int at, bits, run;
} BitField;

// Integers whose low and high bits are kept apart, and the stored number that means 0. Whole bytes
// are in two's complement.
typedef struct {
  BitField low, high;
  int zero;
} Integers;

typedef enum {
  SCALING_UNKNOWN,  // we cannot read the type
  SCALING_NONE,     // plain elements
  SCALING_HALF,     // one group: the scale is d, the offset m
  SCALING_EXPONENT, // one group: the scale is 2^(e - 128), with the byte e in d's place
  SCALING_NESTED,   // scale = d * s, offset = -m * t, with each group's s, then each one's t
  SCALING_SIX_BITS, // the same, with eight of each in twelve bytes
} Scaling;

typedef struct {
  const char *name;
  int values, bytes; // of a block
  Scaling scaling;
  Element element;
  int d_at, m_at; // the bytes where those f16 numbers start; `m_at` is 0 without offsets
  int groups;
  Integers codes, factors;
  const int8_t *levels; // NULL if a code is its own level
  bool needs_importance;
} BlockType;

// By the number that files and the GGML_TYPE_ constants use; NULL if there is no such type.
const BlockType *block_type(int64_t id);

// One block, unpacked.
typedef struct {
  float d, m;
  int factors[2 * MOST_GROUPS], codes[MOST_BLOCK_VALUES];
} BlockFields;

void block_unpack(const BlockType *type, const uint8_t *bytes, BlockFields *fields);
void block_pack(const BlockType *type, uint8_t *bytes, const BlockFields *fields);

typedef struct {
  float scale, offset;
} GroupScale;

GroupScale block_group_scale(const BlockType *type, const BlockFields *fields, int group);

static inline int block_level(const BlockType *type, int code) {
  return type->levels ? type->levels[code] : code;
}

// Fails unless we can decode the type.
bool blocks_check_readable(const BlockType *type);

// For a readable type, and a count of values that fills whole blocks.
void blocks_decode(const BlockType *type, double *values, const uint8_t *bytes, int64_t count);

// `importance` is NULL, or weighs the squared error at each position of a row.
bool blocks_encode(const BlockType *type, uint8_t *bytes, const double *values, int64_t rows,
                   int64_t row_length, const double *importance);

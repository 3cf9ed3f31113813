#include "formats/onnx.h"

#include "base/dtype.h"
#include "base/failure.h"
#include "formats/elements.h"

// The names are the ones that R sees. The numbers are those of onnx.proto.
#define FIELDS(...)                                                                                \
  { (const Field[]){__VA_ARGS__}, LENGTH_OF(((const Field[]){__VA_ARGS__})) }
#define ONE(name, number, kind)                                                                    \
  { name, number, FIELD_##kind, false, NULL }
#define MANY(name, number, kind)                                                                   \
  { name, number, FIELD_##kind, true, NULL }
#define PART(name, number, schema)                                                                 \
  { name, number, FIELD_MESSAGE, false, &(schema) }
#define PARTS(name, number, schema)                                                                \
  { name, number, FIELD_MESSAGE, true, &(schema) }

enum {
  NAME,
  SHAPE,
  TYPE,
  FLOATS,
  INT32S,
  INT64S,
  DOUBLES,
  UINT64S,
  STRINGS,
  RAW,
  ENTRIES,
  IS_EXTERNAL
};

static const Schema entry = FIELDS(ONE("key", 1, TEXT), ONE("value", 2, TEXT));

const Schema onnx_tensor_schema =
    FIELDS(ONE("name", 8, TEXT), MANY("shape", 1, SIGNED), ONE("type", 2, SIGNED),
           MANY("floats", 4, FLOAT), MANY("int32s", 5, SIGNED), MANY("int64s", 7, SIGNED),
           MANY("doubles", 10, DOUBLE), MANY("uint64s", 11, UNSIGNED), MANY("strings", 6, TEXT),
           ONE("raw", 9, BYTES), PARTS("entries", 13, entry), ONE("is_external", 14, SIGNED));

static const Schema graph; // a branch or a loop has one in an attribute

static const Schema attribute = FIELDS(
    ONE("name", 1, TEXT), ONE("type", 20, SIGNED), ONE("float", 2, FLOAT), ONE("int", 3, SIGNED),
    ONE("string", 4, TEXT), PART("tensor", 5, onnx_tensor_schema), MANY("floats", 7, FLOAT),
    MANY("ints", 8, SIGNED), MANY("strings", 9, TEXT), PART("graph", 6, graph));

static const Schema node =
    FIELDS(MANY("inputs", 1, TEXT), MANY("outputs", 2, TEXT), ONE("op", 4, TEXT),
           PARTS("attributes", 5, attribute), ONE("domain", 7, TEXT));

static const Schema axis = FIELDS(ONE("size", 1, SIGNED), ONE("label", 2, TEXT));
static const Schema shape = FIELDS(PARTS("axes", 1, axis));
static const Schema tensor_type = FIELDS(ONE("element", 1, SIGNED), PART("shape", 2, shape));
static const Schema type = FIELDS(PART("tensor", 1, tensor_type));
static const Schema edge = FIELDS(ONE("name", 1, TEXT), PART("type", 2, type));

static const Schema graph =
    FIELDS(PARTS("nodes", 1, node), ONE("name", 2, TEXT), PARTS("weights", 5, onnx_tensor_schema),
           PARTS("inputs", 11, edge), PARTS("outputs", 12, edge));

static const Schema opset = FIELDS(ONE("domain", 1, TEXT), ONE("version", 2, SIGNED));

const Schema onnx_model_schema = FIELDS(ONE("ir_version", 1, SIGNED), ONE("producer", 2, TEXT),
                                        PART("graph", 7, graph), PARTS("opsets", 8, opset));

// ---- Tensors ----

// By ONNX's number for the type. `list` is the field that holds the values if they are not raw, and
// is NAME for a type that is not read. A type with `bits` packs several values into each byte, from
// the lowest bits up.
static const struct {
  Element element;
  int list, bits;
} types[] = {[1] = {ELEMENT_F32, FLOATS, 0},          [2] = {ELEMENT_U8, INT32S, 0},
             [3] = {ELEMENT_I8, INT32S, 0},           [4] = {ELEMENT_U16, INT32S, 0},
             [5] = {ELEMENT_I16, INT32S, 0},          [6] = {ELEMENT_I32, INT32S, 0},
             [7] = {ELEMENT_I64, INT64S, 0},          [9] = {ELEMENT_BOOL, INT32S, 0},
             [10] = {ELEMENT_F16, INT32S, 0},         [11] = {ELEMENT_F64, DOUBLES, 0},
             [12] = {ELEMENT_U32, UINT64S, 0},        [13] = {ELEMENT_U64, UINT64S, 0},
             [21] = {ELEMENT_U8, INT32S, 4},          [22] = {ELEMENT_I8, INT32S, 4},
             [25] = {ELEMENT_U8, INT32S, 2},          [26] = {ELEMENT_I8, INT32S, 2},
             [ONNX_STRING] = {ELEMENT_U8, STRINGS, 0}};

static double number_in(const Values *field) { return field->count ? field->numbers[0] : 0; }

static ByteRange string_in(const Values *field) {
  return field->count ? field->strings[0] : (ByteRange){(const uint8_t *)"", 0};
}

static bool count_elements(const Values *sizes, int64_t *count) {
  double most = 1; // an empty tensor's other axes are limited too
  *count = 1;
  if (sizes->count > ONNX_MAX_AXES) {
    return FAIL(FAILURE_FILE, "it has more than %d axes", ONNX_MAX_AXES);
  }
  for (int i = 0; i < sizes->count; i++) {
    double size = sizes->numbers[i];
    most *= size > 1 ? size : 1;
    if (size < 0 || most > 0x1p40) return FAIL(FAILURE_FILE, "a size is negative or too large");
    *count *= (int64_t)size;
  }
  return true;
}

static bool find_values(OnnxTensor *tensor, const Values *message, ExternalData *external) {
  int list = types[tensor->type].list;
  if (!count_elements(tensor->shape, &tensor->count)) return false;
  if (list == NAME) {
    tensor->count = -1;
    return true;
  }
  int bits = types[tensor->type].bits;
  int64_t stored = bits ? (tensor->count * bits + 7) / 8 : tensor->count;
  size_t size = (size_t)stored * element_bytes(types[tensor->type].element);
  if (list != STRINGS && number_in(&message[IS_EXTERNAL]) != 0) {
    return external_data_find(external, &message[ENTRIES], size, &tensor->raw);
  }
  if (list == STRINGS || message[RAW].count == 0) tensor->listed = &message[list];
  return (tensor->listed ? tensor->listed->count == stored : tensor->raw.size == size) ||
         FAIL(FAILURE_FILE, "its data is not the %.0f values of its shape", (double)tensor->count);
}

bool onnx_tensor_open(OnnxTensor *tensor, const Values *message, ExternalData *external) {
  double number = number_in(&message[TYPE]);
  *tensor = (OnnxTensor){.name = string_in(&message[NAME]),
                         .shape = &message[SHAPE],
                         .type = number > 0 && number < LENGTH_OF(types) ? (int)number : 0,
                         .raw = string_in(&message[RAW])};
  return find_values(tensor, message, external) ||
         FAIL(last_failure()->kind, "tensor \"%.*s\": %s",
              (int)smaller((int64_t)tensor->name.size, 200), tensor->name.data,
              last_failure()->message);
}

static double packed_value(const OnnxTensor *tensor, int64_t at) {
  int bits = types[tensor->type].bits, range = 1 << bits;
  int64_t place = at * bits / 8;
  double byte = tensor->listed ? tensor->listed->numbers[place] : tensor->raw.data[place];
  int value = (byte >= INT8_MIN && byte <= UINT8_MAX ? (uint8_t)(int)byte : 0) >> (at * bits % 8) &
              (range - 1);
  return types[tensor->type].element == ELEMENT_I8 && value >= range / 2 ? value - range : value;
}

void onnx_tensor_decode(const OnnxTensor *tensor, double *values) {
  Element element = types[tensor->type].element;
  if (tensor->type == ONNX_STRING || types[tensor->type].bits) {
    for (int64_t i = 0; i < tensor->count; i++) {
      values[i] = tensor->type == ONNX_STRING ? (double)i : packed_value(tensor, i);
    }
    return;
  }
  if (!tensor->listed) {
    elements_decode(values, tensor->raw.data, element, tensor->count);
    return;
  }
  for (int64_t i = 0; i < tensor->count; i++) {
    values[i] = tensor->listed->numbers[i];
    if (element != ELEMENT_F16) continue; // which is listed as its bits
    uint16_t bits = values[i] >= 0 && values[i] <= UINT16_MAX ? (uint16_t)values[i] : UINT16_MAX;
    dtype_convert(&values[i], DTYPE_F64, &bits, DTYPE_F16, 1);
  }
}

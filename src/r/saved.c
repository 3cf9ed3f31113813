// A tensor as bytes: what saveRDS() finds in the protected slot of a handle. docs/formats.md has
// the layout. A small eager CPU result lives in such bytes, so R owns it and it needs no finalizer.
// For an engine-owned tensor, an ALTREP vector makes the bytes when they are asked for.
#include "r/glue.h"

#include <R_ext/Altrep.h>

enum { FORMAT_VERSION = 1, LOGICAL_VALUE = 2, SIX_AXES = 3 };
static const char MAGIC[4] = {'g', 'g', 'R', 't'};

typedef struct {
  char magic[4];
  uint32_t version;
  uint8_t dtype, label, role, requires_grad, is_leaf, has_value;
  uint16_t data_offset;
  int64_t sizes[MAX_AXES];
} Header;

_Static_assert(sizeof(Header) == 64, "the header's layout is part of the format");

static R_altrep_class_t on_demand_class;
static SEXP package, package_symbol;

SEXP package_namespace(void) { return package; }

// R loads a namespace that it reads, so a tensor has its methods in whichever process it arrives.
static SEXP naming_package(SEXP bytes) {
  Rf_setAttrib(PROTECT(bytes), package_symbol, package);
  UNPROTECT(1);
  return bytes;
}

static Header header_of(const Tensor *tensor, DType dtype, size_t data_offset) {
  Header header = {.version = FORMAT_VERSION,
                   .dtype = (uint8_t)dtype,
                   .label = (uint8_t)tensor->label,
                   .role = (uint8_t)tensor->role,
                   .requires_grad = tensor->requires_grad,
                   .is_leaf = tensor->is_leaf,
                   .has_value = tensor->state != TENSOR_READY ? 0
                                : tensor->is_bool             ? LOGICAL_VALUE
                                                              : 1,
                   .data_offset = (uint16_t)data_offset};
  memcpy(header.magic, MAGIC, sizeof MAGIC);
  memcpy(header.sizes, tensor->shape.size, sizeof header.sizes);
  if (tensor->shape.size[LAST_AXIS] == 1) {
    header.sizes[LAST_AXIS] = tensor->shape.members;
  } else if (header.has_value) {
    header.has_value = SIX_AXES;
  }
  return header;
}

// The Tensor struct lies between the header and the data, where a reader skips it.
SEXP saved_with_tensor(Place place, const Shape *shape, DType label, Tensor **tensor) {
  enum { FRONT = sizeof(Header) + sizeof(Tensor) + CACHE_LINE };
  size_t data_bytes = (size_t)shape_count(shape) * dtype_bytes(place.dtype);
  SEXP bytes = naming_package(allocate_vector(RAWSXP, (R_xlen_t)(FRONT + data_bytes)));
  unsigned char *start = RAW(bytes),
                *data = start + FRONT - (uintptr_t)(start + FRONT) % CACHE_LINE;
  memset(start, 0, FRONT);
  memset(start + FRONT + data_bytes - CACHE_LINE, 0, CACHE_LINE); // save no stray memory
  *tensor = (Tensor *)(void *)(start + sizeof(Header));
  tensor_borrow(*tensor, place, shape, label, data);
  saved_describe(bytes, *tensor);
  return bytes;
}

void saved_describe(SEXP bytes, const Tensor *tensor) {
  Header header = header_of(tensor, tensor_place(tensor).dtype,
                            (size_t)((unsigned char *)tensor->storage.host - RAW(bytes)));
  memcpy(RAW(bytes), &header, sizeof header);
}

static bool can_be_stored(const Header *header, const Shape *shape) {
  if (!dtype_is_quantized((DType)header->label)) {
    return header->dtype <= DTYPE_F64 && shape_check(shape);
  }
  return header->dtype == header->label && header->role == ROLE_PARAMETER &&
         !header->requires_grad && quantized_check_shape(shape);
}

void saved_read(SEXP bytes, Tensor *tensor) {
  Header header = {0};
  if (XLENGTH(bytes) >= (R_xlen_t)sizeof header) memcpy(&header, RAW(bytes), sizeof header);
  bool is_ours = memcmp(header.magic, MAGIC, sizeof MAGIC) == 0;
  if (is_ours && header.version > FORMAT_VERSION) {
    stop(FAILURE_ARGUMENT, "the tensor was saved by a newer version of ggmlR (format %u)",
         header.version);
  }
  Shape shape = shape_matrix(1, 1);
  memcpy(shape.size, header.sizes, sizeof shape.size);
  if (header.has_value != SIX_AXES) {
    shape = shape_with_members(shape_resized(shape, LAST_AXIS, 1), shape.size[LAST_AXIS]);
  }
  shape = shape_settled(shape);
  bool is_sound = is_ours && header.role < ROLE_COUNT && header.label < DTYPE_COUNT &&
                  header.label != DTYPE_F64 && can_be_stored(&header, &shape);
  if (is_sound) {
    tensor_borrow(tensor, (Place){cpu_device(), (DType)header.dtype}, &shape, (DType)header.label,
                  NULL);
    is_sound = header.data_offset + (header.has_value ? tensor_bytes(tensor) : 0) <=
                   (size_t)XLENGTH(bytes) &&
               header.data_offset % sizeof(double) == 0;
  }
  if (!is_sound) stop(FAILURE_ARGUMENT, "the saved tensor is damaged");
  tensor->storage.host = RAW(bytes) + header.data_offset;
  tensor->role = (TensorRole)header.role;
  tensor->requires_grad = header.requires_grad;
  tensor->is_leaf = header.is_leaf;
  tensor->is_bool = header.has_value == LOGICAL_VALUE;
  if (!header.has_value) {
    tensor->state = tensor->role == ROLE_BUFFER ? TENSOR_FREED : TENSOR_SYMBOLIC;
  }
}

// ---- On demand ----

static const Tensor *subject_of(SEXP stand_in) {
  static const Tensor finalized = {.shape = {.members = 1}, .state = TENSOR_FREED};
  const Tensor *tensor = R_ExternalPtrAddr(R_altrep_data1(stand_in));
  return tensor ? tensor : &finalized;
}

static DType saved_dtype(const Tensor *tensor) {
  return dtype_is_half(tensor->dtype) ? DTYPE_F32
         : tensor->dtype == DTYPE_I32 ? DTYPE_F64
                                      : tensor->dtype;
}

static R_xlen_t saved_length(const Tensor *tensor) {
  Tensor saved = {.shape = tensor->shape, .dtype = saved_dtype(tensor)};
  return (R_xlen_t)(sizeof(Header) + (tensor->state == TENSOR_READY ? tensor_bytes(&saved) : 0));
}

static SEXP make_bytes(SEXP stand_in) {
  const Tensor *tensor = subject_of(stand_in);
  SEXP bytes = allocate_vector(RAWSXP, saved_length(tensor));
  Header header = header_of(tensor, saved_dtype(tensor), sizeof header);
  memcpy(RAW(bytes), &header, sizeof header);
  must(!header.has_value || tensor_read(tensor, 0, shape_count(&tensor->shape),
                                        RAW(bytes) + sizeof header, saved_dtype(tensor)));
  return bytes;
}

static SEXP read_back(SEXP class, SEXP bytes) {
  (void)class;
  return bytes;
}

// Serialization version 2 skips make_bytes(): it asks for the length, then often for the data.
static R_xlen_t length_afresh(SEXP stand_in) {
  R_set_altrep_data2(stand_in, R_NilValue);
  return saved_length(subject_of(stand_in));
}

static void *kept_bytes(SEXP stand_in, Rboolean writable) {
  (void)writable;
  if (R_altrep_data2(stand_in) == R_NilValue) R_set_altrep_data2(stand_in, make_bytes(stand_in));
  return RAW(R_altrep_data2(stand_in));
}

// Files hold the class's name. An unload takes its methods away, and a new load gives them back.
void saved_start(DllInfo *library) {
  package_symbol = Rf_install("package");
  R_PreserveObject(package = R_FindNamespace(PROTECT(Rf_mkString("ggmlR"))));
  UNPROTECT(1);
  if (!on_demand_class.ptr) on_demand_class = R_make_altraw_class("saved_tensor", "ggmlR", library);
  R_set_altrep_Serialized_state_method(on_demand_class, make_bytes);
  R_set_altrep_Unserialize_method(on_demand_class, read_back);
  R_set_altrep_Length_method(on_demand_class, length_afresh);
  R_set_altvec_Dataptr_method(on_demand_class, kept_bytes);
}

SEXP saved_on_demand(SEXP handle) {
  return naming_package(R_new_altrep(on_demand_class, handle, R_NilValue));
}

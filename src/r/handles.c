// A handle is an external pointer to a Tensor. Its protected slot has the tensor's saved form, and
// its tag the handle of its `$grad`. After a load the pointer is null, and the first use restores
// it.
#include "r/glue.h"

// R sees only the small handles of engine-owned tensors, so it would collect them far too late.
enum { LEAST_SPACING = 96 << 20 }; // bytes allocated between two collections

static SEXP tensor_class, buffer_class;
static size_t collect_at;

static SEXP preserved_string(const char *text) {
  SEXP string = Rf_mkString(text);
  R_PreserveObject(string);
  MARK_NOT_MUTABLE(string);
  return string;
}

void handles_start(void) {
  tensor_class = preserved_string("ag_tensor");
  buffer_class = preserved_string("ag_buffer");
  collect_at = LEAST_SPACING;
}

// Only a handle from a file, or with a class added, has another class vector than ours.
static bool is_handle(SEXP x, SEXP class) {
  return TYPEOF(x) == EXTPTRSXP && TYPEOF(R_ExternalPtrProtected(x)) == RAWSXP &&
         (Rf_getAttrib(x, R_ClassSymbol) == class || Rf_inherits(x, CHAR(STRING_ELT(class, 0))));
}

bool is_tensor(SEXP x) { return is_handle(x, tensor_class); }
bool is_buffer(SEXP x) { return is_handle(x, buffer_class); }

static SEXP empty_handle(TensorRole role) {
  SEXP handle = PROTECT(R_MakeExternalPtr(NULL, R_NilValue, R_NilValue));
  Rf_classgets(handle, role == ROLE_BUFFER ? buffer_class : tensor_class);
  UNPROTECT(1);
  return handle;
}

static Tensor *attach(SEXP handle, Tensor *tensor) {
  R_SetExternalPtrAddr(handle, tensor);
  tensor->owner = handle;
  return tensor;
}

// ---- Engine-owned tensors ----

static void finalize(SEXP handle) {
  Tensor *tensor = R_ExternalPtrAddr(handle);
  R_ClearExternalPtr(handle);
  if (tensor && tensor->references > 0) tensor->owner = NULL;
  tensor_release(tensor);
}

// A GPU is idle while R collects garbage, so collections are kept far apart where tensors are large
// or many. But a plan that needs working memory cannot wait for one, so dead tensors may take at
// most half of what is free.
static size_t spacing_for(Device *device, size_t bytes, size_t live) {
  MemoryReport report;
  if (!device->report_memory(device, &report)) return LEAST_SPACING;
  int64_t tensors = device->is_host ? 16 : 128, share = device->is_host ? 32 : 16;
  int64_t wanted =
      larger((int64_t)live, smaller(tensors * (int64_t)bytes, (int64_t)report.total / share));
  return (size_t)larger(LEAST_SPACING, smaller(wanted, (int64_t)report.free / 2));
}

// A handle that outlives one minor collection is old, and only a full one finds it dead. So that
// follows once the survivors have taken half of the room.
static void collect(bool fully, Device *device, size_t bytes) {
  static size_t live_after_full;
  if (!fully) call_package("collect_garbage", Rf_ScalarLogical(FALSE), R_NilValue);
  fully |=
      storage_bytes_in_use() > live_after_full + spacing_for(device, bytes, live_after_full) / 2;
  if (fully) call_package("collect_garbage", Rf_ScalarLogical(TRUE), R_NilValue);
  size_t live = storage_bytes_in_use();
  if (fully || live < live_after_full) live_after_full = live;
  collect_at = live_after_full + spacing_for(device, bytes, live_after_full);
}

// Does what can jump before an engine-owned tensor is attached. The caller stores the result in the
// protected slot.
static SEXP prepare_for_engine(SEXP handle) {
  R_RegisterCFinalizer(handle, finalize);
  return saved_on_demand(handle);
}

static size_t bytes_of(Place place, const Shape *shape, DType label) {
  return (size_t)shape_count(shape) * dtype_bytes(stored_dtype(place, label));
}

// Call it before a large tensor's handle is made, which would else survive and grow old.
static void collect_if_due(Place place, const Shape *shape, DType label) {
  size_t bytes = bytes_of(place, shape, label);
  if (storage_bytes_in_use() + bytes > collect_at) collect(false, place.device, bytes);
}

static Tensor *allocate(Place place, const Shape *shape, DType label) {
  Tensor *tensor = tensor_new(place, shape, label, MEMORY_RESIDENT);
  if (!tensor && last_failure()->kind == FAILURE_MEMORY) {
    collect(true, place.device, bytes_of(place, shape, label));
    tensor = tensor_new(place, shape, label, MEMORY_RESIDENT);
  }
  must(tensor);
  return tensor;
}

// Gives `handle` an engine-owned tensor like the borrowed `original`.
static Tensor *copy_to_engine(SEXP handle, const Tensor *original) {
  SEXP stand_in = PROTECT(prepare_for_engine(handle));
  Place place = tensor_place(original);
  if (original->state == TENSOR_READY) collect_if_due(place, &original->shape, original->label);
  Tensor *tensor = original->state == TENSOR_READY
                       ? allocate(place, &original->shape, original->label)
                       : tensor_new_symbolic(place, &original->shape, original->label);
  must(tensor);
  Storage storage = tensor->storage;
  if (storage.host) memcpy(storage.host, original->storage.host, storage.bytes);
  *tensor = *original;
  tensor->storage = storage;
  tensor->references = 1;
  R_SetExternalPtrProtected(handle, stand_in);
  UNPROTECT(1);
  return attach(handle, tensor);
}

Tensor *handle_to_engine(SEXP handle) {
  Tensor *tensor = tensor_in(handle);
  return tensor->references > 0 ? tensor : copy_to_engine(handle, tensor);
}

Tensor *handle_to_parameter(SEXP handle) {
  Tensor *tensor = handle_to_engine(handle);
  if (tensor->role == ROLE_VALUE) tensor->placed_at = modes.switches;
  tensor->role = ROLE_PARAMETER;
  tensor->index_limit = 0;
  tensor->is_bool = false;
  tensor->shape.rank = larger(tensor->shape.rank, 2);
  tensor->traits &= TRAIT_CLIPPED; // the others are about values that are now to be written
  return tensor;
}

static SEXP engine_handle(TensorRole role) {
  SEXP handle = PROTECT(empty_handle(role));
  R_SetExternalPtrProtected(handle, prepare_for_engine(handle));
  UNPROTECT(1);
  return handle;
}

SEXP handle_sharing(Tensor *tensor) {
  SEXP handle = engine_handle(tensor->role);
  attach(handle, tensor_retain(tensor));
  return handle;
}

SEXP handle_to_come(void) { return engine_handle(ROLE_VALUE); }

void handle_attach(SEXP handle, Tensor *tensor) { attach(handle, tensor); }

// ---- Any tensor ----

Tensor *tensor_in(SEXP handle) {
  Tensor *tensor = R_ExternalPtrAddr(handle), saved;
  if (tensor) return tensor;
  SEXP bytes = R_ExternalPtrProtected(handle);
  if (ALTREP(bytes)) stop(FAILURE_FREED, "the tensor has been freed");
  saved_read(bytes, &saved);
  if (!is_tensor(R_ExternalPtrTag(handle))) R_SetExternalPtrTag(handle, R_NilValue);
  return copy_to_engine(handle, &saved);
}

Tensor *as_tensor(SEXP x, const char *argument) {
  if (!is_tensor(x)) {
    stop_for(argument, FAILURE_ARGUMENT, "must be an ag_tensor, not %s", describe(x));
  }
  return tensor_in(x);
}

SEXP handle_new(Place place, const Shape *shape, DType label, TensorRole role) {
  must(shape_check(shape));
  bool is_in_r = place.device->is_host && role == ROLE_VALUE &&
                 bytes_of(place, shape, label) < LARGE_TENSOR_BYTES;
  if (!is_in_r) collect_if_due(place, shape, label);
  SEXP handle = PROTECT(is_in_r ? empty_handle(role) : engine_handle(role));
  Tensor *tensor;
  if (is_in_r) {
    R_SetExternalPtrProtected(handle, saved_with_tensor(place, shape, label, &tensor));
  } else {
    tensor = allocate(place, shape, label);
    tensor->role = role;
    tensor->placed_at = modes.switches;
  }
  attach(handle, tensor);
  UNPROTECT(1);
  return handle;
}

SEXP handle_for_result(Place place, const Shape *shape, DType label) {
  if (!is_building()) return handle_new(place, shape, label, ROLE_VALUE);
  SEXP handle = engine_handle(ROLE_VALUE);
  Tensor *tensor = tensor_new_symbolic(place, shape, label);
  must(tensor);
  attach(handle, tensor);
  return handle;
}

SEXP handle_of_numeric(SEXP x, const Shape *shape, Place place, DType label, TensorRole role) {
  must(role == ROLE_VALUE || is_listing() || check_not_recording("making a parameter"));
  SEXP handle = PROTECT(handle_new(place, shape, label, role));
  Tensor *tensor = tensor_in(handle);
  if (role == ROLE_VALUE) {
    tensor->traits = traits_of_data(x, tensor);
    if ((tensor->is_bool = TYPEOF(x) == LGLSXP)) handle_changed(handle);
  } else {
    tensor->shape.rank = larger(tensor->shape.rank, 2); // a vector of weights is meant as a column
  }
  if (place.device->is_host) {
    copy_numeric(tensor->storage.host, tensor->dtype, x);
  } else {
    const double *data = REAL_RO(PROTECT(Rf_coerceVector(x, REALSXP)));
    must(tensor_upload(tensor, 0, shape_count(shape), data, DTYPE_F64));
    UNPROTECT(1);
  }
  if (is_building()) {
    tensor->traits |= TRAIT_CONSTANT;
    admit(handle);
  }
  UNPROTECT(1);
  return handle;
}

void handle_changed(SEXP handle) {
  const Tensor *tensor = tensor_in(handle);
  if (tensor->references == 0) saved_describe(R_ExternalPtrProtected(handle), tensor);
}

SEXP matrix_of(const Tensor *tensor) {
  SEXP matrix = new_matrix(&tensor->shape);
  must(tensor_read(tensor, 0, shape_count(&tensor->shape), REAL(matrix), DTYPE_F64));
  return matrix;
}

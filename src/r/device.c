// The device, the modes, and what R can ask about them.
#include "r/glue.h"

static DType current_label = DTYPE_F32;
static bool follows_option = true; // ag_device() has not been told whether to be fast

Place as_place(SEXP place) {
  if (place == R_NilValue) return modes.place;
  if (TYPEOF(place) == STRSXP) {
    return (Place){cpu_device(),
                   strcmp(CHAR(STRING_ELT(place, 0)), "f32") == 0 ? DTYPE_F32 : DTYPE_F64};
  }
  Device *gpu = vulkan_device(Rf_asInteger(place));
  must(gpu);
  return (Place){gpu, DTYPE_F32};
}

DType as_label(SEXP dtype) {
  if (dtype == R_NilValue) return current_label;
  for (DType label = 0; TYPEOF(dtype) == STRSXP && XLENGTH(dtype) == 1 && label <= DTYPE_BF16;
       label++) {
    if (label != DTYPE_F64 && strcmp(CHAR(STRING_ELT(dtype, 0)), dtype_name(label)) == 0) {
      return label;
    }
  }
  stop(FAILURE_ARGUMENT, "dtype should be one of \"f32\", \"f16\", \"bf16\", not %s",
       describe(dtype));
}

Place host_place(void) {
  return modes.place.device->is_host ? modes.place : (Place){cpu_device(), DTYPE_F64};
}

// Called where data enters, so that the option also works when it is set after loading.
void follow_fast_option(void) {
  if (!follows_option || !modes.place.device->is_host || is_building()) return;
  static SEXP name;
  if (!name) name = Rf_install("ggmlR.fast");
  SEXP option = Rf_GetOption1(name);
  bool is_fast = option != R_NilValue && as_flag(option, "the option ggmlR.fast");
  must(engine_switch((Place){cpu_device(), is_fast ? DTYPE_F32 : DTYPE_F64}));
}

SEXP ffi_switch_device(SEXP place, SEXP by_option) {
  must(engine_switch(as_place(place)));
  follows_option = Rf_asLogical(by_option);
  return R_NilValue;
}

Visit visit_begin(SEXP place) {
  Visit before = {modes.place, current_label, follows_option};
  modes.place = as_place(place);
  current_label = DTYPE_F32;
  follows_option = false;
  return before;
}

void visit_end(void *before) {
  const Visit *visit = before;
  modes.place = visit->place;
  current_label = visit->label;
  follows_option = visit->follows_option;
}

SEXP ffi_set_mode(SEXP name, SEXP value) {
  const char *mode = CHAR(STRING_ELT(name, 0));
  if (strcmp(mode, "ag_dtype") == 0) {
    current_label = as_label(value);
  } else if (strcmp(mode, "ag_matmul_precision") == 0) {
    modes.precise_products = Rf_asLogical(value);
  } else { // c(on, check)
    bool on = LOGICAL(value)[0], check = LOGICAL(value)[1];
    must((on && !check) || queue_flush());
    modes.graph_mode = on;
    modes.check_mode = check;
  }
  return R_NilValue;
}

SEXP ffi_modes(void) {
  follow_fast_option();
  const char *names[] = {
      "device", "fast",   "by_option",         "dtype",    "graph", "check", "precise", "recording",
      "writes", "taping", "ignores_gradients", "captured", ""};
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, names));
  bool is_host = modes.place.device->is_host;
  SET_VECTOR_ELT(result, 0, Rf_mkString(is_host ? "cpu" : "gpu"));
  SET_VECTOR_ELT(result, 1, Rf_ScalarLogical(modes.place.dtype == DTYPE_F32));
  SET_VECTOR_ELT(result, 2, Rf_ScalarLogical(follows_option));
  SET_VECTOR_ELT(result, 3, Rf_mkString(dtype_name(current_label)));
  SET_VECTOR_ELT(result, 4, Rf_ScalarLogical(modes.graph_mode));
  SET_VECTOR_ELT(result, 5, Rf_ScalarLogical(modes.check_mode));
  SET_VECTOR_ELT(result, 6, Rf_ScalarLogical(modes.precise_products));
  SET_VECTOR_ELT(result, 7, Rf_ScalarLogical(is_building()));
  SET_VECTOR_ELT(result, 8, Rf_ScalarReal(modes.writes));
  SET_VECTOR_ELT(result, 9, Rf_ScalarLogical(tape_is_recording()));
  SET_VECTOR_ELT(result, 10, Rf_ScalarLogical(modes.ignores_gradients));
  SET_VECTOR_ELT(result, 11, Rf_ScalarLogical(tape_is_own()));
  UNPROTECT(1);
  return result;
}

SEXP ffi_is_building(void) { return Rf_ScalarLogical(is_building()); }

// For a branch that is not taken, which might have written.
SEXP ffi_count_write(void) {
  modes.writes++;
  return R_NilValue;
}

static SEXP strings_from(const char *(*string_at)(int)) {
  int count = 0;
  while (string_at(count)) count++;
  SEXP strings = PROTECT(Rf_allocVector(STRSXP, count));
  for (int i = 0; i < count; i++) SET_STRING_ELT(strings, i, Rf_mkChar(string_at(i)));
  UNPROTECT(1);
  return strings;
}

// Sets what is not NULL, and gives the settings.
SEXP ffi_cpu_settings(SEXP instruction_set, SEXP threads) {
  must(instruction_set == R_NilValue ||
       cpu_use_instruction_set(CHAR(STRING_ELT(instruction_set, 0))));
  if (threads != R_NilValue) cpu_set_thread_count(Rf_asInteger(threads));
  SEXP result =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"instruction_set", "available", "threads", ""}));
  SET_VECTOR_ELT(result, 0, Rf_mkString(cpu_instruction_set()));
  SET_VECTOR_ELT(result, 1, strings_from(cpu_available_instruction_set));
  SET_VECTOR_ELT(result, 2, Rf_ScalarInteger(cpu_thread_count()));
  UNPROTECT(1);
  return result;
}

SEXP ffi_set_cache_folder(SEXP path) {
  vulkan_set_cache_folder(LENGTH(STRING_ELT(path, 0)) ? as_path(path, "GGMLR_CACHE") : "");
  return R_NilValue;
}

SEXP ffi_vulkan_devices(void) {
  int count = vulkan_device_count();
  SEXP result = PROTECT(Rf_mkNamed(
      VECSXP, (const char *[]){"description", "is_software", "is_integrated", "why_none", ""}));
  SET_VECTOR_ELT(result, 0, Rf_allocVector(STRSXP, count));
  SET_VECTOR_ELT(result, 1, Rf_allocVector(LGLSXP, count));
  SET_VECTOR_ELT(result, 2, Rf_allocVector(LGLSXP, count));
  if (count == 0) SET_VECTOR_ELT(result, 3, Rf_mkString(last_failure()->message));
  for (int i = 0; i < count; i++) {
    SET_STRING_ELT(VECTOR_ELT(result, 0), i, Rf_mkCharCE(vulkan_device_description(i), CE_UTF8));
    LOGICAL(VECTOR_ELT(result, 1))[i] = vulkan_device_is_software(i);
    LOGICAL(VECTOR_ELT(result, 2))[i] = vulkan_device_is_integrated(i);
  }
  UNPROTECT(1);
  return result;
}

SEXP ffi_vulkan_traits(SEXP place) {
  GpuTraits traits = vulkan_traits(as_place(place).device);
  SEXP result = Rf_mkNamed(INTSXP, (const char *[]){"has_shuffle", "has_vote", "subgroup_size",
                                                    "push_constant_bytes", "fragment_edge", ""});
  int values[] = {traits.has_shuffle, traits.has_vote, (int)traits.subgroup_size,
                  (int)traits.push_constant_bytes, (int)traits.fragment_edge};
  memcpy(INTEGER(result), values, sizeof values);
  return result;
}

SEXP ffi_device_memory(SEXP place) {
  Device *device = as_place(place).device;
  MemoryReport report;
  must(device->report_memory(device, &report));
  SEXP result = Rf_mkNamed(REALSXP, (const char *[]){"free", "total", ""});
  REAL(result)[0] = report.free;
  REAL(result)[1] = report.total;
  return result;
}

// Before R is asked for that many `bytes`, since its own error has no class.
SEXP ffi_check_memory(SEXP bytes) {
  if (!memory_has_room(Rf_asReal(bytes))) {
    call_package("collect_garbage", Rf_ScalarLogical(TRUE), R_NilValue);
    must(memory_has_room(Rf_asReal(bytes)));
  }
  return R_NilValue;
}

// The queued ops, and how many buffers only they still hold.
SEXP ffi_queue(void) {
  int orphans = 0;
  const Tensor *tensor;
  for (int i = 0; (tensor = queue_tensor(i)); i++) {
    orphans += tensor->role == ROLE_BUFFER && (tensor->state == TENSOR_FREED || !tensor->owner);
  }
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"labels", "orphans", ""}));
  SET_VECTOR_ELT(result, 0, strings_from(queue_name));
  SET_VECTOR_ELT(result, 1, Rf_ScalarInteger(orphans));
  UNPROTECT(1);
  return result;
}

SEXP ffi_submit(SEXP gpu) {
  must(queue_flush() && vulkan_submit(as_place(gpu).device));
  return R_NilValue;
}

SEXP ffi_launch_count(SEXP reset) {
  double count = modes.launches;
  if (Rf_asLogical(reset) == TRUE) modes.launches = 0;
  return Rf_ScalarReal(count);
}

// Runs the tests on every instruction set in both dtypes, and on Vulkan if it was built.
// An argument picks one of those by name, or "threads" for the pool's tests alone.
#include <stdarg.h>

#include "support.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

// While a device is open, lavapipe holds memory through pointers that the checker cannot follow.
// Synchronization validation leaks its own records; Vulkan objects that we leak, it reports.
const char *__lsan_default_suppressions(void) {
  return "leak:libvulkan_lvp.so\nleak:libVkLayer_khronos_validation.so";
}
#endif

static int passed, failed;

bool check_that(bool holds, const char *file, int line, const char *format, ...) {
  passed += holds;
  failed += !holds;
  if (holds) return true;
  const Device *device = modes.place.device;
  printf("%s:%d: on %s in %s: ", file, line, device->is_host ? cpu_instruction_set() : device->name,
         dtype_name(modes.place.dtype));
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  printf("\n");
  return false;
}

void give_up(const char *file, int line) {
  printf("%s:%d: %s\n", file, line, last_failure()->message);
  exit(EXIT_FAILURE);
}

static void test_place(const char *name, Place place) {
  printf("testing %s in %s\n", name, dtype_name(place.dtype));
  fflush(stdout);
  MUST(place.device && engine_switch(place));
  test_ops();
  test_attention();
  test_integers();
  test_quantized();
  test_random_graphs();
  test_recordings();
  test_loops();
}

int main(int count, char **arguments) {
  const char *only = count > 1 ? arguments[1] : NULL, *name;
  bool is_for_threads = only && strcmp(only, "threads") == 0;
  engine_start();
  test_base();
  int places = 0;
  for (int i = 0; (name = cpu_available_instruction_set(i)); i++) {
    if (only && strcmp(only, name) != 0 && !is_for_threads) continue;
    MUST(cpu_use_instruction_set(name));
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_F64; dtype++, places++) {
      MUST(engine_switch((Place){cpu_device(), dtype}));
      if (!is_for_threads) test_place(name, modes.place);
      test_threads();
    }
  }
  if (!only || strcmp(only, "vulkan") == 0) {
    Device *gpu = vulkan_device(0);
    test_place(gpu ? vulkan_device_description(0) : "Vulkan", (Place){gpu, DTYPE_F32});
    places++;
  }
  CHECK(places > 0, "%s is not available here", only ? only : "a back end");
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check(); // now: what a driver keeps looks leaked once it has been unloaded
#endif
  engine_stop();
  CHECK(storage_bytes_in_use() == 0, "%zu bytes of tensors leaked", storage_bytes_in_use());
  printf("%d passed, %d failed\n", passed, failed);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

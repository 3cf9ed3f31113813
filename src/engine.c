#include "engine.h"

void engine_start(void) {
  cpu_start();
  modes = (Modes){.place = {cpu_device(), DTYPE_F64}};
}

bool engine_switch(Place place) {
  if (place.device == modes.place.device && place.dtype == modes.place.dtype) return true;
  if (!check_not_recording("switching the device")) return false;
  // A GPU that is gone must not bar the way to the CPU. Its queued results fail when they are read.
  if (!queue_flush() && last_failure()->kind != FAILURE_DEVICE) return false;
  recordings_release_all();
  modes.place = place;
  modes.switches++;
  return true;
}

void engine_drop_caches(void) {
  tape_shut_down();
  queue_shut_down();
  plan_cache_clear();
  cpu_stop();
}

void engine_stop(void) {
  recordings_release_all();
  engine_drop_caches();
  vulkan_stop();
}

#include "engine.h"

void engine_start(void) {
  cpu_start();
  modes = (Modes){.place = {cpu_device(), DTYPE_F64}};
}

bool engine_switch(Place place) {
  if (place.device == modes.place.device && place.dtype == modes.place.dtype) return true;
  if (!check_not_recording("switching the device") || !queue_flush()) return false;
  recordings_release_all();
  modes.place = place;
  modes.switches++;
  return true;
}

void engine_stop(void) {
  recordings_release_all();
  tape_shut_down();
  queue_shut_down();
  plan_cache_clear();
  vulkan_stop();
  cpu_stop();
}

// The engine's C interface. Nothing that it includes knows about R.
//
// One thread calls the engine. A function that fails returns false or NULL, and last_failure() says
// why. Start with runtime/call.h (ops), runtime/tape.h and runtime/backward.h (gradients),
// runtime/update.h (optimizers), runtime/loop.h and runtime/recording.h. examples/train.c puts
// those together.
#pragma once

#include "base/failure.h"
#include "cpu/cpu.h"
#include "runtime/backward.h"
#include "runtime/blend.h"
#include "runtime/cache.h"
#include "runtime/checks.h"
#include "runtime/listing.h"
#include "runtime/loop.h"
#include "runtime/recording.h"
#include "runtime/tape.h"
#include "runtime/transitions.h"
#include "runtime/update.h"
#include "runtime/values.h"
#include "vulkan/gpu.h"

// Begins on the CPU in f64.
void engine_start(void);

// Sets the place of new tensors. A change runs the queue and releases every recording.
bool engine_switch(Place place);

// Frees the tapes, the queue, the plans and the threads, which all come back as they are needed.
void engine_drop_caches(void);

// Closes the devices and ends the threads. Tensors and recordings can still be released.
void engine_stop(void);

// The engine's C interface. Nothing that it includes knows about R.
//
// One thread calls the engine. A function that fails returns false or NULL, and last_failure() says
// why. Start with graph/call.h (ops), graph/tape.h and graph/backward.h (gradients),
// graph/update.h (optimizers) and graph/recording.h (captures). graph/training.h puts those
// together for a program in C.
#pragma once

#include "base/failure.h"
#include "cpu/cpu.h"
#include "graph/backward.h"
#include "graph/blend.h"
#include "graph/compile.h"
#include "graph/listing.h"
#include "graph/recording.h"
#include "graph/tape.h"
#include "graph/training.h"
#include "graph/update.h"
#include "graph/values.h"
#include "vulkan/gpu.h"

// Begins on the CPU in f64.
void engine_start(void);

// Sets the place of new tensors. A change runs the queue and releases every recording.
bool engine_switch(Place place);

// Frees the tapes, the queue, the plans and the threads, which all come back as they are needed.
void engine_drop_caches(void);

// Closes the devices and ends the threads. Tensors and recordings can still be released.
void engine_stop(void);

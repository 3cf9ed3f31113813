// A recording: a trace compiled once and bound to fixed memory. A replay allocates nothing.
#pragma once

#include "runtime/builder.h"

typedef struct Recording Recording;

// An empty recording for the current device.
Recording *recording_new(void);

// Sends every op to it, until it is finished or freed. `kind` is not BUILDS_BODY.
bool recording_begin(Recording *recording, BuilderKind kind);

// Adds an argument. Before each replay the caller fills its `storage.host`. Integers are exact as
// indices, and count as reals of that `label` elsewhere.
Tensor *recording_add_input(Recording *recording, const Shape *shape, DType label,
                            bool has_integers);

// Lets ops use an engine-owned tensor that is neither a parameter nor a buffer.
bool recording_admit(Recording *recording, const Tensor *tensor);

// Adds a result. After each replay its value is in the `storage.host` of recording_output().
bool recording_add_output(Recording *recording, Tensor *value);

// Makes a symbolic tensor stand for numbers that each run is given anew, and gives the position of
// the first among the scalars, or NONE. It may be called from inside a loop.
int recording_add_scalars(Recording *recording, Tensor *tensor);

bool recording_finish(Recording *recording);
void recording_free(Recording *recording);

// False once the device has been switched or lost, or a tensor that it uses has been moved, frozen,
// thawed or freed; also on a GPU in a forked child. Its inputs must not be touched then.
bool recording_is_current(const Recording *recording);

// Writes the scalars of run number `run`.
typedef void ScalarSource(void *context, int64_t run, double *scalars);

// Runs it `runs` times, or until a check stops it, and waits once. Without a `source` the scalars
// stay as they are.
bool recording_replay(Recording *recording, int64_t runs, ScalarSource *source, void *context);

// What the checks of the last replay have found: see runtime/checks.h.
const Reports *recording_reports(const Recording *recording);

// The plan as replays run it: on a GPU, with groups. If it has made none, `refusal` says why.
const Plan *recording_running_plan(const Recording *recording, const char **refusal);

// Gives the seconds of each of its kernels, for one run after another. Every tensor keeps its
// value.
bool recording_time_kernels(Recording *recording, int runs, double *seconds);

// How many launches of a kernel a replay makes, and the memory that the recording alone holds.
double recording_dispatch_count(const Recording *recording);
size_t recording_bytes(const Recording *recording);

Tensor *recording_input(const Recording *recording, int index);
const Tensor *recording_output(const Recording *recording, int index);
const Plan *recording_plan(const Recording *recording);
Trace *recording_trace(Recording *recording); // until it is finished

// Frees what every recording holds. They stay valid objects, and are no longer current.
void recordings_release_all(void);

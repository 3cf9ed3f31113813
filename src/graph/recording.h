// A recording: a trace compiled once and bound to fixed memory. A replay allocates nothing.
#pragma once

#include "graph/trace.h"

typedef struct Recording Recording;

// An empty recording for the current device.
Recording *recording_new(void);

// Sends every op to it, until it is finished or freed.
bool recording_begin(Recording *recording);

// Adds an argument. Before each replay the caller fills its `storage.host`.
Tensor *recording_add_input(Recording *recording, const Shape *shape, DType label);

// Lets ops use an engine-owned tensor that is neither a parameter nor a buffer.
bool recording_admit(Recording *recording, const Tensor *tensor);

// Adds a result. After each replay its value is in the `storage.host` of recording_output().
bool recording_add_output(Recording *recording, Tensor *value);

// Makes a symbolic tensor stand for numbers that each run is given anew.
bool recording_add_scalars(Recording *recording, Tensor *tensor);

// How many such numbers there are so far; an optimizer's step adds some too.
int recording_scalar_count(const Recording *recording);

// Counts `norm` in recording_checks(), which is NULL before the first. See OP_COUNT_FINITE.
bool recording_add_check(Recording *recording, Tensor *norm);
Tensor *recording_checks(const Recording *recording);

bool recording_finish(Recording *recording);
void recording_free(Recording *recording);

// False once the device has been switched or lost, or a tensor that it uses has been moved, frozen,
// thawed or freed; also on a GPU in a forked child. Its inputs must not be touched then.
bool recording_is_current(const Recording *recording);

// Writes the scalars of run number `run`.
typedef void ScalarSource(void *context, int64_t run, double *scalars);

// Runs it `runs` times and waits once. Without a `source` the scalars stay as they are.
bool recording_replay(Recording *recording, int64_t runs, ScalarSource *source, void *context);

// After a replay: how many norms were finite before one was not, or NONE if all were.
int64_t recording_first_failure(const Recording *recording);

// Gives the seconds of each kernel, for one run after another. Every tensor keeps its value.
bool recording_time_kernels(Recording *recording, int runs, double *seconds);

// How many launches of a kernel a replay makes, and the memory that the recording alone holds.
int recording_dispatch_count(const Recording *recording);
size_t recording_bytes(const Recording *recording);

Tensor *recording_input(const Recording *recording, int index);
const Tensor *recording_output(const Recording *recording, int index);
const Plan *recording_plan(const Recording *recording);
Trace *recording_trace(Recording *recording); // until it is finished

// Frees what every recording holds. They stay valid objects, and are no longer current.
void recordings_release_all(void);

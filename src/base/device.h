// The one interface behind which each back end stands: memory, transfers, and running plans.
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

typedef struct Device Device;
struct Plan;
struct Kernel;

typedef enum {
  MEMORY_RESIDENT, // only kernels touch it
  MEMORY_INBOUND,  // the host writes it through `host`
  MEMORY_OUTBOUND, // the host reads it through `host`
  MEMORY_USE_COUNT,
} MemoryUse;

typedef struct {
  Device *device;
  void *host;       // NULL where the host cannot reach the memory
  void *block;      // the back end's record of the allocation; NULL if there is none to release
  uint64_t address; // where a GPU finds it
  size_t bytes;
} Storage;

// A run of elements of a storage, and the host array on the other side of a transfer. An upload
// with no array zeroes the whole storage.
typedef struct {
  const Storage *storage;
  DType dtype;
  int64_t first, count;
  void *host;
  DType host_dtype;
} Transfer;

typedef struct {
  double free, total;
} MemoryReport;

// Work happens in the order it is handed over. `launch` and `upload` may return before it has.
struct Device {
  const char *name;
  bool is_host;           // a GPU instead runs the kernels of one level side by side
  bool multiplies_halves; // a product may take f16 as it is stored, in aligned runs of eight

  bool (*allocate)(Device *device, Storage *storage, size_t bytes, MemoryUse use);
  void (*release)(Storage *storage);
  bool (*upload)(const Transfer *transfer);
  bool (*download)(const Transfer *transfer);
  bool (*report_memory)(Device *device, MemoryReport *report);

  // Fails once even the device's mapped memory must be left alone. Optional.
  bool (*check_usable)(const Device *device);

  // Waits until one more launch can be queued; it can be interrupted, as a download can. A GPU's.
  bool (*make_room)(Device *device);

  // Working memory that `kernel` needs in the plan's arena.
  size_t (*scratch_bytes)(const Device *device, const struct Kernel *kernel);

  // Runs a plan once, on a storage for each of its slots. That of the scalars is host memory, and
  // may be replaced. A plan that overwrites its inputs runs whole or not at all.
  bool (*launch)(Device *device, const struct Plan *plan, Storage *slots);

  // Prepares a plan to run many times on fixed slots; `replay` returns when it has run. Optional:
  // without them a replay is a launch. `record` may replace the arena by a larger one.
  void *(*record)(Device *device, const struct Plan *plan, Storage *slots);
  bool (*replay)(Device *device, void *recorded);
  void (*forget)(Device *device, void *recorded);

  // With those: queues a replay behind the work so far, and waits for all that is queued.
  bool (*enqueue)(Device *device, void *recorded);
  bool (*wait)(Device *device);
  double (*count_dispatches)(const void *recorded);

  // The plan as replays run it, with kernels joined in groups; or as it was, and why.
  const struct Plan *(*plan_of)(const void *recorded, const char **refusal);

  // Runs a plan on the slots of a recording, and gives the seconds that each kernel takes.
  bool (*time_kernels)(Device *device, const struct Plan *plan, const Storage *slots,
                       double *seconds);
};

// Where an op runs and the type of its arithmetic.
typedef struct {
  Device *device;
  DType dtype;
} Place;

bool storage_allocate(Storage *storage, Device *device, size_t bytes, MemoryUse use);

// Safe to repeat. The storage keeps its device.
void storage_release(Storage *storage);

// Bytes held by live storages, on every device together.
size_t storage_bytes_in_use(void);

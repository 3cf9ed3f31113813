// Turning kernels into dispatches. Each argument struct in these files mirrors a shader's push
// constants, field for field.
#pragma once

#include "vulkan/state.h"

// The workgroup size of every shader but the product's: the least that Vulkan guarantees.
enum { GROUP = 128 };

enum { MOST_GROUPS_PER_AXIS = 65535 };

// The last word of the push constants is FIRST_GROUP of shaders/common.glsl.
enum { ARGUMENT_BYTES = PUSH_BYTES - sizeof(uint32_t) };

// lavapipe silently ends an invocation's loops after 65,535 iterations in all.
enum { SOFTWARE_LOOP_LIMIT = 60000 };

typedef struct {
  Gpu *gpu;
  VkCommandBuffer commands; // NULL in a rehearsal, which only finds the pipelines
  int holds;                // what a rehearsal adds to those of each
  VkPipeline bound;
  const Storage *slots;
  Storage tables;   // the unused rest of the mapped memory for arguments too long to push
  bool specializes; // elementwise programs; each costs a pipeline, so only recordings do
  bool streams;     // each level goes to the stream on its own, with tables from there
  double seconds;   // that the next dispatch() may take on a slow card
  int dispatch_count;
} Encoder;

// What a kernel needs. The dispatches of one phase depend on those of the one before.
typedef struct {
  int phases;
  size_t scratch_bytes, table_bytes;
} Needs;

// Encodes one phase of `kernels[0]`, and maybe of the kernels after it: `count` says how many the
// level has left. Gives how many it took, or 0 on failure. The encoder's `seconds` start as those
// of the whole first kernel.
typedef int Encode(Encoder *encoder, const Kernel *kernels, int count, int phase);
typedef Needs Measure(const Gpu *gpu, const Kernel *kernel);

Encode encode_elementwise, encode_product, encode_axis, encode_window, encode_square_sum,
    encode_cast;
Encode encode_quantized, encode_random, encode_matrix;
Encode encode_attention;
Measure measure_matrix, measure_attention;
Measure measure_elementwise, measure_product, measure_axis, measure_window, measure_square_sum;
Encode encode_group;
Measure measure_group;
Encode encode_product_f64;
Measure measure_product_f64;

// For watchdog.c.
double matrix_slow_seconds(const Gpu *gpu, const Kernel *kernel);
int64_t invocations_of_scatter(const AxisWork *axis);

static inline uint64_t address_of(const Encoder *encoder, const Access *access) {
  return encoder->slots[access->slot].address + access->offset;
}

static inline uint64_t scratch_of(const Encoder *encoder, const Kernel *kernel) {
  return encoder->slots[SLOT_ARENA].address + kernel->scratch;
}

// Encodes kernels that do not depend on each other, or one loop.
bool encode_level(Encoder *encoder, const Kernel *kernels, int count);

// A command buffer holds every turn of a loop, so a plan with more kernel runs than this is not
// kept as one. It is encoded while it runs, which the host does faster than the GPU consumes it.
enum { MOST_KEPT_RUNS = 8192 };

static inline bool is_streamed(const Plan *plan) {
  return plan->kernel_runs > MOST_KEPT_RUNS && plan->kernel_runs > plan->kernels_in_all;
}

// The room that so many kernels need in the tables, with every turn of their loops.
size_t table_bytes(const Gpu *gpu, const Kernel *kernels, int count);

// Copies `bytes`, a multiple of 16, to the tables and gives their address.
uint64_t add_table(Encoder *encoder, const void *data, size_t bytes);

// Runs `groups` workgroups in each of `layers`, and counts the encoder's `seconds`. Long work is
// cut into slices that fit a submit, and the shader is told the first workgroup of each.
bool dispatch(Encoder *encoder, const Variant *variant, const void *arguments, size_t bytes,
              int64_t groups, int layers);

// One command, with a pipeline that the caller keeps.
void dispatch_pipeline(Encoder *encoder, VkPipeline pipeline, const void *arguments, size_t bytes,
                       int64_t groups, int layers);

// watchdog.c
typedef struct {
  double speed; // in CPU cores
  double wait;  // for a load from its memory, in seconds
  int64_t processors;
} SlowCard;

SlowCard slow_card_like(const Gpu *gpu);

// How long the kernels may take on a slow card of this one's kind.
double slow_seconds(const Gpu *gpu, const Kernel *kernels, int count);

// Call it before encoding work that may take so long. It may replace `encoder->commands`.
bool count_work(Encoder *encoder, double seconds);

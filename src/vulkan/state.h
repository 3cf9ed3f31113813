// One open GPU, and what the files of the back end ask of each other.
#pragma once

#include "base/failure.h"
#include "base/ranges.h"
#include "ir/plan.h"
#include "vulkan/api.h"

// One Vulkan allocation with one buffer over it, divided among storages.
typedef struct Block {
  struct Block *next;
  VkDeviceMemory memory;
  VkBuffer buffer;
  uint64_t address;
  char *host;
  size_t bytes, used;
  MemoryUse use;
  Ranges ranges;
} Block;

typedef struct {
  uint64_t start, end;
  bool writes;
} Touch;

enum { MOST_TOUCHES = 48 };

// A command buffer of queued work, with the mapped memory that its commands read.
typedef struct {
  VkCommandBuffer commands;
  VkFence fence;
  Storage inbound;
  size_t used;
  int launches, barriers;
  double seconds;                   // that `commands` may take on a slow card
  ARRAY(VkCommandBuffer) submitted; // ahead of `commands`, since the work was long
  Touch touches[MOST_TOUCHES];      // since the last barrier
  int touch_count;                  // NONE if they are not known
  enum { FRAME_IDLE, FRAME_OPEN, FRAME_SUBMITTED } state;
} Frame;

typedef enum {
  SHADER_ELEMENTWISE,
  SHADER_PRODUCT,
  SHADER_PRODUCT_F16,
  SHADER_PRODUCT_FINISH,
  SHADER_PRODUCT_F64,
  SHADER_REDUCE,
  SHADER_SQUARE_SUM,
  SHADER_LOG_SOFTMAX,
  SHADER_SLICES,
  SHADER_SCATTER_ADD,
  SHADER_CAST,
  SHADER_UNIFORM,
  SHADER_QUANTIZED,
  SHADER_SCAN,
  SHADER_ARGSORT,
  SHADER_WINDOW_ARGMAX,
  SHADER_SPECIAL_FUNCTIONS,
  SHADER_MATRIX,
  SHADER_ATTENTION,
  SHADER_CONVOLUTION,
  SHADER_COUNT,
} Shader;

enum {
  MAX_CONSTANTS = 4 + MAX_INSTRUCTIONS,
  PUSH_BYTES = 128,
  FRAME_COUNT = 3,
  LAUNCHES_PER_FRAME = 64,
  SPARE_PIPELINES = 1024
};

// A shader and its specialization constants, numbered from 0. Unused ones are 0.
typedef struct {
  uint32_t shader;
  uint32_t constants[MAX_CONSTANTS];
} Variant;

typedef struct {
  Variant variant;
  VkPipeline handle; // NULL until it is compiled
  int holds;         // by recordings
  bool is_ordered;
} Pipeline;

// A pipeline that waits to be compiled.
typedef struct {
  Variant variant;
  VkShaderModule module;
  VkPipeline *target; // for a group; else NULL
  int index;          // among the device's pipelines, without a target
  VkPipeline handle;
  VkResult result;
} Order;

typedef struct {
  Device device; // first, so that a Device pointer is a Gpu pointer
  char name[24];
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties;
  VkDeviceSize largest_allocation;
  uint32_t queue_family, clock_bits, subgroup_size, subgroup_operations;
  uint32_t fragment_edge;               // of its matrix units; 0 without them
  const struct Tiling *tiling_on_trial; // for bench/products.c, in place of the usual choice
  bool has_budget, has_f64, has_i64, has_memory_model, is_lost;

  VkDevice handle; // NULL while closed
  VkQueue queue;
  VkCommandPool pool;
  VkFence replay_fence;
  Frame frames[FRAME_COUNT];
  int frame; // the one that is filled next
  Storage outbound;
  Block *blocks;

  VkPipelineCache cache;
  size_t cached_bytes; // as it was read
  VkPipelineLayout layout;
  VkShaderModule modules[SHADER_COUNT];
  ARRAY(Pipeline) pipelines;
  IndexMap pipeline_of;
  ARRAY(Order) orders;
  int kept_pipelines;             // by the last trim
  struct Regrouping *regroupings; // of all recordings
} Gpu;

static inline bool gpu_is_software(const Gpu *gpu) {
  return gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static inline bool gpu_is_discrete(const Gpu *gpu) {
  return gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

// device.c. A closed device, or one inherited through fork(), must see no Vulkan call at all.
bool gpu_is_ours(const Gpu *gpu);
bool gpu_check_usable(const Gpu *gpu);
bool gpu_check(Gpu *gpu, VkResult result, const char *action);

// For a call that makes an object. Vulkan leaves the handle undefined on failure; this clears it.
bool gpu_check_made(Gpu *gpu, VkResult result, void *handle, const char *action);

// For a call whose failure loses work that callers took as done, and so counts as losing the GPU.
bool gpu_check_vital(Gpu *gpu, VkResult result, const char *action);

// memory.c
bool gpu_allocate(Device *device, Storage *storage, size_t bytes, MemoryUse use);
void gpu_release(Storage *storage);
bool gpu_report_memory(Device *device, MemoryReport *report);
void gpu_free_blocks(Gpu *gpu);

// Whether an interrupt may end a wait. The work goes on, and a later wait finds it.
typedef enum { WAIT_TO_THE_END, WAIT_UNTIL_INTERRUPTED } Patience;

// stream.c: work that is queued without waiting.
bool stream_open(Gpu *gpu);
void stream_close(Gpu *gpu);
bool gpu_upload(const Transfer *transfer);
bool gpu_download(const Transfer *transfer);
bool stream_submit(Gpu *gpu);
bool stream_finish(Gpu *gpu, Patience patience);
bool gpu_make_room(Device *device);

// The command buffer for one more piece of work, which will run after all before it, with `bytes`
// of mapped memory for it to read. NULL on failure.
VkCommandBuffer stream_next(Gpu *gpu, size_t bytes, Storage *inbound);

// The same for work that touches only these `count` pieces of memory, and so need not wait for work
// on others.
VkCommandBuffer stream_next_on(Gpu *gpu, size_t bytes, Storage *inbound, const Touch *touches,
                               int count);

// See watchdog.c.
static const double SUBMIT_SECONDS = 0.1;

// Notes that the next work may take so long. Gives the command buffer to go on in, which is a
// new one if the old has been submitted; the mapped memory stays. NULL if the GPU is lost.
VkCommandBuffer stream_count_work(Gpu *gpu, double seconds);

// commands.c
typedef enum { BARRIER_BETWEEN_KERNELS, BARRIER_AFTER_EVERYTHING, BARRIER_BEFORE_HOST } Barrier;
void command_barrier(VkCommandBuffer commands, Barrier barrier);
bool commands_allocate(Gpu *gpu, VkCommandBufferLevel level, VkCommandBuffer *commands);
VkResult commands_begin(VkCommandBuffer commands, VkFlags usage);
VkResult commands_end(VkCommandBuffer commands);
VkResult commands_submit(const Gpu *gpu, VkCommandBuffer commands, VkFence fence);
bool fence_create(Gpu *gpu, VkFence *fence);
bool fence_wait(Gpu *gpu, VkFence fence, Patience patience);

// traits.c. Fills one of Vulkan's property structures, which its `sType` names.
void read_properties(const Gpu *gpu, void *properties);

// matrix_units.c. For a device with these extensions, adds the features that it has to `enabled`.
extern const char *const matrix_extensions[2];
void enable_matrix_units(Gpu *gpu, VkPhysicalDeviceVulkan12Features *enabled);

// pipeline_cache.c
void pipeline_cache_open(Gpu *gpu);
void pipeline_cache_trim(Gpu *gpu);
void pipeline_cache_close(Gpu *gpu);

// pipelines.c
bool pipelines_open(Gpu *gpu);
void pipelines_close(Gpu *gpu);

// A driver takes long over each pipeline, so these two only order one. The caller must then call
// pipelines_compile(), after a failure too, which makes all that were ordered at the same time.
Pipeline *pipeline_for(Gpu *gpu, const Variant *variant);

// For generated code, of which `variant` gives only the constants. The caller destroys it.
bool pipeline_of_code(Gpu *gpu, const uint32_t *words, size_t bytes, const Variant *variant,
                      VkPipeline *pipeline);
bool pipelines_compile(Gpu *gpu);

// Destroys those that no recording holds, once there are SPARE_PIPELINES new ones.
bool pipelines_trim(Gpu *gpu);

// grouping.c. Destroys the generated pipelines of all recordings.
void groups_close(Gpu *gpu);

// plans.c
size_t gpu_scratch_bytes(const Device *device, const Kernel *kernel);
bool gpu_launch(Device *device, const Plan *plan, Storage *slots);
void *gpu_record(Device *device, const Plan *plan, Storage *slots);
const Plan *gpu_plan_of(const void *recorded, const char **refusal);
bool gpu_replay(Device *device, void *recorded);
bool gpu_enqueue(Device *device, void *recorded);
bool gpu_wait(Device *device);
double gpu_count_dispatches(const void *recorded);
void gpu_forget(Device *device, void *recorded);

// timing.c
bool gpu_time_kernels(Device *device, const Plan *plan, const Storage *slots, double *seconds);

// Plans as commands: the kernels of a level go between the same two barriers.
#include "vulkan/dispatch.h"

typedef struct {
  Encode *encode;
  Measure *measure;
} Encoding;

static const Encoding encoders[] = {
    [KIND_ELEMENTWISE] = {encode_elementwise, measure_elementwise},
    [KIND_PRODUCT] = {encode_product, measure_product},
    [KIND_AXIS] = {encode_axis, measure_axis},
    [KIND_WINDOW] = {encode_window, measure_window},
    [KIND_SQUARE_SUM] = {encode_square_sum, measure_square_sum},
    [KIND_CAST] = {encode_cast, NULL},
};

static Encoding encoding_of(const Kernel *kernel) {
  return kernel->outputs->dtype == DTYPE_F64 ? (Encoding){encode_product_f64, measure_product_f64}
                                             : encoders[kernel->kind];
}

static Needs needs_of(const Gpu *gpu, const Kernel *kernel) {
  Measure *measure = encoding_of(kernel).measure;
  return measure ? measure(gpu, kernel) : (Needs){.phases = 1};
}

size_t gpu_scratch_bytes(const Device *device, const Kernel *kernel) {
  return needs_of((const Gpu *)device, kernel).scratch_bytes;
}

static size_t table_bytes(const Gpu *gpu, const Plan *plan) {
  size_t bytes = 0;
  for (int i = 0; i < plan->kernel_count; i++) {
    bytes += needs_of(gpu, &plan->kernels[i]).table_bytes;
  }
  return bytes;
}

uint64_t add_table(Encoder *encoder, const void *data, size_t bytes) {
  encoder->tables.host = (char *)memcpy(encoder->tables.host, data, bytes) + bytes;
  encoder->tables.address += bytes;
  return encoder->tables.address - bytes;
}

bool dispatch(Encoder *encoder, const Variant *variant, const void *arguments, size_t bytes,
              int64_t groups, int layers) {
  enum { MOST_GROUPS_PER_AXIS = 65535 };
  if (groups == 0) return true;
  VkPipeline pipeline = pipeline_for(encoder->gpu, variant);
  if (!pipeline) return false;
  if (pipeline != encoder->bound) {
    vk.CmdBindPipeline(encoder->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  }
  encoder->bound = pipeline;
  vk.CmdPushConstants(encoder->commands, encoder->gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                      (uint32_t)bytes, arguments);
  int64_t height = divide_up(groups, MOST_GROUPS_PER_AXIS);
  vk.CmdDispatch(encoder->commands, (uint32_t)divide_up(groups, height), (uint32_t)height,
                 (uint32_t)layers);
  return true;
}

static bool encode_level(Encoder *encoder, const Kernel *kernels, int count) {
  for (int phase = 0, phases = 1; phase < phases; phase++) {
    if (phase > 0) command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    for (int at = 0, taken; at < count; at += taken) {
      int own_phases = needs_of(encoder->gpu, &kernels[at]).phases;
      phases = (int)larger(phases, own_phases);
      taken = phase < own_phases
                  ? encoding_of(&kernels[at]).encode(encoder, &kernels[at], count - at, phase)
                  : 1;
      if (taken == 0) return false;
    }
  }
  return true;
}

static bool encode_plan(Encoder *encoder, const Plan *plan) {
  for (int first = 0, end = 0; first < plan->kernel_count; first = end) {
    while (end < plan->kernel_count && plan->kernels[end].level == plan->kernels[first].level) {
      end++;
    }
    if (first > 0) command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    if (!encode_level(encoder, &plan->kernels[first], end - first)) return false;
  }
  return true;
}

bool gpu_launch(Device *device, const Plan *plan, const Storage *slots) {
  Encoder encoder = {.gpu = (Gpu *)device, .slots = slots};
  size_t tables = table_bytes(encoder.gpu, plan), scalars = slots[SLOT_SCALARS].bytes;
  encoder.commands = stream_next(encoder.gpu, tables + scalars, &encoder.tables);
  if (!encoder.commands) return false;
  memcpy((char *)encoder.tables.host + tables, slots[SLOT_SCALARS].host, scalars);
  encoder.scalars = encoder.tables.address + tables;
  return encode_plan(&encoder, plan);
}

// ---- Recordings: one command buffer, submitted as it is ----

typedef struct {
  VkCommandBuffer commands;
  Storage tables;
} Recorded;

static bool record(Gpu *gpu, Recorded *recorded, const Plan *plan, const Storage *slots) {
  if (!storage_allocate(&recorded->tables, &gpu->device, table_bytes(gpu, plan), MEMORY_INBOUND) ||
      !commands_allocate(gpu, &recorded->commands) || !commands_begin(gpu, recorded->commands, 0)) {
    return false;
  }
  Encoder encoder = {.gpu = gpu,
                     .commands = recorded->commands,
                     .slots = slots,
                     .scalars = slots[SLOT_SCALARS].address,
                     .tables = recorded->tables,
                     .specializes = true};
  command_barrier(recorded->commands, BARRIER_AFTER_EVERYTHING);
  return encode_plan(&encoder, plan) && commands_end(gpu, recorded->commands);
}

void *gpu_record(Device *device, const Plan *plan, const Storage *slots) {
  Recorded *recorded = memory_zeroed(1, sizeof *recorded);
  if (!recorded || record((Gpu *)device, recorded, plan, slots)) return recorded;
  gpu_forget(device, recorded);
  return NULL;
}

bool gpu_replay(Device *device, void *recorded) {
  Gpu *gpu = (Gpu *)device;
  return gpu_check_usable(gpu) && stream_submit(gpu) &&
         commands_submit(gpu, ((Recorded *)recorded)->commands, gpu->replay_fence) &&
         fence_wait(gpu, gpu->replay_fence);
}

void gpu_forget(Device *device, void *recorded) {
  Gpu *gpu = (Gpu *)device;
  Recorded *own = recorded;
  if (own->commands && gpu_is_ours(gpu)) {
    vk.FreeCommandBuffers(gpu->handle, gpu->pool, 1, &own->commands);
  }
  storage_release(&own->tables);
  memory_free(own);
}

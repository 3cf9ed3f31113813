// Plans as commands: the kernels of a level go between the same two barriers.
#include <math.h>

#include "vulkan/grouping.h"

typedef struct {
  Encode *encode;
  Measure *measure;
} Encoding;

static const Encoding encoders[] = {
    [KIND_ELEMENTWISE] = {encode_elementwise, measure_elementwise},
    [KIND_PRODUCT] = {encode_product, measure_product},
    [KIND_AXIS] = {encode_axis, measure_axis},
    [KIND_QUANTIZED] = {encode_quantized, NULL},
    [KIND_RANDOM] = {encode_random, NULL},
    [KIND_MATRIX] = {encode_matrix, measure_matrix},
    [KIND_WINDOW] = {encode_window, measure_window},
    [KIND_ATTENTION] = {encode_attention, measure_attention},
    [KIND_SQUARE_SUM] = {encode_square_sum, measure_square_sum},
    [KIND_CAST] = {encode_cast, NULL},
    [KIND_GROUP] = {encode_group, measure_group},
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

static int64_t turns_at_once(const Loop *loop) {
  return loop->shader ? loop->shader->grouped.dispatches->turns_at_once : 1;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
size_t table_bytes(const Gpu *gpu, const Kernel *kernels, int count) {
  size_t bytes = 0;
  for (const Kernel *kernel = kernels; kernel < kernels + count; kernel++) {
    const Loop *loop = kernel->kind == KIND_LOOP ? &kernel->loop : NULL;
    if (loop && loop->shader) {
      bytes +=
          (size_t)divide_up(loop->turns, turns_at_once(loop)) * table_bytes(gpu, loop->shader, 1);
    } else if (loop) {
      bytes +=
          (size_t)loop->turns * table_bytes(gpu, loop->body->kernels, loop->body->kernel_count);
    } else {
      bytes += needs_of(gpu, kernel).table_bytes;
    }
  }
  return bytes;
}

uint64_t add_table(Encoder *encoder, const void *data, size_t bytes) {
  if (!encoder->commands) return 0;
  encoder->tables.host = (char *)memcpy(encoder->tables.host, data, bytes) + bytes;
  encoder->tables.address += bytes;
  return encoder->tables.address - bytes;
}

void dispatch_pipeline(Encoder *encoder, VkPipeline pipeline, const void *arguments, size_t bytes,
                       int64_t groups, int layers) {
  if (!encoder->commands) return;
  if (pipeline != encoder->bound) {
    vk.CmdBindPipeline(encoder->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  }
  encoder->bound = pipeline;
  encoder->dispatch_count++;
  vk.CmdPushConstants(encoder->commands, encoder->gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                      (uint32_t)bytes, arguments);
  vk.CmdDispatch(encoder->commands, (uint32_t)groups, 1, (uint32_t)layers);
}

bool dispatch(Encoder *encoder, const Variant *variant, const void *arguments, size_t bytes,
              int64_t groups, int layers) {
  if (groups == 0) return true;
  Pipeline *pipeline = pipeline_for(encoder->gpu, variant);
  if (!pipeline || (encoder->commands && !pipelines_compile(encoder->gpu))) return false;
  pipeline->holds += encoder->holds;
  struct {
    char arguments[ARGUMENT_BYTES];
    uint32_t first_group;
  } pushed = {0};
  memcpy(pushed.arguments, arguments, bytes);
  double each = encoder->seconds / (double)groups;
  int64_t step = (int64_t)fmax(1, fmin(SUBMIT_SECONDS / each, MOST_GROUPS_PER_AXIS));
  for (int64_t first = 0; first < groups; first += step) {
    int64_t count = smaller(step, groups - first);
    pushed.first_group = (uint32_t)first;
    if (!count_work(encoder, each * (double)count)) return false;
    dispatch_pipeline(encoder, pipeline->handle, &pushed, sizeof pushed, count, layers);
  }
  return true;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static bool encode_plan(Encoder *encoder, const Plan *plan);

// A read waits for the device, so the host looks more and more seldom whether the loop is over.
static bool find_if_over(const Encoder *encoder, const Kernel *kernel, int64_t done,
                         bool *is_over) {
  enum { LONGEST_GAP = 64 };
  int goes_on = kernel->loop.goes_on;
  if (goes_on == NONE || !encoder->streams ||
      (done % LONGEST_GAP != 0 && (done & (done - 1)) != 0)) {
    return true;
  }
  int64_t count = kernel->inputs[goes_on].count;
  const Access *flags = &kernel->inputs[goes_on];
  float *values = memory_zeroed((size_t)count, sizeof(float));
  bool is_well = values && gpu_download(&(Transfer){&encoder->slots[flags->slot], DTYPE_F32,
                                                    (int64_t)(flags->offset / sizeof(float)), count,
                                                    values, DTYPE_F32});
  *is_over = is_well;
  for (int64_t i = 0; is_well && i < count; i++) *is_over &= values[i] == 0;
  memory_free(values);
  return is_well;
}

// The host learns of an interrupt while it streams. The rest of the plan then writes nothing.
static bool encode_loop(Encoder *encoder, const Kernel *kernel) {
  const Loop *loop = &kernel->loop;
  const Storage *around = encoder->slots;
  int64_t step = turns_at_once(loop);
  bool is_well = true;
  for (int64_t done = 0;
       is_well && done < (encoder->commands || encoder->streams ? loop->turns : 1); done += step) {
    bool is_over = false;
    encoder->slots = around;
    if (!(is_well = find_if_over(encoder, kernel, done / step, &is_over)) || is_over) break;
    encoder->slots = loop_slots(kernel, around, done);
    if (encoder->streams && loop->failure != NONE && is_interrupt_pending &&
        is_interrupt_pending()) {
      const Storage *failure = &encoder->slots[FIRST_TENSOR_SLOT + loop->failure];
      is_well = gpu_upload(&(Transfer){failure, DTYPE_F32, 0, 1, &(float){INTERRUPTED}, DTYPE_F32});
      break;
    }
    if (done > 0 && !encoder->streams) command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    if (loop->shader) encoder->slots = around;
    is_well =
        loop->shader ? encode_turns(encoder, loop->shader, done) : encode_plan(encoder, loop->body);
  }
  encoder->slots = around;
  return is_well;
}

static int encode_phase(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  encoder->seconds = slow_seconds(encoder->gpu, kernels, 1);
  return encoding_of(kernels).encode(encoder, kernels, count, phase);
}

bool encode_level(Encoder *encoder, const Kernel *kernels, int count) {
  if (kernels->kind == KIND_LOOP) return encode_loop(encoder, kernels);
  if (encoder->streams) {
    encoder->bound = VK_NULL_HANDLE;
    encoder->commands =
        stream_next(encoder->gpu, table_bytes(encoder->gpu, kernels, count), &encoder->tables);
    if (!encoder->commands) return false;
  }
  for (int phase = 0, phases = 1; phase < phases; phase++) {
    if (phase > 0) command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    for (int at = 0, taken; at < count; at += taken) {
      int own_phases = needs_of(encoder->gpu, &kernels[at]).phases;
      phases = (int)larger(phases, own_phases);
      taken = phase < own_phases ? encode_phase(encoder, &kernels[at], count - at, phase) : 1;
      if (taken == 0) return false;
    }
  }
  return true;
}

static bool encode_plan(Encoder *encoder, const Plan *plan) {
  const Kernel *kernels = plan->kernels;
  for (int first = 0, end = 1; first < plan->kernel_count; first = end++) {
    while (end < plan->kernel_count && kernels[end].level == kernels[first].level &&
           kernels[first].kind != KIND_LOOP && kernels[end].kind != KIND_LOOP) {
      end++;
    }
    if (first > 0 && !encoder->streams) command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    if (!encode_level(encoder, &kernels[first], end - first)) return false;
  }
  return true;
}
// NOLINTEND(misc-no-recursion)

// Makes every pipeline of the plan, and any that were ordered before. It encodes nothing.
static bool rehearse(Encoder encoder, const Plan *plan) {
  bool has_ordered = encode_plan(&encoder, plan);
  return pipelines_compile(encoder.gpu) && has_ordered;
}

// The plan has been rehearsed.
static bool stream_plan(Encoder encoder, const Plan *plan) {
  encoder.streams = true;
  return encode_plan(&encoder, plan);
}

// What a plan of one kernel reads and writes; NONE for any other.
static int list_touches(const Plan *plan, const Storage *slots, Touch touches[MOST_TOUCHES]) {
  const Kernel *kernel = plan->kernels;
  if (plan->kernels_in_all != 1 || kernel->kind == KIND_LOOP || plan->arena_bytes > 0 ||
      kernel->input_count + kernel->output_count > MOST_TOUCHES) {
    return NONE;
  }
  int count = 0;
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    bool writes = i >= kernel->input_count;
    int slot = (writes ? kernel->outputs[i - kernel->input_count] : kernel->inputs[i]).slot;
    uint64_t start = slots[slot].address;
    if (slot != SLOT_SCALARS) touches[count++] = (Touch){start, start + slots[slot].bytes, writes};
  }
  return count;
}

// The scalars must outlast the frames that the plan passes through.
static bool launch_streamed(Encoder encoder, const Plan *plan, Storage *slots) {
  Storage given = slots[SLOT_SCALARS], *own = &slots[SLOT_SCALARS];
  if (!storage_allocate(own, &encoder.gpu->device, given.bytes, MEMORY_RESIDENT)) return false;
  Transfer scalars = {own,        DTYPE_F32, 0, (int64_t)(given.bytes / sizeof(float)),
                      given.host, DTYPE_F32};
  bool done = gpu_upload(&scalars) && stream_plan(encoder, plan);
  storage_release(own); // later work that reuses the memory comes after this plan
  return done;
}

// Long work starts at once, while the host prepares what follows. A software GPU needs the host's
// processors itself.
static bool is_worth_a_submit(const Gpu *gpu, const Plan *plan) {
  const double LONG_SECONDS = 2e-3; // on a slow card
  return !gpu_is_software(gpu) &&
         slow_seconds(gpu, plan->kernels, plan->kernel_count) > LONG_SECONDS;
}

bool gpu_launch(Device *device, const Plan *plan, Storage *slots) {
  Encoder encoder = {.gpu = (Gpu *)device, .slots = slots};
  if (!gpu_check_usable(encoder.gpu) || !pipelines_trim(encoder.gpu)) return false;
  // Commands cannot be taken back, so half an update is ruled out by a rehearsal.
  if (plan->overwrites && !rehearse(encoder, plan)) return false;
  if (is_streamed(plan)) return launch_streamed(encoder, plan, slots);
  size_t tables = table_bytes(encoder.gpu, plan->kernels, plan->kernel_count),
         scalars = slots[SLOT_SCALARS].bytes;
  Touch touches[MOST_TOUCHES];
  int count = list_touches(plan, slots, touches);
  encoder.commands = stream_next_on(encoder.gpu, tables + scalars, &encoder.tables, touches, count);
  if (!encoder.commands) return false;
  memcpy((char *)encoder.tables.host + tables, slots[SLOT_SCALARS].host, scalars);
  slots[SLOT_SCALARS].address = encoder.tables.address + tables;
  return encode_plan(&encoder, plan) &&
         (!is_worth_a_submit(encoder.gpu, plan) || stream_submit(encoder.gpu));
}

// ---- Recordings: one command buffer, submitted as it is, unless the plan is streamed ----

typedef struct {
  Regrouping regrouping;
  const Plan *plan; // the regrouping's
  const Storage *slots;
  Storage tables;
  VkCommandBuffer commands;
  VkCommandBuffer repeatable; // the same for the stream to call many times; made on first use
  int dispatch_count;
  double seconds; // on a slow card
  bool holds_pipelines;
} Recorded;

static Encoder encoder_for(Gpu *gpu, const Recorded *recorded) {
  return (Encoder){
      .gpu = gpu, .slots = recorded->slots, .tables = recorded->tables, .specializes = true};
}

// Gives whether it has found every pipeline.
static bool hold_pipelines(Gpu *gpu, const Recorded *recorded, int holds) {
  Encoder encoder = encoder_for(gpu, recorded);
  encoder.holds = holds;
  return rehearse(encoder, recorded->plan);
}

static bool record(Gpu *gpu, Recorded *recorded, bool is_repeatable) {
  VkCommandBuffer *commands = is_repeatable ? &recorded->repeatable : &recorded->commands;
  if (!commands_allocate(
          gpu, is_repeatable ? VK_COMMAND_BUFFER_LEVEL_SECONDARY : VK_COMMAND_BUFFER_LEVEL_PRIMARY,
          commands)) {
    return false;
  }
  Encoder encoder = encoder_for(gpu, recorded);
  encoder.commands = *commands;
  VkFlags usage = is_repeatable ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : 0;
  bool done = gpu_check(gpu, commands_begin(*commands, usage), "record commands");
  if (done && !is_repeatable) command_barrier(*commands, BARRIER_AFTER_EVERYTHING);
  done = done && encode_plan(&encoder, recorded->plan) &&
         gpu_check(gpu, (is_repeatable ? vk.EndCommandBuffer : commands_end)(*commands),
                   "record commands");
  recorded->dispatch_count = encoder.dispatch_count;
  if (done) return true;
  vk.FreeCommandBuffers(gpu->handle, gpu->pool, 1, commands);
  *commands = NULL;
  return false;
}

void *gpu_record(Device *device, const Plan *given, Storage *slots) {
  Gpu *gpu = (Gpu *)device;
  Recorded *recorded = memory_zeroed(1, sizeof *recorded);
  if (!recorded) return NULL;
  *recorded = (Recorded){.regrouping.plan = given, .slots = slots};
  bool is_prepared = pipelines_trim(gpu) && regroup(gpu, &recorded->regrouping, given, slots);
  const Plan *plan = recorded->plan = recorded->regrouping.plan;
  is_prepared = is_prepared && rehearse(encoder_for(gpu, recorded), plan);
  pipelines_compile(gpu); // what a failure left ordered
  recorded->seconds = slow_seconds(gpu, plan->kernels, plan->kernel_count);
  bool streams = is_streamed(plan) || recorded->seconds > SUBMIT_SECONDS;
  size_t tables = streams ? 0 : table_bytes(gpu, plan->kernels, plan->kernel_count);
  if (is_prepared && storage_allocate(&recorded->tables, device, tables, MEMORY_INBOUND) &&
      (streams || record(gpu, recorded, false))) {
    recorded->holds_pipelines = hold_pipelines(gpu, recorded, 1);
    return recorded;
  }
  gpu_forget(device, recorded);
  return NULL;
}

bool gpu_replay(Device *device, void *recorded) {
  Gpu *gpu = (Gpu *)device;
  VkCommandBuffer commands = ((Recorded *)recorded)->commands;
  if (!commands) return gpu_enqueue(device, recorded) && gpu_wait(device);
  return gpu_check_usable(gpu) && stream_submit(gpu) &&
         gpu_check(gpu, commands_submit(gpu, commands, gpu->replay_fence), "submit work") &&
         fence_wait(gpu, gpu->replay_fence, WAIT_TO_THE_END);
}

bool gpu_enqueue(Device *device, void *recorded) {
  Gpu *gpu = (Gpu *)device;
  Recorded *own = recorded;
  if (!own->commands) return stream_plan(encoder_for(gpu, own), own->plan);
  if (!gpu_check_usable(gpu) || (!own->repeatable && !record(gpu, own, true))) return false;
  Storage unused;
  VkCommandBuffer commands =
      stream_next(gpu, 0, &unused) ? stream_count_work(gpu, own->seconds) : NULL;
  if (!commands) return false;
  vk.CmdExecuteCommands(commands, 1, &own->repeatable);
  // A long plan starts at once, rather than when its frame is full.
  return own->plan->kernel_runs < LAUNCHES_PER_FRAME || stream_submit(gpu);
}

bool gpu_wait(Device *device) { return stream_finish((Gpu *)device, WAIT_TO_THE_END); }

// A kernel outside a group counts as one.
// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
static double streamed_dispatches(const Kernel *kernels, int count) {
  double total = 0;
  for (const Kernel *kernel = kernels; kernel < kernels + count; kernel++) {
    const Loop *loop = &kernel->loop;
    if (kernel->kind == KIND_GROUP) {
      total +=
          (double)divide_up(kernel->grouped.workgroups, kernel->grouped.dispatches->parts_at_once);
    } else if (kernel->kind == KIND_LOOP) {
      total += (double)divide_up(loop->turns, turns_at_once(loop)) *
               (loop->shader ? streamed_dispatches(loop->shader, 1)
                             : streamed_dispatches(loop->body->kernels, loop->body->kernel_count));
    } else {
      total++;
    }
  }
  return total;
}

double gpu_count_dispatches(const void *recorded) {
  const Recorded *own = recorded;
  return own->commands ? own->dispatch_count
                       : streamed_dispatches(own->plan->kernels, own->plan->kernel_count);
}

const Plan *gpu_plan_of(const void *recorded, const char **refusal) {
  const Recorded *own = recorded;
  *refusal = own->regrouping.refusal;
  return own->plan;
}

void gpu_forget(Device *device, void *recorded) {
  Gpu *gpu = (Gpu *)device;
  Recorded *own = recorded;
  if (gpu_is_ours(gpu) && own->holds_pipelines) hold_pipelines(gpu, own, -1);
  if (gpu_is_ours(gpu) && own->commands) {
    uint32_t count = own->repeatable ? 2 : 1; // Vulkan allows a null one, but Wine crashes on it
    vk.FreeCommandBuffers(gpu->handle, gpu->pool, count,
                          (VkCommandBuffer[]){own->commands, own->repeatable});
  }
  regrouping_forget(gpu, &own->regrouping);
  storage_release(&own->tables);
  memory_free(own);
}

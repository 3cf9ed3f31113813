// Pipelines, made on first use from the shaders that tools/shaders compiled.
#include <stdatomic.h>

#include "base/system.h"
#include "vulkan/programs.h"

#include "vulkan/compiled/argsort.inc"
#include "vulkan/compiled/attention.inc"
#include "vulkan/compiled/cast.inc"
#include "vulkan/compiled/convolution.inc"
#include "vulkan/compiled/elementwise.inc"
#include "vulkan/compiled/log_softmax.inc"
#include "vulkan/compiled/matrix.inc"
#include "vulkan/compiled/product.inc"
#include "vulkan/compiled/product_f16.inc"
#include "vulkan/compiled/product_f64.inc"
#include "vulkan/compiled/product_finish.inc"
#include "vulkan/compiled/quantized.inc"
#include "vulkan/compiled/reduce.inc"
#include "vulkan/compiled/scan.inc"
#include "vulkan/compiled/scatter_add.inc"
#include "vulkan/compiled/slices.inc"
#include "vulkan/compiled/special_functions.inc"
#include "vulkan/compiled/square_sum.inc"
#include "vulkan/compiled/uniform.inc"
#include "vulkan/compiled/window_argmax.inc"

// The shaders know each op by its number, which a new row in the op table may change.
#define COMPILED_AS(op, number) _Static_assert((op) == (number), "run tools/shaders");
#include "vulkan/compiled/op_codes.inc"

static const struct {
  const uint32_t *words;
  size_t bytes;
} shaders[SHADER_COUNT] = {
    [SHADER_ELEMENTWISE] = {elementwise_code, sizeof elementwise_code},
    [SHADER_PRODUCT] = {product_code, sizeof product_code},
    [SHADER_PRODUCT_F16] = {product_f16_code, sizeof product_f16_code},
    [SHADER_PRODUCT_FINISH] = {product_finish_code, sizeof product_finish_code},
    [SHADER_PRODUCT_F64] = {product_f64_code, sizeof product_f64_code},
    [SHADER_REDUCE] = {reduce_code, sizeof reduce_code},
    [SHADER_SQUARE_SUM] = {square_sum_code, sizeof square_sum_code},
    [SHADER_LOG_SOFTMAX] = {log_softmax_code, sizeof log_softmax_code},
    [SHADER_SLICES] = {slices_code, sizeof slices_code},
    [SHADER_SCATTER_ADD] = {scatter_add_code, sizeof scatter_add_code},
    [SHADER_CAST] = {cast_code, sizeof cast_code},
    [SHADER_UNIFORM] = {uniform_code, sizeof uniform_code},
    [SHADER_QUANTIZED] = {quantized_code, sizeof quantized_code},
    [SHADER_SCAN] = {scan_code, sizeof scan_code},
    [SHADER_ARGSORT] = {argsort_code, sizeof argsort_code},
    [SHADER_WINDOW_ARGMAX] = {window_argmax_code, sizeof window_argmax_code},
    [SHADER_SPECIAL_FUNCTIONS] = {special_functions_code, sizeof special_functions_code},
    [SHADER_MATRIX] = {matrix_code, sizeof matrix_code},
    [SHADER_ATTENTION] = {attention_code, sizeof attention_code},
    [SHADER_CONVOLUTION] = {convolution_code, sizeof convolution_code},
};

// Shaders reach memory by address, so one layout with no descriptors serves them all.
bool pipelines_open(Gpu *gpu) {
  pipeline_cache_open(gpu);
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES};
  VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                     .pushConstantRangeCount = 1,
                                     .pPushConstantRanges = &range};
  return gpu_check_made(gpu, vk.CreatePipelineLayout(gpu->handle, &info, NULL, &gpu->layout),
                        &gpu->layout, "load a shader");
}

void pipelines_close(Gpu *gpu) {
  groups_close(gpu);
  pipeline_cache_close(gpu);
  for (int i = 0; i < gpu->pipelines.count; i++) {
    vk.DestroyPipeline(gpu->handle, gpu->pipelines.items[i].handle, NULL);
  }
  for (int i = 0; i < SHADER_COUNT; i++) {
    vk.DestroyShaderModule(gpu->handle, gpu->modules[i], NULL);
    gpu->modules[i] = VK_NULL_HANDLE;
  }
  vk.DestroyPipelineLayout(gpu->handle, gpu->layout, NULL);
  gpu->layout = VK_NULL_HANDLE;
  memory_free(gpu->pipelines.items);
  memset(&gpu->pipelines, 0, sizeof gpu->pipelines);
  index_map_free(&gpu->pipeline_of);
}

static bool load_module(Gpu *gpu, const uint32_t *words, size_t bytes, VkShaderModule *module) {
  VkShaderModuleCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = words};
  return *module || gpu_check_made(gpu, vk.CreateShaderModule(gpu->handle, &info, NULL, module),
                                   module, "load a shader");
}

static void compile(const Gpu *gpu, Order *order) {
  const Variant *variant = &order->variant;
  VkSpecializationMapEntry entries[MAX_CONSTANTS];
  for (uint32_t i = 0; i < MAX_CONSTANTS; i++) {
    entries[i] = (VkSpecializationMapEntry){i, i * (uint32_t)sizeof(uint32_t), sizeof(uint32_t)};
  }
  VkSpecializationInfo constants = {MAX_CONSTANTS, entries, sizeof variant->constants,
                                    variant->constants};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = variant->shader == SHADER_PRODUCT_F16
                             ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                             : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = order->module,
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = gpu->layout};
  order->result =
      vk.CreateComputePipelines(gpu->handle, gpu->cache, 1, &info, NULL, &order->handle);
}

typedef struct {
  const Gpu *gpu;
  atomic_int taken;
} Queue;

// Orders are taken as they came. Generated code, which is the slowest, comes first.
static void *take_orders(void *context) {
  Queue *queue = context;
  for (int at; (at = queue->taken++) < queue->gpu->orders.count;) {
    compile(queue->gpu, &queue->gpu->orders.items[at]);
  }
  return NULL;
}

static bool deliver(Gpu *gpu, Order *order) {
  bool done = gpu_check_made(gpu, order->result, &order->handle, "compile a shader");
  if (order->target || is_program(&order->variant)) {
    vk.DestroyShaderModule(gpu->handle, order->module, NULL);
  }
  if (order->target) {
    *order->target = order->handle;
  } else {
    gpu->pipelines.items[order->index].handle = order->handle;
    gpu->pipelines.items[order->index].is_ordered = false;
  }
  return done;
}

bool pipelines_compile(Gpu *gpu) {
  enum { MOST_HELPERS = 15 };
  if (gpu->orders.count == 0) return true;
  Queue queue = {gpu, 0};
  pthread_t helpers[MOST_HELPERS];
  int64_t wanted = smaller(smaller(gpu->orders.count, system_processor_count()) - 1, MOST_HELPERS);
  int started = 0;
  while (started < wanted && system_start_thread(&helpers[started], take_orders, &queue)) started++;
  take_orders(&queue);
  while (started > 0) pthread_join(helpers[--started], NULL);
  bool done = true;
  for (int at = 0; at < gpu->orders.count; at++) done &= deliver(gpu, &gpu->orders.items[at]);
  memory_free(gpu->orders.items);
  memset(&gpu->orders, 0, sizeof gpu->orders);
  return done;
}

bool pipeline_of_code(Gpu *gpu, const uint32_t *words, size_t bytes, const Variant *variant,
                      VkPipeline *pipeline) {
  Order order = {.variant = *variant, .target = pipeline};
  if (!ARRAY_RESERVE(gpu->orders, 1) || !load_module(gpu, words, bytes, &order.module)) {
    return false;
  }
  gpu->orders.items[gpu->orders.count++] = order;
  return true;
}

// A compiled shader's module is kept for all its variants. A program gets one of its own.
static bool find_module(Gpu *gpu, const Variant *variant, VkShaderModule *module) {
  const uint32_t *words = shaders[variant->shader].words;
  size_t bytes = shaders[variant->shader].bytes;
  if (!is_program(variant)) {
    return load_module(gpu, words, bytes, &gpu->modules[variant->shader]) &&
           (*module = gpu->modules[variant->shader]);
  }
  uint32_t *written = program_write(variant, words, &bytes);
  bool done = written && load_module(gpu, written, bytes, module);
  memory_free(written);
  return done;
}

static bool order_pipeline(Gpu *gpu, Pipeline *pipeline) {
  Order order = {.variant = pipeline->variant, .index = (int)(pipeline - gpu->pipelines.items)};
  pipeline->is_ordered =
      ARRAY_RESERVE(gpu->orders, 1) && find_module(gpu, &order.variant, &order.module);
  if (pipeline->is_ordered) gpu->orders.items[gpu->orders.count++] = order;
  return pipeline->is_ordered;
}

// The first key, from the variant's hash on, that is free or has that variant.
static uint64_t key_of(const Gpu *gpu, const Variant *variant, int *found) {
  uint64_t key = hash_bytes(0, variant, sizeof *variant);
  while ((*found = index_map_get(&gpu->pipeline_of, key)) != NONE &&
         memcmp(&gpu->pipelines.items[*found].variant, variant, sizeof *variant) != 0) {
    key++;
  }
  return key;
}

static Pipeline *add_pipeline(Gpu *gpu, Pipeline pipeline) {
  int unused;
  uint64_t key = key_of(gpu, &pipeline.variant, &unused);
  if (ARRAY_RESERVE(gpu->pipelines, 1) &&
      index_map_set(&gpu->pipeline_of, key, gpu->pipelines.count)) {
    gpu->pipelines.items[gpu->pipelines.count] = pipeline;
    return &gpu->pipelines.items[gpu->pipelines.count++];
  }
  return NULL;
}

Pipeline *pipeline_for(Gpu *gpu, const Variant *variant) {
  int found;
  key_of(gpu, variant, &found);
  Pipeline *pipeline = found != NONE ? &gpu->pipelines.items[found]
                                     : add_pipeline(gpu, (Pipeline){.variant = *variant});
  bool is_well =
      pipeline && (pipeline->handle || pipeline->is_ordered || order_pipeline(gpu, pipeline));
  return is_well ? pipeline : NULL;
}

bool pipelines_trim(Gpu *gpu) {
  int count = gpu->pipelines.count;
  if (count < gpu->kept_pipelines + SPARE_PIPELINES) return true;
  if (!stream_finish(gpu, WAIT_TO_THE_END)) return false;
  gpu->pipelines.count = 0;
  index_map_clear(&gpu->pipeline_of);
  for (int i = 0; i < count; i++) {
    Pipeline pipeline = gpu->pipelines.items[i];
    if (pipeline.holds > 0) {
      add_pipeline(gpu, pipeline); // it had room before, so this cannot fail
    } else {
      vk.DestroyPipeline(gpu->handle, pipeline.handle, NULL);
    }
  }
  gpu->kept_pipelines = gpu->pipelines.count;
  pipeline_cache_trim(gpu);
  return true;
}

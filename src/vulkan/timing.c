// Timing kernels by the device's own clock, one at a time.
#include "vulkan/dispatch.h"

static bool run_timed(Encoder *encoder, const Plan *plan, VkQueryPool queries) {
  vk.CmdResetQueryPool(encoder->commands, queries, 0, (uint32_t)plan->kernel_count + 1);
  for (int i = 0; i <= plan->kernel_count; i++) {
    if (encoder->streams && !(encoder->commands = stream_next(encoder->gpu, 0, &encoder->tables))) {
      return false;
    }
    command_barrier(encoder->commands, BARRIER_BETWEEN_KERNELS);
    vk.CmdWriteTimestamp(encoder->commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, queries,
                         (uint32_t)i);
    if (i < plan->kernel_count && !encode_level(encoder, &plan->kernels[i], 1)) return false;
  }
  return true;
}

bool gpu_time_kernels(Device *device, const Plan *plan, const Storage *slots, double *seconds) {
  Gpu *gpu = (Gpu *)device;
  if (!gpu_check_usable(gpu)) return false;
  if (gpu->clock_bits == 0) return FAIL(FAILURE_DEVICE, "this GPU has no clock to time kernels by");
  uint32_t count = (uint32_t)plan->kernel_count + 1;
  VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                .queryCount = count};
  VkQueryPool queries = VK_NULL_HANDLE;
  uint64_t *ticks = memory_zeroed(count, sizeof *ticks);
  Encoder encoder = {.gpu = gpu, .slots = slots, .specializes = true, .streams = is_streamed(plan)};
  bool done = ticks && gpu_check_made(gpu, vk.CreateQueryPool(gpu->handle, &info, NULL, &queries),
                                      &queries, "time kernels");
  size_t tables = encoder.streams ? 0 : table_bytes(gpu, plan->kernels, plan->kernel_count);
  if (done) encoder.commands = stream_next(gpu, tables, &encoder.tables);
  done = encoder.commands && run_timed(&encoder, plan, queries);
  done = stream_finish(gpu, WAIT_TO_THE_END) && done &&
         gpu_check(gpu,
                   vk.GetQueryPoolResults(gpu->handle, queries, 0, count, count * sizeof *ticks,
                                          ticks, sizeof *ticks,
                                          VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                   "time kernels");
  for (int i = 0; done && i < plan->kernel_count; i++) {
    uint64_t elapsed = (ticks[i + 1] - ticks[i]) & UINT64_MAX >> (64 - gpu->clock_bits);
    seconds[i] = 1e-9 * gpu->properties.limits.timestampPeriod * (double)elapsed;
  }
  vk.DestroyQueryPool(gpu->handle, queries, NULL);
  memory_free(ticks);
  return done;
}

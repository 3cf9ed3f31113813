// Eager work and transfers. They collect in a ring of frames; a frame is submitted when it is full
// or a result is read, and is waited for only then or when the ring comes round.
#include "vulkan/state.h"

enum { STAGING_BYTES = 4 << 20 };

bool stream_open(Gpu *gpu) {
  VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  .queueFamilyIndex = gpu->queue_family};
  bool done = gpu_check_made(gpu, vk.CreateCommandPool(gpu->handle, &info, NULL, &gpu->pool),
                             &gpu->pool, "record commands") &&
              fence_create(gpu, &gpu->replay_fence) &&
              storage_allocate(&gpu->outbound, &gpu->device, STAGING_BYTES, MEMORY_OUTBOUND);
  // With their memory made now, an upload or a repeat cannot run out of it half way.
  for (Frame *frame = gpu->frames; done && frame < gpu->frames + FRAME_COUNT; frame++) {
    done = commands_allocate(gpu, VK_COMMAND_BUFFER_LEVEL_PRIMARY, &frame->commands) &&
           fence_create(gpu, &frame->fence) &&
           storage_allocate(&frame->inbound, &gpu->device, STAGING_BYTES, MEMORY_INBOUND);
  }
  return done;
}

void stream_close(Gpu *gpu) {
  for (int i = 0; i < FRAME_COUNT; i++) {
    vk.DestroyFence(gpu->handle, gpu->frames[i].fence, NULL);
    storage_release(&gpu->frames[i].inbound);
    memory_free((void *)gpu->frames[i].submitted.items);
    gpu->frames[i] = (Frame){0};
  }
  storage_release(&gpu->outbound);
  vk.DestroyFence(gpu->handle, gpu->replay_fence, NULL);
  vk.DestroyCommandPool(gpu->handle, gpu->pool, NULL);
  gpu->replay_fence = VK_NULL_HANDLE;
  gpu->pool = VK_NULL_HANDLE;
}

bool stream_submit(Gpu *gpu) {
  Frame *frame = &gpu->frames[gpu->frame];
  if (frame->state != FRAME_OPEN) return true;
  VkResult result = commands_end(frame->commands);
  if (result == VK_SUCCESS) result = commands_submit(gpu, frame->commands, frame->fence);
  if (!gpu_check_vital(gpu, result, "submit work")) return false;
  frame->state = FRAME_SUBMITTED;
  gpu->frame = (gpu->frame + 1) % FRAME_COUNT;
  return true;
}

static bool await_frame(Gpu *gpu, Frame *frame, Patience patience) {
  if (frame->state != FRAME_SUBMITTED) return true;
  if (!fence_wait(gpu, frame->fence, patience)) return false;
  if (frame->submitted.count > 0) {
    vk.FreeCommandBuffers(gpu->handle, gpu->pool, (uint32_t)frame->submitted.count,
                          frame->submitted.items);
    memory_free((void *)frame->submitted.items);
    memset(&frame->submitted, 0, sizeof frame->submitted);
  }
  frame->state = FRAME_IDLE;
  return true;
}

bool stream_finish(Gpu *gpu, Patience patience) {
  bool done = gpu_check_usable(gpu) && stream_submit(gpu);
  for (int i = 0; done && i < FRAME_COUNT; i++) {
    done = await_frame(gpu, &gpu->frames[(gpu->frame + i) % FRAME_COUNT], patience);
  }
  return done;
}

// Each barrier takes a card some microseconds, so it starts on a chain of small ops while the host
// adds more. A software GPU needs the host's processors itself.
static bool is_full(const Gpu *gpu, const Frame *frame) {
  enum { BARRIERS_PER_FRAME = 14 };
  return frame->launches == LAUNCHES_PER_FRAME ||
         (frame->barriers == BARRIERS_PER_FRAME && !gpu_is_software(gpu));
}

bool gpu_make_room(Device *device) {
  Gpu *gpu = (Gpu *)device;
  return gpu_check_usable(gpu) && (!is_full(gpu, &gpu->frames[gpu->frame]) || stream_submit(gpu)) &&
         await_frame(gpu, &gpu->frames[gpu->frame], WAIT_UNTIL_INTERRUPTED);
}

static bool open_frame(Gpu *gpu, Frame *frame, size_t bytes) {
  if (!await_frame(gpu, frame, WAIT_TO_THE_END)) return false;
  if (frame->inbound.bytes < bytes) {
    Storage outgrown = frame->inbound;
    if (!storage_allocate(&frame->inbound, &gpu->device, bytes, MEMORY_INBOUND)) return false;
    storage_release(&outgrown);
  }
  VkResult result = commands_begin(frame->commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
  if (!gpu_check_vital(gpu, result, "record commands")) return false;
  frame->state = FRAME_OPEN;
  frame->used = 0;
  frame->launches = frame->barriers = 0;
  frame->seconds = 0;
  frame->touch_count = NONE;
  return true;
}

static bool must_wait(const Frame *frame, const Touch *touches, int count) {
  if (count == NONE || frame->touch_count == NONE || frame->touch_count + count > MOST_TOUCHES) {
    return true;
  }
  for (const Touch *own = touches; own < touches + count; own++) {
    for (const Touch *other = frame->touches; other < frame->touches + frame->touch_count;
         other++) {
      if ((own->writes || other->writes) && own->start < other->end && other->start < own->end) {
        return true;
      }
    }
  }
  return false;
}

VkCommandBuffer stream_next(Gpu *gpu, size_t bytes, Storage *inbound) {
  return stream_next_on(gpu, bytes, inbound, NULL, NONE);
}

VkCommandBuffer stream_next_on(Gpu *gpu, size_t bytes, Storage *inbound, const Touch *touches,
                               int count) {
  if (!gpu_check_usable(gpu)) return NULL;
  bytes = (size_t)round_up((int64_t)bytes, CACHE_LINE);
  Frame *frame = &gpu->frames[gpu->frame];
  if ((is_full(gpu, frame) || frame->used + bytes > frame->inbound.bytes) && !stream_submit(gpu)) {
    return NULL;
  }
  frame = &gpu->frames[gpu->frame];
  if (frame->state != FRAME_OPEN && !open_frame(gpu, frame, bytes)) return NULL;
  *inbound = frame->inbound;
  inbound->host = (char *)inbound->host + frame->used;
  inbound->address += frame->used;
  frame->used += bytes;
  frame->launches++;
  if (must_wait(frame, touches, count)) {
    command_barrier(frame->commands, BARRIER_AFTER_EVERYTHING);
    frame->barriers++;
    frame->touch_count = count == NONE ? NONE : 0;
  }
  for (int i = 0; i < count; i++) frame->touches[frame->touch_count++] = touches[i];
  return frame->commands;
}

// Barriers and the frame's fence also cover earlier submits, so this one needs neither.
VkCommandBuffer stream_count_work(Gpu *gpu, double seconds) {
  Frame *frame = &gpu->frames[gpu->frame];
  VkCommandBuffer full = frame->commands, next;
  bool has_room = frame->seconds == 0 || frame->seconds + seconds <= SUBMIT_SECONDS;
  frame->seconds += seconds;
  // Without memory the submit grows, since a failure here would leave half a plan done.
  if (has_room || !ARRAY_RESERVE(frame->submitted, 1) ||
      !commands_allocate(gpu, VK_COMMAND_BUFFER_LEVEL_PRIMARY, &next)) {
    return full;
  }
  frame->submitted.items[frame->submitted.count++] = full;
  frame->commands = next;
  frame->seconds = seconds;
  VkResult result = vk.EndCommandBuffer(full);
  if (result == VK_SUCCESS) result = commands_submit(gpu, full, VK_NULL_HANDLE);
  if (result == VK_SUCCESS) {
    result = commands_begin(next, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
  }
  return gpu_check_vital(gpu, result, "submit work") ? next : NULL;
}

// ---- Transfers, in pieces that fit the staging memory ----

static VkBuffer buffer_of(const Storage *storage) { return ((Block *)storage->block)->buffer; }

static VkDeviceSize offset_of(const Storage *storage) {
  return storage->address - ((Block *)storage->block)->address;
}

static bool move_piece(const Transfer *transfer, int64_t done, int64_t count, bool uploads) {
  Gpu *gpu = (Gpu *)transfer->storage->device;
  size_t element = dtype_bytes(transfer->dtype), bytes = (size_t)count * element;
  char *host = (char *)transfer->host + (size_t)done * dtype_bytes(transfer->host_dtype);
  VkDeviceSize stored = offset_of(transfer->storage) + (size_t)(transfer->first + done) * element;
  if (!uploads && !gpu_make_room(&gpu->device)) return false;
  Storage inbound;
  uint64_t start = ((Block *)transfer->storage->block)->address + stored;
  VkCommandBuffer commands = stream_next_on(gpu, uploads ? bytes : 0, &inbound,
                                            &(Touch){start, start + bytes, uploads}, 1);
  if (!commands) return false;
  if (uploads) {
    dtype_convert_in_bulk(inbound.host, transfer->dtype, host, transfer->host_dtype, count);
    VkBufferCopy region = {offset_of(&inbound), stored, bytes};
    vk.CmdCopyBuffer(commands, buffer_of(&inbound), buffer_of(transfer->storage), 1, &region);
    return true;
  }
  VkBufferCopy region = {stored, offset_of(&gpu->outbound), bytes};
  vk.CmdCopyBuffer(commands, buffer_of(transfer->storage), buffer_of(&gpu->outbound), 1, &region);
  if (!stream_finish(gpu, WAIT_UNTIL_INTERRUPTED)) return false;
  dtype_convert_in_bulk(host, transfer->host_dtype, gpu->outbound.host, transfer->dtype, count);
  return true;
}

static bool move_all(const Transfer *transfer, bool uploads) {
  int64_t piece = STAGING_BYTES / (int64_t)dtype_bytes(transfer->dtype);
  if (!gpu_check_usable((Gpu *)transfer->storage->device)) return false;
  for (int64_t done = 0; done < transfer->count; done += piece) {
    if (!move_piece(transfer, done, smaller(piece, transfer->count - done), uploads)) return false;
  }
  return true;
}

static bool fill_zeros(const Storage *storage) {
  Storage unused;
  VkCommandBuffer commands = stream_next((Gpu *)storage->device, 0, &unused);
  if (!commands) return false;
  VkDeviceSize bytes = (VkDeviceSize)round_up(larger((int64_t)storage->bytes, 1), sizeof(uint32_t));
  vk.CmdFillBuffer(commands, buffer_of(storage), offset_of(storage), bytes, 0);
  return true;
}

bool gpu_upload(const Transfer *transfer) {
  return transfer->host ? move_all(transfer, true) : fill_zeros(transfer->storage);
}

bool gpu_download(const Transfer *transfer) { return move_all(transfer, false); }

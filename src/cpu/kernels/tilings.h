// Threads take tiles of columns through a stretch of kernels, and meet only at its end.
//
// A sum over the columns has a result for each part, which is a run of tiles. The parts are then
// added in order, so it does not matter which thread took which.
#pragma once

#include <stdatomic.h>

#include "cpu/kernels/reductions.h"

typedef struct {
  const Work *work; // of the first kernel
  atomic_llong *next_part;
  int tasks;
  double *seconds; // NULL, or what the first thread spends on each kernel
} TilingJob;

// NOLINTBEGIN(misc-no-recursion): a tile's kernel is not tiled
KERNEL void run_on_tile(const Work *whole, const TileKernel *own, int64_t tile, int64_t part,
                        bool starts_part) {
  const Kernel *kernel = tile + 1 < whole->kernel->tiling->tiles ? &own->full : &own->last;
  char *lane = (char *)whole->workspace + WORKSPACE_BYTES;
  Storage slots[MAX_INPUTS + MAX_OUTPUTS];
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    const Access *access = &whole->kernel->inputs[i]; // the outputs follow
    slots[i].host = own->steps[i] == IN_LANE
                        ? lane + access->offset
                        : (char *)address_of(whole, access) + tile * own->steps[i];
  }
  Real *total = (Real *)scratch_of(whole) + part * kernel->outputs->count;
  Real *term = (Real *)(void *)(lane + LANE_BYTES / 2);
  if (own->sums) slots[kernel->input_count].host = starts_part ? total : term;
  Kernel drawing;
  if (kernel->kind == KIND_RANDOM) {
    drawing = *kernel;
    drawing.draws.first = tile * own->full.outputs->count;
    kernel = &drawing;
  }
  KERNEL_SET(&(Work){kernel, slots, whole->workspace, true, NULL});
  if (own->sums && !starts_part) apply_in_place(OP_ADD, total, term, kernel->outputs->count);
}

KERNEL void take_parts(const void *context, int task, void *workspace) {
  const TilingJob *job = context;
  const TilePlan *tiling = job->work->kernel->tiling;
  double *seconds = task == 0 ? job->seconds : NULL;
  for (int64_t part = task; part < tiling->parts; part = (*job->next_part)++) {
    int64_t first = tiling->tiles * part / tiling->parts;
    for (int64_t tile = first; tile < tiling->tiles * (part + 1) / tiling->parts; tile++) {
      for (int i = 0; i < tiling->count; i++) {
        if (seconds) seconds[i] -= system_seconds();
        run_on_tile(&(Work){job->work->kernel + i, job->work->slots, workspace, true, NULL},
                    &tiling->kernels[i], tile, part, tile == first);
        if (seconds) seconds[i] += system_seconds();
      }
    }
  }
}

// Each task takes its share of every sum's elements.
KERNEL void add_up_tilings_parts(const void *context, int task, void *workspace) {
  (void)workspace;
  const TilingJob *job = context;
  const TilePlan *tiling = job->work->kernel->tiling;
  for (int i = 0; i < tiling->count; i++) {
    if (!tiling->kernels[i].sums) continue;
    Work work = {.kernel = job->work->kernel + i, .slots = job->work->slots};
    int64_t count = work.kernel->outputs->count;
    int64_t share = round_up(divide_up(count, job->tasks), 4 * (int64_t)LANES);
    int64_t first = (task + i) % job->tasks * share;
    if (first >= count) continue;
    sum_rows((Real *)output_of(&work, 0) + first, (Real *)scratch_of(&work) + first,
             smaller(share, count - first), count, tiling->parts);
  }
}

KERNEL void run_tiling(const Work *work) {
  const double WORTH_A_THREAD = 8e3, TERMS_WORTH_A_THREAD = 16e3; // nanoseconds; elements
  const TilePlan *tiling = work->kernel->tiling;
  int tasks = (int)smaller(share_work(work, tiling->nanoseconds, WORTH_A_THREAD), tiling->parts);
  atomic_llong next_part = tasks;
  TilingJob job = {work, &next_part, tasks, work->seconds};
  run_tasks(work, take_parts, &job, tasks);
  int64_t terms = 0;
  for (int i = 0; i < tiling->count; i++) {
    if (tiling->kernels[i].sums) terms += work->kernel[i].outputs->count * tiling->parts;
  }
  job.tasks = share_work(work, (double)terms, TERMS_WORTH_A_THREAD);
  run_tasks(work, add_up_tilings_parts, &job, job.tasks);
}
// NOLINTEND(misc-no-recursion)

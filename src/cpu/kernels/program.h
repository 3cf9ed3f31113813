// Fused elementwise programs. They run block by block, so that temporaries never leave L1.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/threads.h"

enum {
  BLOCK = 2048 / sizeof(Real),
  // The extra line lets a fill run past the end, and keeps registers out of each other's cache
  // sets.
  REGISTER_LENGTH = BLOCK + CACHE_LINE / sizeof(Real),
};

typedef enum { INPUT_DENSE, INPUT_UNIFORM, INPUT_STRIDED } InputKind;

KERNEL InputKind kind_of_input(const Program *program, const Access *input) {
  bool is_dense = true, is_uniform = true;
  int64_t dense_stride = 1;
  for (int axis = 0; axis < program->axis_count; axis++) {
    is_dense &= input->strides[axis] == dense_stride;
    is_uniform &= input->strides[axis] == 0;
    dense_stride *= program->sizes[axis];
  }
  return is_uniform ? INPUT_UNIFORM : is_dense ? INPUT_DENSE : INPUT_STRIDED;
}

// Copies elements `first` to `first + count - 1` of a strided input, a run along axis 0 at a time.
KERNEL void collect(Real *to, const Real *from, const Program *program, const int64_t *strides,
                    int64_t first, int64_t count) {
  int64_t at[MAX_AXES] = {0};
  for (int axis = 0; axis < program->axis_count; axis++) {
    at[axis] = first % program->sizes[axis];
    first /= program->sizes[axis];
    from += at[axis] * strides[axis];
  }
  for (;;) {
    int64_t run = smaller(count, program->sizes[0] - at[0]), i = 0;
    if (strides[0] == 0) {
      for (; i < run; i += LANES) store(to + i, splat(*from));
    } else if (strides[0] == 1) {
      for (; i + LANES <= run; i += LANES) store(to + i, load(from + i));
    }
    for (; i < run; i++) to[i] = from[i * strides[0]];
    to += run;
    count -= run;
    if (count == 0) return;
    int64_t step = -at[0] * strides[0];
    at[0] = 0;
    int axis = 1;
    for (; ++at[axis] == program->sizes[axis]; at[axis++] = 0) {
      step -= (at[axis] - 1) * strides[axis];
    }
    from += step + strides[axis];
  }
}

typedef struct {
  const Work *work;
  int64_t count, per_task;
} ProgramJob;

KERNEL void run_program_part(const void *context, int task, void *workspace) {
  const ProgramJob *job = context;
  const Work *work = job->work;
  const Kernel *kernel = work->kernel;
  const Program *program = &kernel->program;
  Real(*memory)[REGISTER_LENGTH] = workspace;
  Stream registers[MAX_REGISTERS];
  InputKind kinds[MAX_INPUTS];
  int outputs = kernel->input_count; // the first output's register
  for (int i = 0; i < kernel->input_count + program->length; i++) registers[i] = run_of(memory[i]);
  for (int i = 0; i < kernel->input_count; i++) {
    kinds[i] = kind_of_input(program, &kernel->inputs[i]);
    if (kinds[i] != INPUT_UNIFORM) continue;
    store(memory[i], splat(*(const Real *)input_of(work, i)));
    registers[i].step = 0;
  }

  int64_t end = smaller(job->count, (task + 1) * job->per_task);
  for (int64_t first = task * job->per_task; first < end; first += BLOCK) {
    int64_t count = smaller(BLOCK, end - first);
    for (int i = 0; i < kernel->input_count; i++) {
      const Real *input = input_of(work, i);
      if (kinds[i] == INPUT_DENSE) registers[i].data = input + first;
      if (kinds[i] == INPUT_STRIDED) {
        collect(memory[i], input, program, kernel->inputs[i].strides, first, count);
      }
    }
    for (int i = 0; i < kernel->output_count; i++) {
      if (!((program->late_outputs >> i) & 1)) {
        registers[outputs + i].data = (Real *)output_of(work, i) + first;
      }
    }
    for (int at = 0; at < program->length; at++) {
      const Instruction *step = &program->code[at];
      Stream operands[] = {registers[step->operands[0]], registers[step->operands[1]],
                           registers[step->operands[2]]};
      apply((Op)step->op, (Real *)registers[step->result].data, count, operands);
    }
    for (int i = 0; program->late_outputs && i < kernel->output_count; i++) {
      if (!((program->late_outputs >> i) & 1)) continue;
      memcpy((Real *)output_of(work, i) + first, memory[outputs + i], (size_t)count * sizeof(Real));
    }
  }
}

KERNEL void run_program(const Work *work) {
  const double WORTH_A_THREAD = 1e5; // element operations
  int64_t count = work->kernel->outputs[0].count;
  int tasks = threads_share((double)count * work->kernel->program.length, WORTH_A_THREAD);
  ProgramJob job = {work, count, tasks == 1 ? count : round_up(divide_up(count, tasks), BLOCK)};
  threads_run(run_program_part, &job, tasks);
}

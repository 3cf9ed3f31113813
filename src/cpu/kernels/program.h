// Fused elementwise programs. They run strip by strip, and each instruction hands its result to the
// next in the processor's registers. Inputs that are not dense are first copied, a block at a time.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/quads.h"
#include "cpu/kernels/tile.h"

enum {
  STRIP_VECTORS = 8,
  STRIP = STRIP_VECTORS * LANES,
  BLOCK = 2048 / sizeof(Real),
  // The extra line lets a fill run past the end, and keeps registers out of each other's cache
  // sets.
  REGISTER_LENGTH = BLOCK + CACHE_LINE / sizeof(Real),
};

// As pooling and strided windows ask. The compiler makes one shuffle of each vector's copies.
INLINED void collect_every_other(Real *to, const Real *from, int64_t count) {
  int64_t i = 0;
  for (; i + LANES < count; i += LANES) {
    Real pairs[2 * LANES], firsts[LANES];
    store(pairs, load(from + 2 * i)), store(pairs + LANES, load(from + 2 * i + LANES));
    for (int64_t lane = 0; lane < LANES; lane++) firsts[lane] = pairs[2 * lane];
    store(to + i, load(firsts));
  }
  for (; i < count; i++) to[i] = from[2 * i];
}

// Copies `lines` runs along axis 0, which follow each other along axis 1. It may write a vector
// past their end.
INLINED void collect_lines(Real *to, const Real *from, const int64_t *strides, int64_t run,
                           int64_t lines) {
  const int64_t step = strides[0], line_step = strides[1];
  if (step == 0) {
    for (; lines > 0; lines--, to += run, from += line_step) {
      const Vector same = splat(*from);
      for (int64_t i = 0; i < run; i += LANES) store(to + i, same);
    }
  } else if (step == 1) {
    const int rest = (int)(run % LANES);
    for (; lines > 0; lines--, to += run, from += line_step) {
      for (int64_t i = 0; i < run - rest; i += LANES) store(to + i, load(from + i));
      if (rest > 0) store(to + run - rest, load_first(from + run - rest, rest));
    }
  } else if (step == 2 && run > LANES) {
    for (; lines > 0; lines--, to += run, from += line_step) collect_every_other(to, from, run);
  } else if (line_step == 1 && lines >= 4) {
    copy_transposed(to, run, from, step, run, lines);
  } else {
    for (; lines > 0; lines--, to += run, from += line_step) {
      for (int64_t i = 0; i < run; i++) to[i] = from[i * step];
    }
  }
}

// Copies elements `first` to `first + count - 1` of a strided input.
KERNEL void collect(Real *to, const Real *from, const Program *program, const int64_t *strides,
                    int64_t first, int64_t count) {
  int64_t at[MAX_AXES] = {0};
  for (int axis = 0; first > 0; axis++) {
    at[axis] = first % program->sizes[axis];
    first /= program->sizes[axis];
    from += at[axis] * strides[axis];
  }
  for (;;) {
    int64_t run = smaller(count, program->sizes[0] - at[0]);
    int64_t lines = run < count && at[0] == 0 ? smaller(count / run, program->sizes[1] - at[1]) : 1;
    // One line that repeats, such as a bias, fills whole vectors after LANES times.
    int64_t distinct = strides[1] == 0 ? smaller(lines, LANES) : lines;
    collect_lines(to, from, strides, run, distinct);
    for (int64_t i = run * distinct; i < run * lines; i += LANES) {
      store(to + i, load(to + i - run * distinct));
    }
    to += run * lines;
    count -= run * lines;
    if (count == 0) return;
    at[1] += lines - 1;
    from += (lines - 1) * strides[1];
    int64_t step = -at[0] * strides[0];
    at[0] = 0;
    int axis = 1;
    for (; ++at[axis] == program->sizes[axis]; at[axis++] = 0) {
      step -= (at[axis] - 1) * strides[axis];
    }
    from += step + strides[axis];
  }
}

// Element i of a register is at `data + (i & mask)`: in a whole tensor, a block or a strip.
typedef struct {
  Real *data;
  int64_t mask;
} Register;

INLINED Real *element_of(const Register *registers, int number, int64_t element) {
  return registers[number].data + (element & registers[number].mask);
}

#define CASE_OF(op, position) (MAX_OPERANDS * (op) + (position))
#define CARRYING(op, position, expression)                                                         \
  case CASE_OF(op, position):                                                                      \
    UNROLLED for (int64_t v = 0; v < STRIP_VECTORS; v++) {                                         \
      Vector a = (position) == 0 ? held[v] : load(OPERAND(0) + v * LANES);                         \
      Vector b = (position) == 1 ? held[v] : load(OPERAND(1) + v * LANES);                         \
      Vector c = (position) == 2 ? held[v] : load(OPERAND(2) + v * LANES);                         \
      (void)b, (void)c;                                                                            \
      held[v] = expression;                                                                        \
    }                                                                                              \
    break;
#define CASES_1(op, expression) CARRYING(op, 0, expression)
#define CASES_2(op, expression) CASES_1(op, expression) CARRYING(op, 1, expression)
#define CASES_3(op, expression) CASES_2(op, expression) CARRYING(op, 2, expression)
#define CASES(op, operand_count, expression) CASES_##operand_count(op, expression)
#define OPERAND(index) element_of(registers, step->operands[index], element)

// A choice by one number is only a copy. Each write that a check or a branch guards has one.
INLINED Instruction settled(const Program *program, Instruction step, const Register *registers,
                            int input_count) {
  int condition = step.operands[0];
  if (step.op != OP_CHOOSE || condition >= input_count ||
      program->input_kinds[condition] != INPUT_UNIFORM) {
    return step;
  }
  int chosen = *registers[condition].data != 0 ? 1 : 2;
  bool is_carried =
      step.carried < MAX_OPERANDS && step.operands[step.carried] == step.operands[chosen];
  step.op = OP_COPY;
  step.operands[0] = step.operands[chosen];
  step.carried = is_carried ? 0 : MAX_OPERANDS;
  return step;
}

KERNEL void run_strips(const Program *program, const Register *registers, int input_count,
                       int64_t element, int64_t end) {
  Instruction code[MAX_INSTRUCTIONS];
  for (int i = 0; i < program->length; i++) {
    code[i] = settled(program, program->code[i], registers, input_count);
  }
  Vector held[STRIP_VECTORS] = {{0}};
  for (; element < end; element += STRIP) {
    for (const Instruction *step = code, *last = code + program->length; step < last; step++) {
      int carried = step->carried;
      if (carried == MAX_OPERANDS) {
        UNROLLED for (int64_t v = 0; v < STRIP_VECTORS; v++) held[v] = load(OPERAND(0) + v * LANES);
        carried = 0;
      }
      switch (CASE_OF(step->op, carried)) {
        LIGHT_OPS(CASES)
      default: {
        Real spilled[STRIP];
        Stream operands[] = {run_of(OPERAND(0)), run_of(OPERAND(1)), run_of(OPERAND(2))};
        operands[carried] = run_of(spilled);
        UNROLLED for (int64_t v = 0; v < STRIP_VECTORS; v++) store(spilled + v * LANES, held[v]);
        apply_to_vectors((Op)step->op, spilled, spilled + STRIP, operands);
        UNROLLED for (int64_t v = 0; v < STRIP_VECTORS; v++) held[v] = load(spilled + v * LANES);
      }
      }
      if (step->is_passed_on) continue;
      Real *result = element_of(registers, step->result, element);
      UNROLLED for (int64_t v = 0; v < STRIP_VECTORS; v++) store(result + v * LANES, held[v]);
    }
  }
}

// For less than a strip, and for a program of one op, which has nothing to hand on.
KERNEL void run_in_memory(const Program *program, const Register *registers, int uniforms_end,
                          int64_t element, int64_t count) {
  for (const Instruction *step = program->code; step < program->code + program->length; step++) {
    Stream operands[MAX_OPERANDS];
    UNROLLED for (int i = 0; i < MAX_OPERANDS; i++) {
      bool is_uniform = step->operands[i] < uniforms_end && registers[step->operands[i]].mask == 0;
      operands[i] = (Stream){OPERAND(i), is_uniform ? 0 : LANES};
    }
    apply((Op)step->op, element_of(registers, step->result, element), count, operands);
  }
}

#undef CASE_OF
#undef CARRYING
#undef CASES_1
#undef CASES_2
#undef CASES_3
#undef CASES
#undef OPERAND

typedef struct {
  const Work *work;
  int64_t count, per_task;
} ProgramJob;

KERNEL void run_program_part(const void *context, int task, void *workspace) {
  enum { WHOLE = -1, STAGED = BLOCK - 1 };
  const ProgramJob *job = context;
  const Work *work = job->work;
  const Kernel *kernel = work->kernel;
  const Program *program = &kernel->program;
  Real(*memory)[REGISTER_LENGTH] = workspace;
  Register registers[MAX_REGISTERS];
  Register *outputs = registers + kernel->input_count;
  bool stages = program->late_outputs != 0, has_strips = program->length > 1 && job->count >= STRIP;
  for (int i = 0; i < kernel->input_count + program->length; i++) {
    registers[i] = (Register){memory[i], 0};
  }
  for (int i = 0; i < kernel->input_count; i++) {
    InputKind kind = program->input_kinds[i];
    Real *input = (Real *)input_of(work, i);
    if (kind == INPUT_DENSE) registers[i] = (Register){input, WHOLE};
    if (kind == INPUT_STRIDED) registers[i].mask = STAGED;
    stages |= kind == INPUT_STRIDED;
    for (int at = 0; kind == INPUT_UNIFORM && at < (has_strips ? STRIP : LANES); at += LANES) {
      store(memory[i] + at, splat(*input));
    }
  }
  for (int i = 0; i < kernel->output_count; i++) {
    bool is_late = (program->late_outputs >> i) & 1;
    outputs[i] =
        is_late ? (Register){outputs[i].data, STAGED} : (Register){output_of(work, i), WHOLE};
  }

  int64_t end = smaller(job->count, (task + 1) * job->per_task);
  for (int64_t first = task * job->per_task, count; first < end; first += count) {
    count = stages ? smaller(BLOCK, end - first) : end - first;
    for (int i = 0; stages && i < kernel->input_count; i++) {
      if (registers[i].mask != STAGED) continue;
      collect(memory[i], input_of(work, i), program, kernel->inputs[i].strides, first, count);
    }
    int64_t rest = has_strips ? count % STRIP : count;
    if (rest < count) {
      run_strips(program, registers, kernel->input_count, first, first + count - rest);
    }
    if (rest > 0) {
      run_in_memory(program, registers, kernel->input_count, first + count - rest, rest);
    }
    for (int i = 0; stages && i < kernel->output_count; i++) {
      if (outputs[i].mask != STAGED) continue;
      memcpy((Real *)output_of(work, i) + first, outputs[i].data, (size_t)count * sizeof(Real));
    }
  }
}

// `count` elements of an input, from `first` on.
INLINED Vector input_vector(const Work *work, int input, int64_t first, int count) {
  const Program *program = &work->kernel->program;
  const Real *x = input_of(work, input);
  if (program->input_kinds[input] == INPUT_UNIFORM) return splat(*x);
  if (program->input_kinds[input] == INPUT_DENSE) return load_first(x + first, count);
  Real lanes[2 * LANES];
  collect(lanes, x, program, work->kernel->inputs[input].strides, first, count);
  return load_first(lanes, count);
}

#define CASE(op, operand_count, expression)                                                        \
  case op: *result = expression; break;

// For a vector or less, getting going is most of the cost. So each register is just one vector.
KERNEL void run_on_vector(const Work *work, int64_t first, int count) {
  const Kernel *kernel = work->kernel;
  const Program *program = &kernel->program;
  Vector registers[MAX_REGISTERS];
  for (int i = 0; i < kernel->input_count; i++) registers[i] = input_vector(work, i, first, count);
  for (const Instruction *step = program->code; step < program->code + program->length; step++) {
    Vector a = registers[step->operands[0]], b = registers[step->operands[1]],
           c = registers[step->operands[2]], *result = &registers[step->result];
    switch (step->op) {
      LIGHT_OPS(CASE)
    default: *result = apply_to_vector((Op)step->op, a, b, c);
    }
  }
  for (int i = 0; i < kernel->output_count; i++) {
    Real *output = (Real *)output_of(work, i) + first;
    Vector value = registers[kernel->input_count + i];
    if (count == 1) {
      *output = value[0];
    } else {
      store_some(output, value, count < LANES, count);
    }
  }
}

#undef CASE

KERNEL void run_program(const Work *work) {
  const double WORTH_A_THREAD = 1e5; // element operations
  int64_t count = work->kernel->outputs[0].count;
  if (count <= 2 * (int64_t)LANES) {
    run_on_vector(work, 0, (int)smaller(count, LANES));
    if (count > LANES) run_on_vector(work, LANES, (int)count - LANES);
    return;
  }
  int tasks = share_work(work, (double)count * work->kernel->program.length, WORTH_A_THREAD);
  ProgramJob job = {work, count, tasks == 1 ? count : round_up(divide_up(count, tasks), BLOCK)};
  run_tasks(work, run_program_part, &job, tasks);
}

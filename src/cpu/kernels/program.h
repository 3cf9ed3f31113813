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

// As pooling and strided windows ask.
INLINED void collect_every_other(Real *to, const Real *from, int64_t count) {
  int64_t i = 0;
  for (; i + LANES < count; i += LANES) {
    store(to + i, evens(load(from + 2 * i), load(from + 2 * i + LANES)));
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
  } else if (step == 1 && run == 4) {
    for (; lines > 0; lines--, to += run, from += line_step) memcpy(to, from, sizeof(Quad));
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
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < run; i++) to[i] = from[i * step];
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

// One case for each op and each `carried`. RUN() is defined where they are used.
#define CASE_OF(op, carried) ((MAX_OPERANDS + 1) * (op) + (carried))
#define CASE(op, carried, expression)                                                              \
  case CASE_OF(op, carried):                                                                       \
    RUN(carried, expression) break;
#define CASES_1(op, expression) CASE(op, MAX_OPERANDS, expression) CASE(op, 0, expression)
#define CASES_2(op, expression) CASES_1(op, expression) CASE(op, 1, expression)
#define CASES_3(op, expression) CASES_2(op, expression) CASE(op, 2, expression)
#define CASES(op, operand_count, expression) CASES_##operand_count(op, expression)

// ---- A vector or less ----

// `count` elements of an input, from `first` on.
INLINED Vector input_vector(const Work *work, int input, int64_t first, int count) {
  const Program *program = &work->kernel->program;
  const Real *x = input_of(work, input);
  if (program->input_kinds[input] == INPUT_UNIFORM) return splat(*x);
  if (program->input_kinds[input] == INPUT_DENSE) return load_first(x + first, count);
  const int64_t *strides = work->kernel->inputs[input].strides;
  Real lanes[2 * LANES];
  if (program->axis_count == 1) {
    for (int i = 0; i < count; i++) lanes[i] = x[(first + i) * strides[0]];
  } else {
    collect(lanes, x, program, strides, first, count);
  }
  return load_first(lanes, count);
}

#define OPERAND(index, carried)                                                                    \
  ((carried) == (index) ? held : load(registers[step->operands[index]]))
#define RUN(carried, expression)                                                                   \
  {                                                                                                \
    Vector a = OPERAND(0, carried), b = OPERAND(1, carried), c = OPERAND(2, carried);              \
    (void)b, (void)c;                                                                              \
    held = expression;                                                                             \
  }

// Getting going is most of the cost here. So each register is just one vector.
KERNEL void run_on_vector(const Work *work, int64_t first, int count) {
  const Kernel *kernel = work->kernel;
  const Instruction *step = kernel->program.code, *end = step + kernel->program.length;
  _Alignas(Vector) Real registers[MAX_REGISTERS][LANES];
  for (int i = 0; i < kernel->input_count; i++) {
    store(registers[i], input_vector(work, i, first, count));
  }
  for (Vector held = {0}; step < end; step++) {
    switch (CASE_OF(step->op, step->carried)) {
      LIGHT_OPS(CASES)
    default:
      apply_to_vectors((Op)step->op, registers[step->result], registers[step->result] + LANES,
                       (Stream[]){run_of(registers[step->operands[0]]),
                                  run_of(registers[step->operands[1]]),
                                  run_of(registers[step->operands[2]])});
      held = load(registers[step->result]);
    }
    store(registers[step->result], held);
  }
  for (int i = 0; i < kernel->output_count; i++) {
    Real *output = (Real *)output_of(work, i) + first;
    Vector value = load(registers[kernel->input_count + i]);
    if (count == 1) {
      *output = value[0];
    } else {
      store_some(output, value, count < LANES, count);
    }
  }
}

#undef OPERAND
#undef RUN

INLINED void run_on_vectors(const Work *work, int64_t first, int64_t end) {
  for (; first < end; first += LANES) run_on_vector(work, first, (int)smaller(LANES, end - first));
}

// ---- Strips ----

// Element i of a register is at `data + (i & mask)`: in a whole tensor, a block or a strip.
typedef struct {
  Real *data;
  int64_t mask;
} Register;

enum { WHOLE = -1, STAGED = BLOCK - 1 };

INLINED Real *element_of(const Register *own, int64_t element) {
  return own->data + (element & own->mask);
}

#define OPERAND(index) element_of(&registers[step->operands[index]], element)
#define FOR_EACH_VECTOR UNROLLED for (int64_t v = 0; v < vectors; v++)
#define RUN(carried, expression)                                                                   \
  FOR_EACH_VECTOR {                                                                                \
    Vector a = (carried) == 0 ? held[v] : load(OPERAND(0) + v * LANES);                            \
    Vector b = (carried) == 1 ? held[v] : load(OPERAND(1) + v * LANES);                            \
    Vector c = (carried) == 2 ? held[v] : load(OPERAND(2) + v * LANES);                            \
    (void)b, (void)c;                                                                              \
    held[v] = expression;                                                                          \
  }

// `vectors`, a constant, make a strip.
INLINED void run_strips_of(const Instruction *code, int length, const Register *registers,
                           int64_t element, int64_t end, int64_t vectors) {
  Vector held[STRIP_VECTORS] = {{0}};
  for (; element < end; element += vectors * LANES) {
    for (const Instruction *step = code; step < code + length; step++) {
      switch (CASE_OF(step->op, step->carried)) {
        LIGHT_OPS(CASES)
      default: {
        _Alignas(Vector) Real spilled[STRIP];
        Stream operands[] = {run_of(OPERAND(0)), run_of(OPERAND(1)), run_of(OPERAND(2)), {0}};
        operands[step->carried] = run_of(spilled);
        FOR_EACH_VECTOR store(spilled + v * LANES, held[v]);
        apply_to_vectors((Op)step->op, spilled, spilled + vectors * LANES, operands);
        FOR_EACH_VECTOR held[v] = load(spilled + v * LANES);
      }
      }
      if (step->is_passed_on) continue;
      Real *result = element_of(&registers[step->result], element);
      FOR_EACH_VECTOR store(result + v * LANES, held[v]);
    }
  }
}

#undef OPERAND
#undef FOR_EACH_VECTOR
#undef RUN
#undef CASE_OF
#undef CASE
#undef CASES_1
#undef CASES_2
#undef CASES_3
#undef CASES

// Any whole number of half strips. A program of one op has nothing to hand on.
KERNEL void run_strips(const Instruction *code, int length, const Register *registers,
                       int64_t element, int64_t end) {
  if (length == 1) {
    Real *result = element_of(&registers[code->result], element);
    Stream operands[MAX_OPERANDS];
    UNROLLED for (int i = 0; i < MAX_OPERANDS; i++) {
      const Register *own = &registers[code->operands[i]];
      operands[i] = (Stream){element_of(own, element), own->mask == 0 ? 0 : LANES};
    }
    apply_to_vectors((Op)code->op, result, result + (end - element), operands);
    return;
  }
  int64_t middle = end - (end - element) % STRIP;
  run_strips_of(code, length, registers, element, middle, STRIP_VECTORS);
  run_strips_of(code, length, registers, middle, end, STRIP_VECTORS / 2);
}

// A choice by one number is only a copy, which may be no work at all. Each write that a check or a
// branch guards has one. Gives the length of `code`.
KERNEL int settle_choices(Instruction *code, const Work *work) {
  const Program *program = &work->kernel->program;
  int length = 0;
  for (int i = 0; i < program->length; i++) {
    Instruction step = program->code[i];
    int condition = step.operands[0];
    if (step.op == OP_CHOOSE && condition < work->kernel->input_count &&
        program->input_kinds[condition] == INPUT_UNIFORM) {
      int chosen = step.operands[*(const Real *)input_of(work, condition) != 0 ? 1 : 2];
      bool is_carried = step.carried < MAX_OPERANDS && step.operands[step.carried] == chosen;
      if (is_carried && length > 0 && code[length - 1].is_passed_on) {
        code[length - 1].result = step.result;
        code[length - 1].is_passed_on = step.is_passed_on;
        continue;
      }
      step.op = OP_COPY;
      step.operands[0] = (uint8_t)chosen;
      step.carried = is_carried ? 0 : MAX_OPERANDS;
    }
    code[length++] = step;
  }
  return length;
}

// Such as a bias of a few rows.
INLINED bool repeats_in_each_vector(const Program *program, const int64_t *strides) {
  int64_t run = program->sizes[0];
  return program->axis_count == 2 && strides[1] == 0 && run <= LANES && (run & (run - 1)) == 0;
}

INLINED void fill_strip(Real *strip, Vector same, int64_t count) {
  UNROLLED for (int64_t v = 0; v < STRIP_VECTORS / 2; v++) store(strip + v * LANES, same);
  if (count < STRIP) return;
  UNROLLED for (int64_t v = STRIP_VECTORS / 2; v < STRIP_VECTORS; v++) {
    store(strip + v * LANES, same);
  }
}

// Gives whether any is staged.
INLINED bool place_registers(Register *registers, const Work *work, Real *memory) {
  const Kernel *kernel = work->kernel;
  const Program *program = &kernel->program;
  bool stages = program->late_outputs != 0;
  int i = 0;
  for (; i < kernel->input_count; i++, memory += REGISTER_LENGTH) {
    Real *input = (Real *)input_of(work, i);
    registers[i] = (Register){memory, 0};
    if (program->input_kinds[i] == INPUT_DENSE) {
      registers[i] = (Register){input, WHOLE};
    } else if (program->input_kinds[i] == INPUT_UNIFORM) {
      fill_strip(memory, splat(*input), kernel->outputs->count);
    } else if (repeats_in_each_vector(program, kernel->inputs[i].strides)) {
      int64_t last = program->sizes[0] - 1, step = kernel->inputs[i].strides[0];
      UNROLLED for (int lane = 0; lane < LANES; lane++) memory[lane] = input[(lane & last) * step];
      fill_strip(memory, load(memory), kernel->outputs->count);
    } else {
      registers[i].mask = STAGED;
      stages = true;
    }
  }
  for (int output = 0; output < kernel->output_count; output++, memory += REGISTER_LENGTH) {
    bool is_late = (program->late_outputs >> output) & 1;
    registers[i++] =
        is_late ? (Register){memory, STAGED} : (Register){output_of(work, output), WHOLE};
  }
  for (; i < program->register_count; memory += REGISTER_LENGTH) {
    registers[i++] = (Register){memory, 0};
  }
  return stages;
}

// The last block may end within a half strip. Its dense inputs and its outputs are then staged too.
KERNEL void stage_ragged_end(Register *registers, const Work *work, Real *workspace, int64_t first,
                             int64_t count) {
  const Kernel *kernel = work->kernel;
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    if (registers[i].mask == 0) continue;
    Real *staged = workspace + (int64_t)i * REGISTER_LENGTH;
    const Real *from = element_of(&registers[i], first);
    for (int64_t at = 0; i < kernel->input_count && at < STRIP / 2; at += LANES) {
      int some = (int)smaller(count - at, LANES);
      store(staged + (first & STAGED) + at, some > 0 ? load_first(from + at, some) : splat(0));
    }
    registers[i] = (Register){staged, STAGED};
  }
}

INLINED void copy_staged_outputs(const Register *registers, const Work *work, int64_t first,
                                 int64_t count) {
  for (int i = 0; i < work->kernel->output_count; i++) {
    const Register *own = &registers[work->kernel->input_count + i];
    if (own->mask != STAGED) continue;
    memcpy((Real *)output_of(work, i) + first, element_of(own, first),
           (size_t)count * sizeof(Real));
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
  Register registers[MAX_REGISTERS];
  bool stages = place_registers(registers, work, workspace);
  Instruction settled[MAX_INSTRUCTIONS];
  const Instruction *code = job->per_task > 2 * (int64_t)STRIP ? settled : kernel->program.code;
  int length = code == settled ? settle_choices(settled, work) : kernel->program.length;

  int64_t end = smaller(job->count, (task + 1) * job->per_task);
  for (int64_t first = task * job->per_task, count; first < end; first += count) {
    count = stages ? smaller(BLOCK, end - first) : end - first;
    for (int i = 0; stages && i < kernel->input_count; i++) {
      if (registers[i].mask != STAGED) continue;
      collect(registers[i].data, input_of(work, i), &kernel->program, kernel->inputs[i].strides,
              first, count);
    }
    int64_t rest = count % (STRIP / 2), ragged = first + count - rest;
    if (rest < count) run_strips(code, length, registers, first, ragged);
    if (stages) copy_staged_outputs(registers, work, first, count - rest);
    if (rest <= LANES || length == 1) {
      run_on_vectors(work, ragged, ragged + rest);
      continue;
    }
    stage_ragged_end(registers, work, workspace, ragged, rest);
    run_strips(code, length, registers, ragged, ragged + STRIP / 2);
    copy_staged_outputs(registers, work, ragged, rest);
  }
}

KERNEL void run_program(const Work *work) {
  const double WORTH_A_THREAD = 1e5; // element operations
  int64_t count = work->kernel->outputs[0].count;
  if (count <= (work->kernel->program.length == 1 ? 3 : 2) * (int64_t)LANES) {
    run_on_vectors(work, 0, count);
    return;
  }
  int tasks = share_work(work, (double)count * work->kernel->program.length, WORTH_A_THREAD);
  ProgramJob job = {work, count, tasks == 1 ? count : round_up(divide_up(count, tasks), BLOCK)};
  run_tasks(work, run_program_part, &job, tasks);
}
